"""Boxes in `tf.Example` records: Model Garden's, the Object Detection API's, and TFDS's."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from seedbed.config import setting
from seedbed.data.catalogue import Category
from seedbed.data.digests import digest_of
from seedbed.data.images import read_image
from seedbed.data.objects import masks
from seedbed.data.objects.annotations import (
    LARGEST_FRACTION,
    BadBoxes,
    Objects,
    ObjectSource,
    refuse_another_size,
)
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.cached import Columns
from seedbed.data.records.example import Features, parse_example
from seedbed.data.records.files import (
    Concatenation,
    RecordFile,
    index_records,
    open_record_files,
    require_key,
    unreadable_digest,
)
from seedbed.data.records.tfds import Tfds
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.errors import DataError, UnreadableRecordError


class _Keys(NamedTuple):
    image: str
    corners: tuple[str, ...]
    """One key with whole boxes, or one for each corner."""
    label: str
    name: str
    is_crowd: str
    area: str
    mask: str


_FILE_NAME_KEY = "image/filename"
_GARDEN = _Keys(
    "image/encoded",
    tuple(f"image/object/bbox/{corner}" for corner in ("ymin", "xmin", "ymax", "xmax")),
    *(f"image/object/{key}" for key in ("class/label", "class/text", "is_crowd", "area", "mask")),
)


class ObjectRecords(SourceConfig):
    """Boxes and masks in TFRecord files, under the keys `image/encoded` and `image/object/*`."""

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "finetune_detector"

    files: tuple[PathOrUrl, ...] = setting(
        "Files or patterns, such as /data/train-*. They may be in gzip.", min_length=1
    )

    def open(self) -> Source:
        records = Concatenation(open_record_files(self.files))
        return _Records(records, np.arange(len(records)), _GARDEN, None)


class TfdsObjects(Tfds):
    """A TFDS detection set, such as coco/2017."""

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "finetune_detector"

    label_key: str = setting(
        "The feature that holds the classes. Its group also has bbox, is_crowd and area.",
        default="objects/label",
    )

    def open(self) -> Source:
        prepared, files, rows = self.records()
        group = self.label_key.rpartition("/")[0]
        flags = (f"{group}/is_crowd", f"{group}/area")
        keys = _Keys(self.image_key, (f"{group}/bbox",), self.label_key, "", *flags, "")
        return _Records(Concatenation(files), rows, keys, prepared.classes(self.label_key, 0))


class _Records(ObjectSource):
    def __init__(
        self, records: Concatenation, rows: np.ndarray, keys: _Keys, names: Sequence[str] | None
    ) -> None:
        """`names` maps each label to its class name, where labels are indices into a list."""
        self._records = records
        self._rows = rows
        self._keys = keys
        category = functools.cache(functools.partial(_category, names))
        purpose = ("objects and digests", str(keys))
        indexes = index_records(records.files, purpose, functools.partial(_scan, keys=keys))
        indexed = [each for index in indexes for each in _objects_in(index, category)]
        self._stored = [indexed[row] for row in rows]
        bad = BadBoxes()
        for index, each in enumerate(self._stored):
            places = [f"{self.key(index)}, object {n + 1}" for n in range(len(each.boxes))]
            bad.add_fractions(each.boxes, places)
        files = records.files
        if not files or not any(len(each.boxes) for each in indexed):
            raise DataError(
                f"{files[0].path if files else 'The split'}: no record has boxes under "
                f"{keys.corners[0]}. Use records that were written for detection."
            )
        largest = np.concatenate([each.boxes for each in indexed]).max(1)
        if np.median(largest) > LARGEST_FRACTION:
            raise DataError(
                f"{files[0].path}: the boxes under {keys.corners[0]} seem to be in pixels. Write "
                "them as fractions of the image's size."
            )
        bad.report(files[0].path.parent)
        self._digests = np.concatenate([index["digests"] for index in indexes])[rows]
        self._file_names = np.concatenate([index["file_names"] for index in indexes])[rows]
        listed = [Category(None, name) for name in names] if names else None
        super().__init__([each.within((1, 1)) for each in self._stored], listed)

    def read(self, index: int) -> Record:
        features = parse_example(self._records.read(int(self._rows[index])))
        stored = self._stored[index]
        if len(_columns(features, self._keys)["boxes"]) != len(stored.boxes):
            raise UnreadableRecordError("was unreadable when its file was indexed")
        image = read_image(features[self._keys.image][0])
        size = height, width = image.shape[:2]
        # Fractions fit any size, so only a rotated image is wrong.
        if (features.get("image/height"), features.get("image/width")) == ([width], [height]):
            refuse_another_size(image, (width, height))
        drawn = [masks.from_png(png, size) for png in features.get(self._keys.mask, [])]
        objects = stored._replace(
            boxes=stored.boxes * np.tile(size, 2), masks=drawn or stored.masks
        )
        return {"image": image, "objects": objects.within(size)}

    def key(self, index: int) -> str:
        return self._records.key(int(self._rows[index]))

    def place(self, index: int) -> str:
        return self._records.place(int(self._rows[index]))

    def digests(self) -> np.ndarray:
        return self._digests

    def image_name(self, index: int) -> str:
        return self._file_names[index].decode(errors="replace") or self.key(index)


def _category(names: Sequence[str] | None, label: int, name: str) -> Category:
    if names and 0 <= label < len(names):
        return Category(None, names[label])
    return Category(label if label >= 0 else None, name or None)


def _objects_in(found: Columns, category: Callable[[int, str], Category]) -> list[Objects]:
    """Returns each record's objects, with boxes as fractions and hashes in place of masks."""
    categories = list(map(category, found["labels"].tolist(), found["names"].tolist()))
    present = [digest or None for digest in found["mask_digests"].tolist()]
    columns = (found["boxes"], categories, found["is_crowd"], found["areas"], present)
    spans = itertools.pairwise([0, *np.cumsum(found["counts"]).tolist()])
    return [Objects(*(column[a:b] for column in columns)) for a, b in spans]  # type: ignore[arg-type]


def _scan(file: RecordFile, keys: _Keys) -> Columns:
    """Reads every record once, to build the index of its objects."""
    require_key(file, keys.image, "image_key")
    empty = _columns({keys.image: [b""]}, keys)
    rows = []
    digests = np.zeros(len(file), np.uint64)
    file_names = [b""] * len(file)
    with file.reading() as read:
        for index in range(len(file)):
            try:
                features = parse_example(read(index))
                rows.append(_columns(features, keys))
            except UnreadableRecordError:
                rows.append(empty)
                digests[index] = unreadable_digest(file, index)
            else:
                digests[index] = digest_of(features[keys.image][0])
                file_names[index] = _file_name(features)
    columns = {name: np.concatenate([row[name] for row in (empty, *rows)]) for name in empty}
    counts = np.array([len(row["boxes"]) for row in rows], np.int64)
    return columns | {"counts": counts, "digests": digests, "file_names": np.array(file_names, "S")}


def _file_name(features: Features) -> bytes:
    names = (name for name in features.get(_FILE_NAME_KEY, []) if isinstance(name, bytes))
    return next(names, b"")[-255:]


def _columns(features: Features, keys: _Keys) -> Columns:
    def values(key: str, kind: type, count: int, default: Any) -> list[Any]:
        stored = features.get(key, [])
        takes_default = not stored and default is not None
        if len(stored) != count and not takes_default:
            raise UnreadableRecordError(f"has {len(stored)} values under {key}, not {count}")
        if not all(isinstance(value, kind) for value in stored):
            raise UnreadableRecordError(f"holds another kind of value under {key}")
        return stored or [default] * count

    values(keys.image, bytes, 1, None)
    width = 4 // len(keys.corners)
    count = len(features.get(keys.corners[0], [])) // width
    corners = [np.reshape(values(x, float, count * width, None), (-1, width)) for x in keys.corners]
    names = [name.decode(errors="replace")[:200] for name in values(keys.name, bytes, count, b"")]
    pngs = values(keys.mask, bytes, count, b"")
    return {
        "boxes": np.concatenate(corners, 1),
        "labels": np.array(values(keys.label, int, count, -1 if all(names) else None), np.int64),
        "names": np.array(names, str),
        "is_crowd": np.array(values(keys.is_crowd, int, count, 0), bool),
        "areas": np.array(values(keys.area, int | float, count, np.nan), np.float64),  # type: ignore[arg-type]
        "mask_digests": np.array([digest_of(png) if png else 0 for png in pngs], np.uint64),
    }
