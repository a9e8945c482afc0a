"""Keeps predictions and samples out of data sets, where they would be read as examples."""

import collections
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from seedbed.data.splits import DataConfig
from seedbed.errors import InputError
from seedbed.storage import Location, locate
from seedbed.storage.outputs import output_folder


def checked_folder(
    folder: str | Location, data: DataConfig, inputs: Iterable[str | Path] = ()
) -> Location:
    """Returns a folder for a command's files, unless it lies among the inputs or in the data."""
    location = output_folder(folder)
    _refuse_among_inputs(location, inputs)
    _refuse_in_data(location, data)
    return location


def checked_file(file: str | Location, data: DataConfig, inputs: Iterable[str | Path]) -> Location:
    """Returns a file for a command's table, unless it would join the inputs or the data."""
    location = locate(file)
    if isinstance(location, Path):
        paths = [os.path.abspath(each) for each in inputs]
        paths += [path for source in data.sources.values() for path in _paths_in(source.to_tree())]
        real = _real(location)
        folders = [_real(path) for path in paths if os.path.isdir(path)]
        if real in map(_real, paths) or any(map(real.is_relative_to, folders)):
            raise InputError(f"{location}: is among the inputs or the data. Choose another -o.")
        _refuse_in_data(location, data)
    return location


def _refuse_among_inputs(output: Location, inputs: Iterable[str | Path]) -> None:
    """Refuses an output folder that holds an input, or lies under a folder of inputs."""
    if not isinstance(output, Path):
        return
    paths, real = [os.path.abspath(each) for each in inputs], _real(output)
    holding = {os.path.dirname(each) for each in paths if not os.path.isdir(each)}
    if real in map(_real, holding) or any(map(real.is_relative_to, _data_folders(paths))):
        raise InputError(
            f"{output}: is in a folder of the inputs, so what is written there would join them. "
            "Give -o a folder elsewhere."
        )


def _refuse_in_data(output: Location, data: DataConfig) -> None:
    """Refuses an output folder that is in the data set of a run."""
    if not isinstance(output, Path):
        return
    paths = [path for source in data.sources.values() for path in _paths_in(source.to_tree())]
    folders, real = _data_folders(paths), _real(output)
    # A new folder beside the splits' folders would be taken for another split.
    is_root = len(folders) > 1 and str(real) == os.path.commonpath(list(folders))
    if is_root or any(map(real.is_relative_to, folders)):
        raise InputError(
            f"{output}: is in the run's data set, so what is written there would join the data. "
            "Give -o a place elsewhere."
        )


def _data_folders(paths: Iterable[str]) -> set[Path]:
    """The folders among `paths`, and those that several of the files or a pattern come from.

    One file does not make its folder a data set. Nor do files in or above the working folder,
    since every relative output path lies under those.
    """
    folders, files_by_folder = set(), collections.Counter[str]()
    for path in set(paths):
        if os.path.isdir(path):
            folders.add(_real(path))
        else:
            files_by_folder[os.path.dirname(path)] += 2 if "*" in os.path.basename(path) else 1
    shared = {_real(folder) for folder, count in files_by_folder.items() if count > 1}
    return folders | {folder for folder in shared if not Path.cwd().is_relative_to(folder)}


def _paths_in(tree: Any) -> Iterator[str]:
    """A source's config holds its local paths in absolute form, whatever its fields are called."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        for item in tree:
            yield from _paths_in(item)
    elif isinstance(tree, str) and os.path.isabs(tree):
        yield tree


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
