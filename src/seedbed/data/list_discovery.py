"""Works out the settings with which a list of images is read, from its header and its cells."""

import collections
import contextlib
import itertools
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from seedbed.data import delimited, findings, list_rows
from seedbed.data.delimited import column_key
from seedbed.data.findings import Finding
from seedbed.data.formats import Found
from seedbed.data.image_list import ImageList, splits_by_folder
from seedbed.data.images import is_image_name
from seedbed.data.labels import MISSING_WORDS, NoLabelsError
from seedbed.data.list_rows import FILE_COLUMNS, LABEL_COLUMNS, place_of
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.split_names import split_named
from seedbed.errors import DataError, InputError, some_of
from seedbed.plurals import counted

logger = logging.getLogger(__name__)

STANDARD_LIST = re.compile(r"(?i)metadata\.(csv|jsonl|parquet)|_classes\.csv")
"""The names that Hugging Face and Roboflow give the list inside a folder of images."""

_SPLIT_COLUMNS = ("set", "subset", "dataset", "partition", "usage", "phase", "splitname")
_BOX_COLUMNS = ({"xmin", "ymin", "xmax", "ymax"}, {"objects"})
_TEXTS_TO_TRY = 8
_NO_LIST = re.compile(r"(?i).*(submission|readme|licen[cs]e).*")


def is_list_name(path: Path) -> bool:
    """Returns whether a file's name allows it to be a list of images."""
    has_suffix = path.suffix.lower() in (*delimited.SUFFIXES, ".jsonl")
    return has_suffix or STANDARD_LIST.fullmatch(path.name) is not None


def lone_list_in(folder: Path, root: Path | None = None, text_too: bool = False) -> Path | None:
    """Returns the list that labels the images of a folder, or those of `root`, if there is one.

    Most .txt files are something else, so only `text_too` has the first few of them read.
    """
    files = [Path(x.path) for x in visible_entries(folder) if not is_image_name(x.name)]
    files = [file for file in files if is_list_name(file) and file.is_file()]
    texts = [file for file in files if file.suffix.lower() == ".txt"]
    files = [file for file in files if file.suffix.lower() != ".txt"]
    if text_too:
        files += texts[:_TEXTS_TO_TRY]
    lists = [x for x in files if not _NO_LIST.fullmatch(x.name) and lists_images(x, root)]
    if len(lists) > 1:
        names = some_of([file.name for file in lists])
        raise DataError(f"{folder}: holds several lists ({names}). Give one as --data.")
    return lists[0] if lists else None


def in_list(path: Path, root: Path | None = None) -> Found:
    """Returns the splits of a list. Raises NoLabelsError if it names images but no classes."""
    source = _with_columns(ImageList(path=str(path), root=str(root) if root else None))
    if (table := source.table()) is None:
        source.entries()  # It raises the error that names the expected columns.
        return {}
    columns, rows = table
    header = next(rows).cells if columns.has_header else []
    if any(names <= set(map(column_key, header)) for names in _BOX_COLUMNS):
        raise DataError(
            f"{path}: lists boxes, and not one class per image. Train a detector on it, such as "
            "quick_retinanet."
        )
    if columns.label is not None:
        cells = {row.cell(columns.label) for row in rows}
        if cells and cells <= {"", "-1", *MISSING_WORDS}:
            raise NoLabelsError(f"{path}: none of its rows has a label.")
        has_lists = bool(cells) and all(list_rows.is_list(x) for x in cells if x)
        missing = tuple(sorted(cells & MISSING_WORDS))
        source = source.replace(missing_labels=missing, multi_label=has_lists)
    entries = source.entries()
    if not entries:
        raise DataError(f"{path}: has no rows below its header. Copy it again, or remove it.")
    if not any(entry.label for entry in entries):
        raise NoLabelsError(f"{path}: none of its rows has a class.")
    if any(not isinstance(entry.label, str) and len(entry.label) > 1 for entry in entries):
        source = source.replace(multi_label=True)
    splits = dict.fromkeys(entry.split for entry in entries if entry.split)
    if splits and "test" not in splits and _has_test_rows(source):
        findings.leave_out([f"{path}, the test split"], "has no labels")
    return {split: source.replace(split=split) for split in splits} or {"": source}


def divided_by_folder(source: ImageList) -> Found:
    """Divides a list among the splits in whose folders its files lie."""
    entries = source.listed()[1]
    splits = splits_by_folder(entries)
    if None in splits and len(set(splits)) <= 2 and "test" not in splits:
        return {"": source}  # Among other folders, a lone train/ or valid/ is a class.
    if None in splits:
        stray = entries[splits.index(None)]
        raise DataError(
            f"{source.path}:{stray.line}: {stray.file} is in no split's folder, unlike other "
            "files of the list. Move it, or add a column called split."
        )
    return {str(split): source.replace(split=split) for split in dict.fromkeys(splits)}


def repeats_class_folders(source: ImageList) -> bool:
    """Returns whether a list's labels say no more than the folders at SPLIT/CLASS/IMAGE do."""
    pairs = set()
    for entry in source.listed()[1]:
        parts = Path(entry.file).parts
        if len(parts) < 3:
            return False
        pairs.add((parts[1], entry.label))
    return 1 < len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})


def alike_in_labels(found: Found) -> Found:
    """Lets every list have any number of classes per row if one does, so that no row is lost."""
    if not any(isinstance(x, ImageList) and x.multi_label for x in found.values()):
        return found
    return {
        split: source.replace(multi_label=True) if isinstance(source, ImageList) else source
        for split, source in found.items()
    }


def note_unlisted_images(folder: Path, lists: Sequence[ImageList]) -> None:
    """Names the images in a folder that none of its lists has."""
    images = list(filter(is_image_name, files_under(folder)))
    by_file = {source.path: source for source in lists}
    # Counting names is much faster than finding every row's file.
    if len(_names_in(by_file.values())) == len(images):
        return
    listed: set[str] = set()
    for source in dict.fromkeys(lists):
        try:
            root, entries = source.listed()
        except InputError:  # Opening the split reports it, unless an override mends it.
            return
        listed.update(os.path.normpath(os.path.join(root, entry.file)) for entry in entries)
    by_folder = collections.defaultdict(list)
    for file in images:
        if file not in listed:
            by_folder[os.path.dirname(file)].append(file)
    for parent, files in by_folder.items():
        names = some_of([os.path.basename(file) for file in files], 3)
        message = f"{parent}: no list labels {len(files):,} of its images: {names}."
        findings.add([Finding("left_out", message, files, len(files))])
    if unlisted := list(itertools.chain(*by_folder.values())):
        count, names = counted(len(unlisted), "image"), some_of(unlisted, 3)
        logger.warning("Left out: %s that no list labels: %s.", count, names)


def _names_in(lists: Iterable[ImageList]) -> set[str]:
    """Returns the distinct cells in the file columns of the lists."""
    names: set[str] = set()
    for columns, rows in filter(None, (source.table() for source in lists)):
        below = itertools.islice(rows, int(columns.has_header), None)
        names.update(row.cell(columns.file) for row in below)
    return names


def names_images(path: Path) -> bool:
    """Returns whether the first rows of a file name images that lie near it."""
    source = ImageList(path=str(path))
    with contextlib.suppress(InputError):
        if columns := _file_columns(path):
            return any(source.names_its_files(cells, depth=2) for cells in columns.values())
        return lists_images(path, None)
    return False


def is_another_table(path: Path) -> bool:
    """Returns whether a file is sound, but is no list of images with labels."""
    return bool(_sample(path, any_header=True)[0]) and not lists_images(path, None)


def lists_images(path: Path, root: Path | None) -> bool:
    """Tells a list of images from the other tables in a data set, such as one of class names."""
    if STANDARD_LIST.fullmatch(path.name) and not _lacks_files(path):
        return True
    source = ImageList(path=str(path), root=str(root) if root else None)
    try:
        source = _with_columns(source)
        if (table := source.table()) is None:
            return False
        columns, rows = table
        first = itertools.islice(rows, int(columns.has_header), 21)
        files = [row.cell(columns.file) for row in first]
    except NoLabelsError:
        return False
    return any(map(is_image_name, files)) or source.names_its_files(files)


def _lacks_files(path: Path) -> bool:
    """Returns whether a file is a sound table that has no column of files."""
    header, rows = _sample(path, any_header=True)
    return bool(rows) and not _file_columns(path) and not any(map(is_image_name, header))


def _with_columns(source: ImageList) -> ImageList:
    """States the columns that have unusual names, where their cells leave no doubt."""
    path = Path(source.path)
    header, rows = _sample(path)
    cells = {name: [row[n] for row in rows] for n, name in enumerate(header) if name}
    if place_of(header, "split", ()) is None:
        for name in cells:
            if column_key(name) in _SPLIT_COLUMNS and rows and all(map(split_named, cells[name])):
                source = source.replace(split_column=name)

    candidates = _file_columns(path)
    file = next(iter(candidates), None)
    if len(candidates) > 1 and not source.names_its_files(candidates[str(file)]):
        # A row's number is often called id, beside a column with the file's name.
        better = next((x for x in candidates if source.names_its_files(candidates[x])), None)
        if better:
            file, source = better, source.replace(file_column=better)
    if source.table():
        return source
    if file is None:
        if _is_bare_list(path):
            raise NoLabelsError(f"{path}: names images, but no labels. Write FILE,LABEL per line.")
        return source
    if not rows or place_of(header, None, LABEL_COLUMNS) is not None:
        return source
    others = [x for x in cells if x not in (*candidates, source.split_column, "split")]
    if len(others) == 1 and _could_be_classes(cells[others[0]]):
        logger.info("%s: the labels are taken from its column %s.", path, others[0])
        return source.replace(label_column=others[0])
    raise NoLabelsError(
        f"{path}: has no column of labels; it has {some_of(list(cells), 12)}. Call that column "
        f"label, or in place of --data write 'data.train={{type: image_list, path: {path}, "
        "label_column: ...}'."
    )


def _could_be_classes(cells: Sequence[str]) -> bool:
    """Returns whether a column repeats a few values, unlike captions and measurements."""
    values = {list_rows.whole_number(cell) for cell in cells}
    has_fractions = any(re.fullmatch(r"-?[0-9]*[.,][0-9]+", value) for value in values)
    return 1 < len(values) <= len(cells) / 2 and not has_fractions


def _file_columns(path: Path) -> dict[str, list[str]]:
    """Returns the first cells of each column that is named like one of files, the usual first."""
    header, rows = _sample(path)
    places = [n for n, name in enumerate(header) if column_key(name) in FILE_COLUMNS]
    places.sort(key=lambda n: FILE_COLUMNS.index(column_key(header[n])))
    return {header[n]: [row[n] for row in rows] for n in places}


def _sample(path: Path, any_header: bool = False) -> tuple[list[str], list[list[str]]]:
    """Returns the header that has a column of files, and the first rows, padded to its width."""

    def understand(number: int, cells: list[str]) -> list[str] | None:
        return cells if any_header or place_of(cells, None, FILE_COLUMNS) is not None else None

    if (table := list_rows.read_rows(path, understand)) is None:
        return [], []
    header, rows = table
    first = itertools.islice(rows, 1, delimited.SAMPLE_ROWS)
    return header, [row.cells + [""] * len(header) for row in first]


def _is_bare_list(path: Path) -> bool:
    """Returns whether each of a file's first lines is the name of an image, and no more."""
    first, rows = _sample(path, any_header=True)
    lines = [" ".join(filter(None, cells)) for cells in (first, *rows)]
    return bool(first) and all(map(is_image_name, lines))


def _has_test_rows(source: ImageList) -> bool:
    table = source.table()
    if table is None or (place := table[0].split) is None:
        return False
    return any(split_named(row.cell(place)) == "test" for row in table[1])
