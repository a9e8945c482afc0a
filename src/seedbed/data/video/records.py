"""Reads videos in Model Garden's records: a SequenceExample with one encoded image per frame."""

import contextlib
from typing import ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.example import parse_sequences
from seedbed.data.records.files import open_record_files
from seedbed.data.records.labelled_images import MAX_CLASSES, Keys, LabelledImages, Shards
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.data.video.frames import Stills
from seedbed.errors import DataError, UnreadableRecordError, did_you_mean


class VideoRecords(SourceConfig):
    """TFRecord files with one labelled video per record."""

    data_kind: ClassVar[str] = "videos"
    default_recipe: ClassVar[str] = "quick_video"

    files: tuple[PathOrUrl, ...] = setting(
        "The files or glob patterns. Files may be compressed with gzip.", min_length=1
    )
    frames_key: str = setting("The key of the list of encoded frames.", default="image/encoded")
    label_key: str = setting(
        "The context key of the class's number, which counts from 0.", default="clip/label/index"
    )

    def open(self) -> Source:
        keys = Keys(None, self.label_key, frames=self.frames_key)
        shards = Shards(open_record_files(self.files), keys)
        with contextlib.suppress(UnreadableRecordError):
            lists = parse_sequences(shards.read(0)) if len(shards) else None
            if lists is not None and self.frames_key not in lists:
                raise DataError(
                    f"{shards.place(0)}: has no list {self.frames_key}. Set the source's "
                    f"frames_key. {did_you_mean(self.frames_key, sorted(lists))}"
                )
        return _Videos(shards, self.frames_key)


class _Videos(LabelledImages):
    has_videos = True

    def __init__(self, shards: Shards, key: str) -> None:
        count = min(int(shards.labels.max(initial=0)) + 1, MAX_CLASSES)
        classes = [str(number) for number in range(count)]
        super().__init__(shards, classes, 0, np.arange(len(shards)))
        self._key = key

    def _content(self, payload: bytes, image: bytes) -> Record:
        return {"video": Stills(parse_sequences(payload).get(self._key, []))}
