"""Videos that are stored a frame to a record, as tensor2tensor writes them, read as tokens."""

import contextlib
from typing import ClassVar

import numpy as np

from seedbed.config import setting
from seedbed.data.images import read_image
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.cached import Columns
from seedbed.data.records.example import parse_example
from seedbed.data.records.files import (
    Concatenation,
    RecordFile,
    index_records,
    open_record_files,
)
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.errors import DataError, UnreadableRecordError

_NUMBER, _IMAGE = "frame_number", "image/encoded"


class FrameRecords(SourceConfig):
    """The pixel values of the first frames of each video, of which the later frames are scored."""

    data_kind: ClassVar[str] = "tokens"
    default_recipe: ClassVar[str] = "quick_reformer"

    files: tuple[PathOrUrl, ...] = setting(
        f"Files or patterns. Each record has a frame's `{_IMAGE}` and its `{_NUMBER}`, from 0.",
        min_length=1,
    )
    prompt_frames: int = setting(
        "The number of frames that the model reads, but that are not scored.", default=1, ge=0
    )
    frames: int = setting("The number of frames that it predicts.", default=1, gt=0, le=1024)

    def open(self) -> Source:
        return _Clips(self, Concatenation(open_record_files(self.files)))


class _Clips(Source):
    vocabulary = 256

    def __init__(self, config: FrameRecords, records: Concatenation) -> None:
        self._records = records
        self._prompt_frames = config.prompt_frames
        self._frames = config.prompt_frames + config.frames
        scanned = index_records(records.files, ("frame numbers",), _scan)
        numbers = np.concatenate([each["numbers"] for each in scanned])
        self._starts = [
            int(start)
            for start in np.flatnonzero(numbers == 0)
            if np.array_equal(numbers[start : start + self._frames], range(self._frames))
        ]
        if not self._starts:
            raise DataError(
                f"{records.files[0].path}: has no video of {self._frames} frames. Expected "
                f"consecutive records whose {_NUMBER} counts from 0."
            )

    def __len__(self) -> int:
        return len(self._starts)

    def read(self, index: int) -> Record:
        frames = [self._pixels(self._starts[index] + number) for number in range(self._frames)]
        is_scored = np.arange(self._frames) >= self._prompt_frames
        weights = np.repeat(is_scored.astype(np.float32), list(map(len, frames)))
        return {"tokens": np.concatenate(frames).astype(np.int64), "weights": weights}

    def key(self, index: int) -> str:
        return self._records.key(self._starts[index])

    def place(self, index: int) -> str:
        return self._records.place(self._starts[index])

    def _pixels(self, record: int) -> np.ndarray:
        match parse_example(self._records.read(record)).get(_IMAGE):
            case [bytes(image)]:
                return read_image(image).ravel()
        raise UnreadableRecordError(f"has a frame with no picture under {_IMAGE}")


def _scan(file: RecordFile) -> Columns:
    """Returns each record's frame number, or -1 if it has none."""
    numbers = np.full(len(file), -1)
    with file.reading() as read:
        for index in range(len(file)):
            with contextlib.suppress(UnreadableRecordError):
                match parse_example(read(index)).get(_NUMBER):
                    case [int(number)]:
                        numbers[index] = number
    return {"numbers": numbers}
