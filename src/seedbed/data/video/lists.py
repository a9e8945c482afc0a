"""Reads videos that a text file lists, as Kinetics, UCF101 and HMDB51 are usually kept."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from seedbed.config import setting
from seedbed.config.text import read_text
from seedbed.data import delimited, findings
from seedbed.data.image_list import ImageList, ListedFiles
from seedbed.data.labels import read_class_names
from seedbed.data.list_rows import Entry, entry_of
from seedbed.data.paths import LocalPath
from seedbed.data.source import Label
from seedbed.data.video.frames import SUFFIXES, VideoFiles, is_video_name
from seedbed.errors import DataError

_GAP = r'"?[ \t,;|]+"?'
_ROWS = (
    rf'"?(?P<file>.+(?i:{"|".join(map(re.escape, SUFFIXES))}))(?:{_GAP}(?P<label>.+))?',
    r'"?(?P<file>[^\t,;|"]+)"?[\t,;|][ "]*(?:[0-9]+[\t,;|])?(?P<label>.+)',
    r"(?P<file>.+?)(?: +[0-9]+)? +(?P<label>\S+)",  # MMAction's folders, with their frame counts.
    r"(?P<file>.+)(?P<label>)",
)
_MAX_LINE = 4096


class VideoList(ImageList):
    """A CSV list like `image_list`, or lines of `PATH LABEL`. A path may be a folder of frames."""

    data_kind: ClassVar[str] = "videos"
    default_recipe: ClassVar[str] = "quick_video"

    usual_file_columns: ClassVar[Sequence[str]] = (
        *("video", "videopath", "videoname", "clip"),
        *ImageList.usual_file_columns,
    )
    usual_roots: ClassVar[Sequence[str]] = ("videos", "frames", "rawframes", "clips")

    root: LocalPath | None = setting(
        "The folder that the list's paths are relative to. If unset, it is the list's own folder, "
        "or else the one beside it that has the list's name or is called videos, frames, "
        "rawframes or clips.",
        default=None,
    )
    names: LocalPath | None = setting(
        "A file that names the numbered classes, one per line: counting from 0, or as "
        "`NUMBER NAME`.",
        default=None,
    )

    def open(self) -> VideoFiles:
        root, entries = self.listed()
        entries = self._with_classes(entries)
        names = read_class_names(Path(self.names)) if self.names else {}

        def label_of(entry: Entry) -> Label:
            label = self._label_of(entry)
            return self._named(label, names, entry.line) if names else label

        named = findings.read_each("bad_label", entries, label_of)
        videos = _ListedVideos(self, root, list(named))
        videos.labels = list(named.values())
        videos.classes = tuple(names.values()) or None
        return videos

    def has_columns(self) -> bool:
        """Returns whether the file is a table with a column of paths and one of labels."""
        return self.table() is not None

    def _exists(self, path: str) -> bool:
        return os.path.exists(path)

    def _is_example(self, path: str) -> bool:
        return is_video_name(path)

    def entries(self) -> list[Entry]:
        table = self.table()
        if (table and table[0].has_header) or self.file_column or self.label_column:
            return super().entries()
        entries = []
        for number, line in enumerate(read_text(Path(self.path), delimited.MAX_MIB).split("\n"), 1):
            if len(line) > _MAX_LINE:
                raise DataError(f"{self.path}:{number}: is longer than the limit of {_MAX_LINE}.")
            if text := line.strip(' \t,;|"'):
                match = next(filter(None, (re.fullmatch(pattern, text) for pattern in _ROWS)))
                entry = entry_of(number, match["file"], match["label"] or "")
                # UCF101's test lists leave the class to the folder's name.
                entries.append(entry._replace(label=entry.label or Path(entry.file).parent.name))
        unlabelled = [f"{self.path}:{x.line}: has no label." for x in entries if not x.label]
        hint = "Write PATH LABEL on each line, or add a header with the columns video and label."
        findings.refuse("bad_label", unlabelled, hint, among=len(entries))
        return [x for x in entries if x.label]

    def _named(self, label: Label, names: dict[str, str], line: int) -> Label:
        """Replaces class numbers by their names. Raises DataError for an unknown class."""
        if not isinstance(label, str):
            return tuple(str(self._named(each, names, line)) for each in label)
        if label not in names and label not in names.values():
            raise DataError(
                f"{self.path}:{line}: the label {label!r} is not among the {len(names)} classes of "
                f"{self.names}, which count from {next(iter(names))}. Fix one of them."
            )
        return names.get(label, label)


class _ListedVideos(ListedFiles, VideoFiles):
    """Reads each row's file as a video."""

    def place(self, index: int) -> str:
        return self.file(index)
