"""Notices that files of a numbered set, such as train-00007-of-01024, are missing."""

import contextlib
import fnmatch
import glob
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar

from seedbed.data import findings
from seedbed.data.records.locations import locations_matching
from seedbed.errors import some_of
from seedbed.storage import Location

logger = logging.getLogger(__name__)

SHARD_NUMBERS = re.compile(r"(.*)-([0-9]{1,6})-of-([0-9]{1,6})(.*)", re.DOTALL)

_HUB_HASH = re.compile(r"(-of-[0-9]+)-[0-9a-f]{16}\b")
"""Hugging Face once put a hash after each shard's number, which differs within a set."""
_ARE_ALLOWED: ContextVar[bool] = ContextVar("missing shards are allowed", default=False)


@contextlib.contextmanager
def allowing_missing_shards(allowed: bool = True) -> Iterator[None]:
    """Lets this thread open an incomplete set, as a run that was trained on one must."""
    token = _ARE_ALLOWED.set(allowed or are_missing_shards_allowed())
    try:
        yield
    finally:
        _ARE_ALLOWED.reset(token)


def are_missing_shards_allowed() -> bool:
    """Returns whether this thread is inside `allowing_missing_shards`."""
    return _ARE_ALLOWED.get()


def absent_shards(paths: Iterable[Location]) -> list[Location]:
    """Returns the files that would complete the numbered sets to which these belong."""
    numbers_by_set: dict[tuple[Location, str, str, str], list[str]] = {}
    for path in paths:
        if match := SHARD_NUMBERS.fullmatch(_name_without_hash(path)):
            stem, number, total, ending = match.groups()
            numbers_by_set.setdefault((path.parent, stem, total, ending), []).append(number)
    absent = []
    for (folder, stem, total, ending), numbers in numbers_by_set.items():
        present, width = set(map(int, numbers)), min(map(len, numbers))
        first = 1 if int(total) in present and 0 not in present else 0  # Some writers count from 1.
        absent += [
            folder / f"{stem}-{number:0{width}}-of-{total}{ending}"
            for number in range(first, first + int(total))
            if number not in present
        ]
    return absent


def pattern_of_set(path: Location) -> str:
    """Returns a pattern for all the shards of this file's set, or else for the file alone."""
    if not (match := SHARD_NUMBERS.fullmatch(_name_without_hash(path))):
        return str(path)
    stem, _, total, ending = match.groups()
    start = glob.escape(str(path.parent / f"{stem}-"))
    any_hash = "*" if _HUB_HASH.search(path.name) else ""
    return f"{start}*-of-{total}{any_hash}{glob.escape(ending)}"


def shards_matching(patterns: Sequence[str], expected: str) -> list[Location]:
    """Returns the files that the patterns match, and checks that no numbered one is missing."""
    paths = locations_matching(patterns, expected)
    require_all_shards(patterns, paths)
    return paths


def require_all_shards(patterns: Sequence[str], paths: Sequence[Location]) -> None:
    """Refuses a set if the patterns that found `paths` ask for a shard that is not there.

    Patterns or names that select only some shards, all of which exist, are a deliberate choice.
    """
    if not (absent := absent_shards(paths)):
        return
    names = [os.path.basename(x) for x in patterns if not os.path.isfile(x)]
    # A set may be spread over several folders, so a shard counts wherever it was found.
    found = set(map(_name_without_hash, paths)) if _is_one_set_spread_out(paths) else set()
    absent = [path for path in absent if path.name not in found]
    missing = [x for x in absent if any(fnmatch.fnmatchcase(x.name, name) for name in names)]
    if missing and not are_missing_shards_allowed():
        shards = some_of([path.name for path in missing], 3)
        findings.refuse(
            "refusal",
            [f"{missing[0].parent}: lacks {len(missing):,} of its numbered shards: {shards}."],
            "Restore them. To use a part of the set on purpose, give one shard as --data, or set "
            "the source's files to names or patterns that match only the shards that you have.",
        )
    elif absent:
        shards = some_of([path.name for path in absent], 3)
        logger.warning(
            "%s: only a part of the shards is read, without %s.", absent[0].parent, shards
        )


def require_whole_sets(paths: Sequence[Location]) -> None:
    """Refuses the files found in a folder if a numbered set among them lacks a shard."""
    require_all_shards(list(set(map(pattern_of_set, paths))), paths)


def _is_one_set_spread_out(paths: Sequence[Location]) -> bool:
    return len({path.name for path in paths}) == len(paths)


def _name_without_hash(path: Location) -> str:
    return _HUB_HASH.sub(r"\1", path.name)
