"""Finds the format and the splits of a data set of labelled images."""

import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from seedbed.data import findings, list_discovery
from seedbed.data.formats import Formats, Found
from seedbed.data.image_folder import ImageFolder
from seedbed.data.image_list import ImageList
from seedbed.data.images import is_image
from seedbed.data.label_files import LABEL_FOLDER, label_files_in, refuse_other_labels
from seedbed.data.labels import NoLabelsError
from seedbed.data.list_discovery import in_list, is_another_table, is_list_name, lone_list_in
from seedbed.data.listing import has_file, visible_entries
from seedbed.data.packed.discovery import packed_images_at
from seedbed.data.records.image_records import ImageRecords
from seedbed.data.records.tfds import Tfds
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import last_split_in, split_named, splits_among
from seedbed.errors import DataError, InputError, some_of

logger = logging.getLogger(__name__)

NO_CLASS = re.compile(
    r"(?i)(jpeg|all_?)?images?|imgs?|data(set)?|unknown|unlabell?ed|masks|annotations|"
    r"segmentation(class|object)"
)
"""The names of folders that say what kind of file they hold, and not which class."""

_PART = re.compile(r"(?i).*(part|batch|shard|chunk|fold|images)[ _-]*[0-9]+")
_INNER_LISTS = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")
_MAX_WRAPPERS = 3
_LAYOUTS = (
    "Expected class folders (CLASS/IMAGE), a CSV or JSON Lines list with the columns file and "
    "label, TFRecord, Parquet or WebDataset shards, or NumPy arrays of images and labels, either "
    "alone or once for each of train, validation and test; or a TFDS folder."
)


def _recognise(path: Path) -> Found:
    found = packed_images_at(path) or (_in_folder(path) if path.is_dir() else _in_one_place(path))
    return found or packed_images_at(path, refuses_damage=True)


def _in_folder(path: Path) -> Found:
    folder = _unwrapped(path)
    try:
        found = _named_splits(folder) or _in_one_place(folder)
    except NoLabelsError as error:
        if not (found := _in_label_folders(folder) or _in_text_list(folder)):
            files = label_files_in(folder)
            if files and not any(file.name in str(error) for file in files):
                raise _why_unlabelled(folder, files, _image_folders(folder, limit=2)) from None
            raise
    _name_what_is_unused(folder, found)
    return list_discovery.alike_in_labels(found)


def _unwrapped(folder: Path) -> Path:
    """Steps into the lone folder that unpacking an archive leaves, as in seg_train/seg_train/."""
    for _ in range(_MAX_WRAPPERS):
        inner = _image_folders(folder, limit=2)
        if len(inner) != 1 or label_files_in(folder) or _has_loose_images(folder):
            break
        (only,) = inner
        is_same_split = _repeats_its_split(only)
        if splits_among([only.name]) and not is_same_split:
            break
        below = [path.name for path in _image_folders(only)]
        is_wrapper = only.name == folder.name or is_same_split or NO_CLASS.fullmatch(only.name)
        has_classes = is_wrapper and below and not _has_loose_images(only)
        if not (has_classes or len(splits_among(below)) > 1 or lone_list_in(only)):
            break
        folder = only
    return folder


def _repeats_its_split(folder: Path) -> bool:
    """Returns whether a folder is named after the same split as its parent, as test/test/ is."""
    return last_split_in(folder.name) == last_split_in(folder.parent.name) != ""


def _named_splits(folder: Path) -> Found:
    """Returns the splits that are folders or lists with a split's name, such as `val.csv`."""
    entries = [Path(entry.path) for entry in visible_entries(folder)]
    lists = _by_split({x: x.stem for x in entries if is_list_name(x) and x.is_file()})
    for split, paths in lists.items():  # A log called eval.txt is no split.
        lists[split] = [x for x in paths if split_named(x.stem) or not is_another_table(x)]
    lists = {split: paths for split, paths in lists.items() if paths}
    folders = _by_split({x: x.name for x in entries if x.is_dir()})
    if "train" not in {**lists, **folders}:  # A folder of code called test makes no splits.
        folders = {split: paths for split, paths in folders.items() if any(map(_has_data, paths))}
    for split, paths in folders.items():  # train/ is the split beside train_old/ or train2/.
        exact = [path for path in paths if split_named(path.name)]
        folders[split] = exact or list(filter(_has_data, paths))
    folders = {split: paths for split, paths in folders.items() if paths}
    if not lists and not folders:
        return {}
    named = [path for paths in folders.values() for path in paths]
    others = [x for x in entries if x.is_dir() and x not in named]
    if not lists:
        if found := _in_shared_list(folder):
            return found
        siblings = [path for path in others if _holds_images(path)]
        if len(named) == 1 and siblings:
            if _is_a_class(named[0], siblings):
                return {}
            _refuse_lone_split(named[0], siblings)
    candidates = {x: lists.get(x, []) + folders.get(x, []) for x in {**lists, **folders}}
    found = _each_split(candidates)
    if not lists:
        findings.leave_out([f"{path}/" for path in others], "is not named like a split")
    return found


def _has_data(folder: Path) -> bool:
    return _holds_images(folder) or bool(_in_split_folder(folder))


def _by_split(names: Mapping[Path, str]) -> dict[str, list[Path]]:
    splits = splits_among(list(names.values()))
    by_split: dict[str, list[Path]] = {}
    for path, name in names.items():
        if name in splits:
            by_split.setdefault(splits[name], []).append(path)
    return by_split


def _each_split(candidates: Mapping[str, list[Path]], root: Path | None = None) -> Found:
    """Returns each split's source. Only a test split that is sound but unlabelled is left out."""
    found: Found = {}
    errors: dict[str, InputError] = {}
    for split in sorted(candidates, key=lambda name: name != "train"):
        try:
            found[split] = _split_source(split, candidates[split], root)
        except InputError as error:
            errors[split] = error
    for split, failure in errors.items():
        is_unlabelled = isinstance(failure, NoLabelsError)
        if found and is_unlabelled and split == "test":
            findings.note("left_out", map(str, candidates[split]), "has no labels")
            logger.warning("The test split is left out. %s", failure)
        elif not found or (is_unlabelled and split == "train"):
            raise failure
        else:
            with findings.recording_errors("unreadable"):
                raise failure
    return found


def _split_source(split: str, paths: list[Path], root: Path | None) -> SourceConfig:
    """Returns the source of one split, from the list and the folder that have its name."""
    lists = [path for path in paths if path.is_file()]
    folders = [path for path in paths if not path.is_file()]
    if len(lists) > 1:
        usable = [path for path in lists if list_discovery.lists_images(path, root)]
        lists = [path for path in usable if split_named(path.stem)] or usable or lists[:1]
    has_classes = len(folders) == 1 and len(_image_folders(folders[0], limit=2)) == 2
    # In train.csv beside train/, the list gives the labels of the folder's images, if it has any.
    if lists and has_classes and is_another_table(lists[0]):
        logger.warning("%s: gives no labels. So the folder %s is used.", lists[0], folders[0].name)
        lists = []
    candidates = lists or folders
    if len(candidates) > 1:
        names = " and ".join(path.name for path in candidates)
        raise DataError(f"{paths[0].parent}: {names} could each be the {split} split. Rename one.")
    sources = in_list(lists[0], root) if lists else _in_split_folder(folders[0])
    if source := sources.get("") or sources.get(split):
        return source
    raise DataError(f"{paths[0]}: has no labelled images. {_LAYOUTS}")


def _in_split_folder(folder: Path) -> Found:
    return packed_images_at(folder) or _in_one_place(_unwrapped(folder))


def _in_shared_list(folder: Path) -> Found:
    """Returns the splits of one list that labels the images of all the splits' folders."""
    if (file := lone_list_in(folder)) is None:
        return {}
    found = in_list(file)
    sources = [source for source in found.values() if isinstance(source, ImageList)]
    if list_discovery.repeats_class_folders(sources[0].replace(split=None)):
        return {}
    return _divided(found)


def _in_label_folders(folder: Path) -> Found:
    """Returns the splits of the lists in a folder such as annotations/."""
    for entry in visible_entries(folder):
        if not (entry.is_dir() and LABEL_FOLDER.fullmatch(entry.name)):
            continue
        files = [Path(each.path) for each in visible_entries(entry.path) if each.is_file()]
        lists = _by_split({x: x.stem for x in files if is_list_name(x)})
        if any(list_discovery.lists_images(x[0], folder) for x in lists.values()):
            return _each_split(lists, folder)
        if file := lone_list_in(Path(entry.path), folder):
            return _divided(in_list(file, folder))
    return {}


def _in_text_list(folder: Path) -> Found:
    """Returns the splits of a lone .txt list, for images that have no other labels."""
    file = lone_list_in(folder, text_too=True)
    return _divided(in_list(file)) if file and not splits_among([file.stem]) else {}


def _divided(found: Found) -> Found:
    """Divides a list that has no split column by the folders of its files."""
    whole = found.get("")
    return list_discovery.divided_by_folder(whole) if isinstance(whole, ImageList) else found


def _in_one_place(path: Path) -> Found:
    """Returns the splits of the first format that recognises the path."""
    for source_type in (Tfds, ImageRecords):
        if found := source_type.recognise(path):
            return dict(found)
    if not path.is_dir():
        return in_list(path) if is_list_name(path) else {}
    file = lone_list_in(path)
    return in_list(file) if file else _in_class_folders(path)


def _in_class_folders(folder: Path) -> Found:
    classes = _image_folders(folder)
    names = [path.name for path in classes]
    files = label_files_in(folder)
    are_parts = bool(files) and all(map(_PART.fullmatch, names))
    is_one_split = len(classes) == 1 and _repeats_its_split(classes[0])
    if are_parts or is_one_split or all(map(NO_CLASS.fullmatch, names)):
        if not classes and not _has_loose_images(folder):
            return {}
        raise _why_unlabelled(folder, files, classes)

    like_splits = splits_among(names)
    for path in classes:
        others = [other for other in classes if other != path]
        is_inside_a_split = path.name.lower() == "train" and bool(splits_among([folder.name]))
        if path.name in like_splits and not (is_inside_a_split or _is_a_class(path, others)):
            _refuse_lone_split(path, others)
    inner = [x for path in classes for name in _INNER_LISTS if (x := path / name).is_file()]
    refuse_other_labels([*files, *inner], classes)
    return _splits_inside_classes(folder, classes) or {"": ImageFolder(path=str(folder))}


def _why_unlabelled(folder: Path, files: Sequence[Path], inner: Sequence[Path]) -> InputError:
    """Returns the error for images outside class folders, which names any label files."""
    for file in files:
        if file.parent == folder and is_list_name(file):
            try:
                in_list(file)
            except InputError as error:
                return error
    if not files:
        others = [x.name for x in visible_entries(folder) if x.is_file() and not is_image(x.path)]
        unread = f", and no labels are read from {some_of(others, 3)}" if others else ""
        return NoLabelsError(f"{folder}: has no labelled images{unread}. {_LAYOUTS}")
    names = some_of([str(file.relative_to(folder)) for file in files], 3)
    hint = "Save the labels as a CSV list with the columns file and label."
    if len(inner) == 1 and _image_folders(inner[0], limit=1):
        hint += f" To use the class folders alone, give {inner[0]} as --data."
    # Text lists, and lists in a folder of their own, may yet be read. Any other file stops that.
    is_final = any(file.parent == folder and not is_list_name(file) for file in files)
    kind = DataError if is_final else NoLabelsError
    return kind(f"{folder}: has labels in a form that a classifier does not read: {names}. {hint}")


def _splits_inside_classes(folder: Path, classes: Sequence[Path]) -> Found:
    """Returns the splits of the layout CLASS/SPLIT/IMAGE."""
    if len(splits_among([path.name for path in _image_folders(classes[0], limit=4)])) < 2:
        return {}
    inner = [path for each in classes for path in _image_folders(each)]
    by_split = _by_split({path: path.name for path in inner})
    names = {split: {path.name for path in paths} for split, paths in by_split.items()}
    is_regular = sum(map(len, by_split.values())) == len(inner) and all(
        len(spellings) == 1 for spellings in names.values()
    )
    if not is_regular or not all(map(_has_loose_images, inner)):
        raise DataError(
            f"{folder}: {classes[0].name}/ has splits of its own, so it is a data set and not a "
            f"class. Give one data set as --data, such as {classes[0]}."
        )
    return {x: ImageFolder(path=str(folder), subfolder=name) for x, (name,) in names.items()}


def _is_a_class(folder: Path, siblings: Sequence[Path]) -> bool:
    """Returns whether a folder with a split's name is a vehicle, or the opposite of invalid."""
    name = folder.name.lower()
    if name == "valid":
        is_a_word = any(re.fullmatch("(in|not|non)[ _-]?valid", x.name.lower()) for x in siblings)
    else:
        is_a_word = name == "train" and len(siblings) >= 2
    return is_a_word and _has_loose_images(folder) and not lone_list_in(folder)


def _refuse_lone_split(folder: Path, siblings: Sequence[Path]) -> None:
    names = some_of([f"{path.name}/" for path in siblings])
    problem = f"{folder.name}/ could be a split, or a class beside {names}"
    if not _image_folders(folder, limit=1) and not label_files_in(folder):
        problem += ". As a split, it has no labelled images"
    raise DataError(
        f"{folder.parent}: {problem}. If it is a split, give it as --data, or name the other "
        "folders after their splits. If it is a class, rename it, or in place of --data write "
        f"'data.train={{type: image_folder, path: {folder.parent}}}'."
    )


def _name_what_is_unused(folder: Path, found: Found) -> None:
    """Refuses or names the label files, and names the images, that no source reads."""
    lists = [source for source in found.values() if isinstance(source, ImageList)]
    roots = {Path(source.path) for source in found.values() if isinstance(source, ImageFolder)}
    if not (lists or roots) or folder in roots:  # Class folders name what they leave out.
        return
    used = {Path(source.path) for source in lists}
    places = dict.fromkeys([folder, *(path.parent for path in used)])
    files = dict.fromkeys(x for place in places for x in label_files_in(place) if x not in used)
    if files and not lists and not lone_list_in(folder):
        refuse_other_labels(files, [x for root in sorted(roots) for x in _image_folders(root)])
    findings.leave_out([str(file) for file in files], "is not used for labels")
    if not roots:
        list_discovery.note_unlisted_images(folder, lists)


def _image_folders(folder: Path, limit: int | None = None) -> list[Path]:
    """Returns the sub-folders that hold images at any depth, or the first `limit` of them."""
    folders = (Path(entry.path) for entry in visible_entries(folder) if entry.is_dir())
    return list(itertools.islice(filter(_holds_images, folders), limit))


def _holds_images(folder: Path) -> bool:
    return has_file(folder, is_image)


def _has_loose_images(folder: Path) -> bool:
    return has_file(folder, is_image, depth=0)


LABELLED_IMAGES = Formats(_recognise, _LAYOUTS, reads_tar=True, kinds=("images",))
