"""Finds data files by name or pattern, on a disk or in an object store."""

import fnmatch
import functools
import glob
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from seedbed.data.listing import files_matching, files_under
from seedbed.errors import DataError
from seedbed.storage import Location, locate
from seedbed.storage.location import relative
from seedbed.storage.objects import is_object, objects_under

_RUN_FILES = ("config.yaml", "status.json")


def locations_matching(patterns: Sequence[str], expected: str) -> list[Location]:
    """Does what `files_matching` does, but also takes URLs."""
    found: list[Location] = []
    listing = functools.cache(_by_url)  # A thousand names in one folder take one listing.
    for pattern in patterns:
        if "://" not in pattern:
            found += files_matching([pattern], expected)
        elif matches := _objects_matching(pattern, listing):
            found += matches
        else:
            raise DataError(
                f"{pattern}: matches no file. Expected {expected}; --data PATH gives others."
            )
    return list(dict.fromkeys(found))


def names_matching(pattern: str) -> list[str]:
    """Returns the sorted paths or URLs that a pattern matches."""
    if "://" not in pattern:
        return sorted(glob.glob(pattern))
    return [str(each) for each in _objects_matching(pattern, _by_url)]


def locations_at(path: Location, depth: int | None = None) -> list[Location]:
    """Returns a lone file, or the visible files up to `depth` levels under a folder."""
    if isinstance(path, Path):
        if not path.is_dir():
            return [path]
        return list(map(Path, files_under(path) if depth is None else files_under(path, depth - 1)))
    if is_object(path):
        return [path]
    objects = objects_under(path, depth)
    names = set(map(str, objects))
    # A run that is written beside its data must not become a part of it.
    runs = {x.parent for x in objects if x.name == _RUN_FILES[0]}
    runs = {folder for folder in runs if str(folder / _RUN_FILES[1]) in names} - {path}
    return [
        each
        for each in objects
        if not any(name.startswith(".") for name in relative(each, path).parts)
        and runs.isdisjoint(each.parents)
    ]


def _by_url(folder: str, depth: int) -> dict[str, Location]:
    return {str(each): each for each in objects_under(locate(folder), depth)}


def _objects_matching(
    pattern: str, listing: Callable[[str, int], dict[str, Location]]
) -> list[Location]:
    """Matches as `glob` does. The name of an existing object is taken literally."""
    scheme, _, key = str(locate(pattern)).partition("://")
    names = key.split("/")
    if len(names) < 2:
        return []
    if "*" not in key:
        folder = f"{scheme}://{'/'.join(names[:-1])}"
        if literal := listing(folder, 1).get(f"{folder}/{names[-1]}"):
            return [literal]
    # `glob.escape` writes a special character in brackets, which is no reason to list more.
    plain = [re.sub(r"\[([*?\[])\]", r"\1", name) for name in names]
    is_fixed = [glob.escape(text) == name for text, name in zip(plain, names, strict=True)]
    fixed = max([*is_fixed[:-1], False].index(False), 1)
    folder, rest = f"{scheme}://{'/'.join(plain[:fixed])}", names[fixed:]
    return [
        location
        for url, location in listing(folder, len(rest)).items()
        if _matches(url.removeprefix(f"{folder}/").split("/"), rest)
    ]


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    return len(names) == len(patterns) and all(
        fnmatch.fnmatchcase(name, pattern) and (pattern.startswith(".") or not name.startswith("."))
        for name, pattern in zip(names, patterns, strict=True)
    )
