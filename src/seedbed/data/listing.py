"""Lists folders in an order that is the same on every machine."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from seedbed.config.trust import is_run_folder
from seedbed.data.paths import require_local
from seedbed.errors import DataError

_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}
_RUN_CONTENTS = {
    *("config.yaml", "status.json", "environment.json", "recoveries.json", "mlflow.json"),
    *("metrics.jsonl", "examples.hashes", "checkpoints", "tensorboard", "profile", "samples"),
    *("kept.json", "attempts"),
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


def files_under(folder: str | Path, _ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yields the visible files at any depth. Links are followed, unless they form a cycle."""
    real = os.path.realpath(folder)
    if real in _ancestors:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from files_under(entry.path, _ancestors | {real})
        elif entry.is_file() or entry.is_symlink():
            yield entry.path


def files_matching(patterns: Sequence[str], expected: str, folders_too: bool = False) -> list[Path]:
    """Returns the files that the patterns match. Raises DataError if one matches nothing.

    The name of an existing file is taken literally. `expected` describes the files, for the
    message.
    """
    found: list[str] = []
    for pattern in patterns:
        require_local(pattern)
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


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def _belongs_to_a_run(file: str) -> bool:
    folder, name = os.path.split(file)
    return name in _RUN_CONTENTS and is_run_folder(Path(folder))
