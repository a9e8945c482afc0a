"""Finds the file that each row of a list names, without ever choosing between equals."""

import collections
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from seedbed.data.list_rows import Entry, whole_number
from seedbed.data.listing import files_under, folded, visible_entries
from seedbed.data.split_names import split_of_folder
from seedbed.errors import some_of

SEARCH_DEPTH = 4
"""How many levels of folders below a list are searched for files that are not where it says."""

_SAMPLE = 20

_ByName = dict[str, list[str]]


class Located(NamedTuple):
    """Where the files of a list are."""

    root: str
    entries: list[Entry]
    """The rows whose files were found, with paths that are absolute or relative to `root`."""
    faults: list[tuple[Entry, str]]
    """The other rows, each with the reason."""


class FileFinder:
    """Looks for listed files below `roots`, the first of which is the list's own folder.

    A path that exists as it is written wins. Next comes a file in the same folder whose name
    differs only by its suffix being left out, by letter case or by leading zeros. Only then are the
    other folders searched, and only those below the first root.
    """

    def __init__(
        self,
        roots: Sequence[str],
        split: str | None,
        exists: Callable[[str], bool],
        is_example: Callable[[str], bool],
        depth: int = SEARCH_DEPTH,
    ) -> None:
        self._roots = roots
        self._split = split
        self._exists = exists
        self._is_example = is_example
        self._depth = depth
        self._by_folder: dict[str, _ByName] = {}
        self._everywhere: _ByName | None = None
        self._splits_with_folders: set[str | None] = set()

    def locate(self, entries: Sequence[Entry]) -> Located:
        """Finds the file of each entry."""
        sample = [*entries[:_SAMPLE], *entries[:: len(entries) // _SAMPLE + 1]]
        root = max(self._roots, key=lambda x: sum(self._is_exact(x, each) for each in sample))
        if all(self._is_exact(root, entry) for entry in entries):
            return Located(root, list(entries), [])

        hits = {x: sum(bool(self._in_place(x, each)) for each in sample) for x in self._roots}
        root = max(hits, key=hits.__getitem__)
        # Where most files are in place, another with the same name is not the missing one.
        is_settled = 2 * hits[root] >= len(sample)
        labels = {entry.label for entry in entries if isinstance(entry.label, str)}
        choices = [
            self._in_place(root, entry)
            or (self._behind_prefix(root, entry) if is_settled else self._search(entry, labels))
            for entry in entries
        ]
        return _settled(root, entries, choices)

    def _is_exact(self, root: str, entry: Entry) -> bool:
        return self._exists(os.path.join(root, entry.file))

    def _in_place(self, root: str, entry: Entry) -> list[str]:
        path = os.path.join(root, entry.file)
        if self._exists(path):
            return [path]
        folder, name = os.path.split(path)
        if folder not in self._by_folder:
            listed = visible_entries(folder) if os.path.isdir(folder) else []
            self._by_folder[folder] = self._by_name(each.path for each in listed)
        return _named(self._by_folder[folder], name)

    def _behind_prefix(self, root: str, entry: Entry) -> list[str]:
        """Drops leading folders that do not exist here, such as those of another machine."""
        if os.path.isdir(os.path.dirname(os.path.join(root, entry.file))):
            return []
        parts = _parts(entry.file)
        tails = (entry._replace(file="/".join(parts[n:])) for n in range(1, len(parts)))
        return next(filter(None, (self._in_place(root, tail) for tail in tails)), [])

    def _search(self, entry: Entry, labels: set[str]) -> list[str]:
        """Returns the files anywhere below the list that fit the entry best."""
        top = self._roots[0]
        if self._everywhere is None:
            files = list(files_under(top, self._depth)) if os.path.isdir(top) else []
            self._everywhere = self._by_name(files)
            folders = {x for file in files for x in _parts(file[len(top) :])[:-1]}
            self._splits_with_folders = set(map(split_of_folder, folders)) - {None}
        *stated, name = _parts(entry.file) or [""]
        split = entry.split or next(filter(None, map(split_of_folder, stated[::-1])), self._split)
        by_rank = collections.defaultdict(list)
        for path in _named(self._everywhere, name):
            actual = _parts(path[len(top) :])[:-1]
            splits = set(map(split_of_folder, actual)) - {None}
            if splits and split in self._splits_with_folders and split not in splits:
                continue
            named_class = labels.intersection(stated[-1:])
            if named_class and labels.intersection(actual[-1:]) - named_class:
                continue  # dog/1.jpg is never the missing cat/1.jpg.
            shared = len(os.path.commonprefix([stated[::-1], actual[::-1]]))  # noqa: RUF071
            is_usual = any(path.startswith(root + os.sep) for root in self._roots[1:])
            by_rank[shared, split in splits, entry.label in actual, is_usual].append(path)
        return by_rank[max(by_rank)] if by_rank else []

    def _by_name(self, paths: Iterable[str]) -> _ByName:
        by_name: _ByName = collections.defaultdict(list)
        for path in filter(self._is_example, paths):
            name = folded(os.path.basename(path))
            stem = os.path.splitext(name)[0]
            for key in (name, stem, _as_number(stem)):
                if key:
                    by_name[key].append(path)
        return by_name


def _settled(root: str, entries: Sequence[Entry], choices: Sequence[list[str]]) -> Located:
    """Accepts each entry that has one file, unless that file had to be guessed for two names."""
    names_by_file = collections.defaultdict(set)
    for entry, paths in zip(entries, choices, strict=True):
        if len(paths) == 1:
            names_by_file[paths[0]].add(entry.file)
    located = Located(root, [], [])
    prefix = os.path.join(root, "")
    for entry, paths in zip(entries, choices, strict=True):
        written = os.path.join(root, entry.file)
        if paths == [written]:
            located.entries.append(entry)
        elif not paths:
            located.faults.append((entry, f"there is no file {written}"))
        elif len(paths) > 1:
            located.faults.append((entry, f"{entry.file} could be any of {some_of(paths, 3)}"))
        elif others := sorted(names_by_file[paths[0]] - {entry.file}):
            problem = f"there is no file {written}, and {paths[0]} could be {others[0]} as well"
            located.faults.append((entry, problem))
        elif paths[0].startswith(prefix):
            located.entries.append(entry._replace(file=paths[0].removeprefix(prefix)))
        else:
            located.entries.append(entry._replace(file=os.path.relpath(paths[0], root)))
    return located


def _named(by_name: _ByName, name: str) -> list[str]:
    return by_name.get(folded(name)) or by_name.get(_as_number(whole_number(name))) or []


def _as_number(name: str) -> str:
    """Returns a key that 7 and 0007 share, since spreadsheets drop leading zeros, or else ''."""
    return "/" + name.lstrip("0") if re.fullmatch("[0-9]+", name) else ""


def _parts(path: str) -> list[str]:
    return [part for part in path.replace(os.sep, "/").split("/") if part not in ("", ".", "..")]
