"""Pairs the arrays of images in some .npy and .npz files with the arrays of their labels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.data import findings
from seedbed.data.formats import Found
from seedbed.data.labels import NoLabelsError, names_file_in
from seedbed.data.packed.arrays import NumpyImages, is_image_shape
from seedbed.data.packed.npy import keys_in, opened_array
from seedbed.data.split_names import SPELLINGS, spaced, split_of_folder
from seedbed.errors import DataError, some_of

_IMAGE_WORDS = frozenset({"x", "image", "images", "img", "imgs", "data"})
_LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets"})
_MAX_ARRAYS = 1000


class _Array(NamedTuple):
    path: Path
    key: str | None
    shape: tuple[int, ...]
    words: frozenset[str]
    """The words of its folder, file and key, with each split in its standard spelling."""
    is_labels: bool

    def __str__(self) -> str:
        return f"{self.path}, array {self.key}" if self.key else str(self.path)

    @property
    def split(self) -> str:
        splits = self.words & set(SPELLINGS.values())
        return min(splits) if len(splits) == 1 else ""

    @property
    def subject(self) -> frozenset[str]:
        """The words that its name shares with that of its counterpart."""
        return self.words - _IMAGE_WORDS - _LABEL_WORDS


def in_arrays(path: Path, files: Sequence[Path], refuses_damage: bool) -> Found:
    """Returns the splits in the array files at a path, or an empty dict if none holds images."""
    top = path if path.is_dir() else path.parent
    arrays, damaged = _arrays_in(files, top)
    images = [x for x in arrays if len(x.shape) > 2 and not x.is_labels]
    labels = [x for x in arrays if x.is_labels]
    has_images = any(is_image_shape(x.shape) for x in images) or (images and labels)
    if damaged and (has_images or refuses_damage):
        raise damaged[0]
    if not has_images:
        return {}
    if not path.is_dir() and not labels:  # As in CIFAR-10-C, where labels.npy lies beside it.
        beside = sorted(x for x in top.glob("*.np[yz]") if _words(x.stem) & _LABEL_WORDS)
        labels = [x for x in _arrays_in(beside, top)[0] if x.is_labels]

    names = names_file_in(top)
    found: Found = {}
    used: list[_Array] = []
    for each in images:
        partner = _labels_of(each, labels)
        if partner is None and each.split == "test" and len(images) > 1:
            findings.leave_out([str(each)], "has no labels")
            continue
        if partner is None:
            raise NoLabelsError(
                f"{each}: holds images, but no array of labels has a matching name. Call them "
                "x_train and y_train, or images and labels."
            )
        name = each.split if len(images) > 1 or path.is_dir() else ""
        if not name and len(images) > 1:
            name = each.key or each.path.stem
        if name in found:
            raise DataError(f"{each}: another array is the {name} split too. Give one as --data.")
        used += [each, partner]
        found[name] = NumpyImages(
            images=str(each.path),
            images_key=each.key,
            labels=None if partner.path == each.path else str(partner.path),
            labels_key=partner.key,
            names=names,
        )
    unused = [str(x) for x in arrays if x not in used and x not in images]
    findings.leave_out(unused, "is neither images nor their labels")
    return found


def _arrays_in(files: Sequence[Path], top: Path) -> tuple[list[_Array], list[DataError]]:
    """Reads the headers of the arrays. Also returns the errors of the files that are damaged."""
    arrays, damaged = [], []
    for file in files[:_MAX_ARRAYS]:
        folders = [split_of_folder(name) or name for name in file.relative_to(top).parts[:-1]]
        try:
            keys = keys_in(file)[:_MAX_ARRAYS]
            for key in keys:
                with opened_array(file, key) as stored:
                    shape = stored.shape
                # NumPy calls the arrays arr_0 and arr_1 if they were saved without names.
                own = {"arr_0": "", "arr_1": "labels"}.get(key or "", key or "")
                role = _words(own) if len(keys) > 1 else _words(f"{file.stem} {own}")
                words = _words(" ".join([*folders, file.stem, own]))
                is_labels = bool(role & _LABEL_WORDS) and not role & {"names", "name"}
                arrays.append(_Array(file, key, shape, words, is_labels))
        except DataError as error:
            damaged.append(error)
    return arrays, damaged


def _labels_of(images: _Array, labels: Sequence[_Array]) -> _Array | None:
    """Returns the labels whose name says the most about these images, and nothing else."""
    fitting = [x for x in labels if x.subject <= images.subject]
    if not fitting:  # As in fine_labels beside images.
        fitting = [x for x in labels if x.split == images.split and x.subject >= images.subject]
    most = max((len(x.subject & images.subject) for x in fitting), default=0)
    best = [x for x in fitting if len(x.subject & images.subject) == most]
    if len(best) > 1:
        raise DataError(
            f"{images}: its labels could be any of {some_of([str(x) for x in best], 3, '; ')}. "
            "In place of --data, write 'data.train={type: numpy_images, images: ..., labels: ...}'."
        )
    return best[0] if best else None


def _words(name: str) -> frozenset[str]:
    text = re.sub(r"(?i)\b([xy])(?=train|test|val)", r"\1 ", spaced(name))
    return frozenset(SPELLINGS.get(x, x) for x in re.findall("[a-z]+|[0-9]+", text.lower()))
