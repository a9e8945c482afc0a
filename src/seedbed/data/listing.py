"""Lists folders in an order that is the same on every machine."""

import contextlib
import glob
import itertools
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from seedbed.config.trust import is_run_folder
from seedbed.data import snapshots
from seedbed.data.paths import require_local
from seedbed.errors import DataError

_ANY_DEPTH = 2**31
_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}
_RUN_CONTENTS = {
    *("config.yaml", "status.json", "environment.json", "recoveries.json", "mlflow.json"),
    *("metrics.jsonl", "examples.hashes", "checkpoints", "tensorboard", "profile", "samples"),
    *("kept.json", "conversion.json", "trial.json", "attempts", "config_assets"),
}


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Lists a folder in name order, without runs or what operating systems leave behind.

    With `--data .`, the run's own files would otherwise be a part of the data when it resumes.
    """
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not _is_hidden(entry.name)]
    except OSError as error:
        raise DataError(f"{folder}: cannot be listed: {error.strerror}.") from error
    kept = [entry for entry in kept if not (entry.is_dir() and is_run_folder(Path(entry.path)))]
    if is_run_folder(Path(folder)):
        kept = [entry for entry in kept if entry.name not in _RUN_CONTENTS]
    return sorted(kept, key=lambda entry: entry.name)


def files_under(
    folder: str | Path, depth: int = _ANY_DEPTH, _ancestors: frozenset[str] = frozenset()
) -> Iterator[str]:
    """Yields the visible files in a folder, and up to `depth` levels of folders below it.

    Links are followed, unless they form a cycle.
    """
    real = os.path.realpath(folder)
    if real in _ancestors:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            if depth:
                yield from files_under(entry.path, depth - 1, _ancestors | {real})
        elif entry.is_file() or entry.is_symlink():
            yield entry.path


def has_file(folder: str | Path, is_wanted: Callable[[str], bool], depth: int = _ANY_DEPTH) -> bool:
    """Returns whether `files_under` yields a wanted file, usually without listing the folder."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        first = [x for x in itertools.islice(entries, 8) if not _is_hidden(x.name) and x.is_file()]
        if any(is_wanted(entry.path) for entry in first):
            return True
    return any(map(is_wanted, files_under(folder, depth)))


def files_matching(patterns: Sequence[str], expected: str, folders_too: bool = False) -> list[Path]:
    """Returns the files that the patterns match. Raises DataError if one matches nothing.

    The name of an existing file is taken literally. `expected` describes the files, for the
    message.
    """
    found: list[str] = []
    for pattern in patterns:
        require_local(pattern)
        if snapshots.is_snapshot(pattern):
            snapshots.hold(pattern)
        if folders_too and os.path.isdir(pattern):
            names = list(files_under(pattern))
        elif os.path.isfile(pattern):
            names = [pattern]
        else:
            names = [name for name in sorted(glob.glob(pattern)) if not _belongs_to_a_run(name)]
        files = [name for name in names if os.path.isfile(name)]
        if not files:
            raise DataError(
                f"{pattern}: matches no file. Expected {expected}; --data PATH gives others."
            )
        found += files
    return [Path(name) for name in dict.fromkeys(found)]


def folded(name: str) -> str:
    """Spells a file's name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def _belongs_to_a_run(file: str) -> bool:
    folder, name = os.path.split(file)
    return name in _RUN_CONTENTS and is_run_folder(Path(folder))
