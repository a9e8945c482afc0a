"""Finds the Parquet files, tar shards or NumPy arrays of labelled images at a path."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from seedbed.data import findings
from seedbed.data.formats import Found
from seedbed.data.images import is_image_name
from seedbed.data.label_files import label_files_in
from seedbed.data.labels import NAMES_FILE, NoLabelsError, names_file_in
from seedbed.data.listing import files_under
from seedbed.data.packed import parquet, webdataset
from seedbed.data.packed.array_discovery import in_arrays
from seedbed.data.records.files import as_patterns
from seedbed.data.records.locations import locations_at
from seedbed.data.records.shards import require_whole_sets
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import last_split_in, split_of_folder
from seedbed.errors import DataError, InputError, some_of
from seedbed.storage import Location, locate
from seedbed.storage.location import relative

logger = logging.getLogger(__name__)

_DEPTH = 3
_MAX_LOOSE_IMAGES = 20
"""With more image files than this, those are the data, and any shard is an archive of them."""
_SHARDS_TO_SNIFF = 3
_NUMBERED_TAR = re.compile(r"(.*?)([0-9]{4,9})\.tar")


def packed_images_at(path: Location, refuses_damage: bool = False) -> Found:
    """Returns the splits of the packed images at a path, or an empty dict if it has none.

    A file that is too damaged to tell what it holds is passed over, unless `refuses_damage`.
    """
    by_suffix: dict[str, list[Location]] = {".parquet": [], ".tar": [], ".npy": []}
    loose: list[str] = []
    for name in _names_at(path):
        if is_image_name(name):
            loose.append(name)
        if len(loose) > _MAX_LOOSE_IMAGES:
            return {}
        suffix = Path(name).suffix.lower().replace(".npz", ".npy")
        if suffix in by_suffix:
            by_suffix[suffix].append(locate(name))
    if len(loose) > len(by_suffix[".npy"]):  # Such arrays were computed from the images.
        by_suffix[".npy"] = []
    if found := _in_files(path, by_suffix, refuses_damage):
        findings.leave_out(loose, "is a loose image beside packed ones")
    return found


def _in_files(
    path: Location, by_suffix: Mapping[str, Sequence[Location]], refuses_damage: bool
) -> Found:
    tars = by_suffix[".tar"]
    if _any_has(by_suffix[".parquet"], parquet.has_images, refuses_damage):
        found = _in_shards(path, by_suffix[".parquet"], parquet.ParquetImages.fitting)
        whole = found.get("")
        return dict(whole.by_split()) if isinstance(whole, parquet.ParquetImages) else found
    if _any_has(tars, webdataset.has_samples, refuses_damage):
        _warn_of_gaps(tars)
        found = _in_shards(path, tars, webdataset.WebDataset.fitting)
        names = _names_file_in(path if path.is_dir() else path.parent)
        return {split: source.replace(names=names) for split, source in found.items()}
    if not isinstance(path, Path):
        return {}
    arrays = [Path(str(file)) for file in by_suffix[".npy"]]
    return in_arrays(path, arrays, refuses_damage)


def _names_at(path: Location) -> Iterable[str]:
    if isinstance(path, Path):  # A folder of a million images is not listed to its end.
        return files_under(path, _DEPTH) if path.is_dir() else [str(path)]
    return map(str, locations_at(path, _DEPTH + 1))


def _names_file_in(folder: Location) -> str | None:
    if isinstance(folder, Path):
        return names_file_in(folder)
    return next((str(x) for x in locations_at(folder, 1) if NAMES_FILE.fullmatch(x.name)), None)


def _label_files_in(folder: Location) -> Sequence[Location]:
    if isinstance(folder, Path):
        return label_files_in(folder)
    return [x for x in locations_at(folder, 1) if x.suffix.lower() in (".csv", ".tsv", ".jsonl")]


def _any_has(
    files: Sequence[Location], has_images: Callable[[Location], bool], refuses_damage: bool
) -> bool:
    """Looks at a few files from each end, since one split may be damaged or unlabelled."""
    for file in dict.fromkeys([*files[:_SHARDS_TO_SNIFF], *files[::-1][:_SHARDS_TO_SNIFF]]):
        try:
            if has_images(file):
                return True
        except DataError:
            if refuses_damage:
                raise
    return False


def _in_shards(
    path: Location,
    files: Sequence[Location],
    fitting: Callable[[Sequence[str], Location], SourceConfig],
) -> Found:
    """Returns each split's source. Only a test split that is sound but unlabelled is left out."""
    by_split = _by_split(path, files) if path.is_dir() else {"": list(files)}
    found: Found = {}
    for split in sorted(by_split, key=lambda name: name != "train"):
        shards = by_split[split]
        if path.is_dir():
            require_whole_sets(shards)
        patterns = as_patterns(shards) if path.is_dir() else [str(path)]
        try:
            source = fitting(patterns, shards[0])
            if split == "test" and len(by_split) > 1:
                source.open()  # Only its labels show whether they are withheld.
            found[split] = source
        except InputError as error:
            if isinstance(error, NoLabelsError) and split == "test" and len(by_split) > 1:
                findings.note("left_out", map(str, shards), "has no labels")
                logger.warning("The test split is left out. %s", error)
            elif not found:
                raise
            else:
                with findings.recording_errors("unreadable"):
                    raise
    if path.is_dir():
        unused = [str(file) for file in _label_files_in(path) if file not in files]
        findings.leave_out(unused, "is not used for labels")
    return found


def _by_split(folder: Location, files: Sequence[Location]) -> dict[str, list[Location]]:
    """Sorts shards by the split that their name, or else the nearest of their folders, says."""
    by_split: dict[str, list[Location]] = {}
    for file in files:
        folders = relative(file, folder).parts[-2::-1]
        split = last_split_in(file.stem)
        split = split or next(filter(None, map(split_of_folder, folders)), "")
        by_split.setdefault(split, []).append(file)
    if len(by_split) > 1 and "train" in by_split:
        others = by_split.pop("", [])
        findings.leave_out([str(file) for file in others], "is not named like a split")
    elif len(by_split) > 1 and "" in by_split:
        raise DataError(
            f"{by_split[''][0]}: its name does not say which split it is, unlike those of other "
            "shards. Put train, validation or test in it."
        )
    for split, shards in by_split.items():
        sets = {_set_of(shard): str(relative(shard, folder)) for shard in shards}
        if len(sets) > 1 and split:
            raise DataError(
                f"{folder}: {some_of(list(sets.values()), 3)} could each be the {split} split. "
                "Give the folder of one data set, or move the others away."
            )
    return by_split


def _set_of(shard: Location) -> tuple[Location, str]:
    """Returns what the shards of one set share: their folder, and their name up to its number."""
    return shard.parent, re.split("[0-9]", shard.stem, maxsplit=1)[0]


def _warn_of_gaps(shards: Sequence[Location]) -> None:
    """Warns of holes in a series such as train-000000.tar, whose names do not say its length."""
    numbers: dict[str, set[int]] = {}
    for shard in shards:
        if "-of-" not in shard.name and (match := _NUMBERED_TAR.fullmatch(str(shard))):
            numbers.setdefault(match[1], set()).add(int(match[2]))
    for stem, present in numbers.items():
        if absent := max(present) - min(present) + 1 - len(present):
            first = min(number + 1 for number in present if number + 1 not in present)
            problem = f"lacks {absent:,} of its numbered shards, the first being number {first}"
            findings.note("left_out", [f"{stem}*.tar"], problem)
            logger.warning("%s*.tar: %s.", stem, problem)
