"""Reads videos that a text file lists, as Kinetics, UCF101 and HMDB51 are usually kept."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

from seedbed.config import setting
from seedbed.config.text import read_text
from seedbed.data import delimited, findings
from seedbed.data.image_list import Entry, ImageList, entry_of
from seedbed.data.paths import LocalPath
from seedbed.data.source import Label
from seedbed.data.video.frames import SUFFIXES, VideoFiles
from seedbed.errors import DataError

_GAP = r'"?[ \t,;|]+"?'
_ROWS = (
    rf'"?(?P<file>.+(?i:{"|".join(map(re.escape, SUFFIXES))}))(?:{_GAP}(?P<label>.+))?',
    r'"?(?P<file>[^\t,;|"]+)"?[\t,;|][ "]*(?:[0-9]+[\t,;|])?(?P<label>.+)',
    r"(?P<file>.+?)(?: +[0-9]+)? +(?P<label>\S+)",  # MMAction's folders, with their frame counts.
    r"(?P<file>.+)(?P<label>)",
)
_MAX_LINE = 4096
_MAX_NAMES_MIB = 64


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
        root, entries = self._listed()
        names = _class_names(Path(self.names)) if self.names else {}

        def label_of(entry: Entry) -> Label:
            cell = unicodedata.normalize("NFC", entry.label)
            label = self._split_labels([cell])[0] if self.label_separator else cell
            return self._named(label, names, entry.line) if names else label

        named = findings.read_each("bad_label", entries, label_of)
        videos = VideoFiles(root, [x.file for x in named], None)
        videos.labels = list(named.values())
        videos.classes = tuple(names.values()) or None
        return videos

    def has_columns(self) -> bool:
        """Returns whether the file is a table with a column of paths and one of labels."""
        return self._table() is not None

    def by_split(self) -> dict[str, Self]:
        """Returns one source per value of the split column, or one unnamed source without it."""
        splits = dict.fromkeys(entry.split for entry in self._entries() if entry.split)
        return {split: self.replace(split=split) for split in splits} or {"": self}

    def _exists(self, path: str) -> bool:
        return os.path.exists(path)

    def _entries(self) -> list[Entry]:
        table = self._table()
        if (table and table[0].has_header) or self.file_column or self.label_column:
            return super()._entries()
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


def _class_names(path: Path) -> dict[str, str]:
    """Reads a file of class names, and returns them keyed by their numbers as text."""
    lines = [x.strip(' \t,;"') for x in read_text(path, _MAX_NAMES_MIB).split("\n")]
    lines = [line for line in lines if line]
    if not lines:
        raise DataError(f"{path}: is empty. Name one class per line.")
    numbered = [re.fullmatch(f"([0-9]{{1,9}}){_GAP}(.+)", line) for line in lines]
    pairs = sorted((int(x[1]), x[2]) for x in numbered if x)
    if len(dict(pairs)) < len(lines):
        pairs = list(enumerate(lines))
    return {str(number): name for number, name in pairs}
