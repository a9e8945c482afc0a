"""Reads images that are embedded in Parquet files, as Hugging Face publishes them."""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from seedbed.config import setting
from seedbed.data.digests import digest_of
from seedbed.data.groups import numbered
from seedbed.data.labels import NoLabelsError, label_of
from seedbed.data.list_rows import LABEL_COLUMNS, place_of
from seedbed.data.packed.arrow import opened_parquet
from seedbed.data.packed.index import IndexBuilder
from seedbed.data.packed.shards import CompressedShard, PackedImages
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.cached import Columns
from seedbed.data.records.indexing import index_shards
from seedbed.data.records.shards import shards_matching
from seedbed.data.source import Source, SourceConfig
from seedbed.data.split_names import SplitName, split_named
from seedbed.errors import DataError, did_you_mean, some_of
from seedbed.storage import Location
from seedbed.storage.ranges import RangedFile

MAX_ROW_GROUP_GIB = 4

_ROWS_PER_READ = 32
_MAX_GAP_BYTES = 2**16
"""How much may lie between two images of an uncompressed column, such as a page's header."""
_IMAGE_COLUMN = re.compile(r"(?i)image|img|jpe?g|png|webp|photo|picture")


class ParquetImages(SourceConfig):
    """Parquet files with a column of encoded images and a column of labels."""

    files: tuple[PathOrUrl, ...] = setting(
        "The files or glob patterns, such as /data/train-*.parquet.", min_length=1
    )
    image_column: str = setting(
        "The column that holds each image's bytes, alone or in a field called bytes.",
        default="image",
    )
    label_column: str = setting(
        "The column of labels: numbers, names or lists of either.", default="label"
    )
    split: SplitName | None = setting(
        "Keep only the rows that have this in a column called split.", default=None
    )

    def open(self) -> Source:
        paths = shards_matching(self.files, "Parquet files")
        columns = (self.image_column, self.label_column)
        indexes = index_shards(paths, ("parquet", *columns), functools.partial(_scan, *columns))
        names = [json.loads(bytes(index["classes"])) for index in indexes]
        for path, own in zip(paths, names, strict=True):
            if own != names[0]:
                raise DataError(
                    f"{path}: names other classes than {paths[0].name} does, so their labels "
                    "mean different things. Use the shards of one version of the data."
                )
        shards = [_Shard(x, index, columns[0]) for x, index in zip(paths, indexes, strict=True)]
        rows = None
        if self.split:
            rows = np.flatnonzero([split == self.split for x in paths for split in _splits_of(x)])
            if not len(rows):
                raise DataError(f"{paths[0]}: has no rows with {self.split} in a split column.")
        return _Images(shards, {str(number): name for number, name in enumerate(names[0])}, rows)

    def by_split(self) -> dict[str, Self]:
        """Returns one source per value of the split column, or one unnamed source without it."""
        paths = shards_matching(self.files, "Parquet files")
        splits = dict.fromkeys(split for path in paths for split in _splits_of(path))
        if None in splits and len(splits) > 1:
            raise DataError(
                f"{paths[0]}: in its split column, or in that of another shard, some rows do not "
                "say train, validation or test. Correct them."
            )
        return {split: self.replace(split=split) for split in splits if split} or {"": self}

    def is_multi_label(self) -> bool:
        with opened_parquet(shards_matching(self.files, "Parquet files")[0]) as file:
            schema = file.schema_arrow
        is_there = self.label_column in schema.names
        return is_there and "list<" in str(schema.field(self.label_column).type)

    @classmethod
    def fitting(cls, patterns: Sequence[str], first: Location) -> Self:
        """Returns a config with the columns that the first file has."""
        with opened_parquet(first) as file:
            schema = file.schema_arrow
        images = _image_columns(schema)
        features = _features(schema)
        labels = [name for name in schema.names if _class_names(features.get(name))]
        if (place := place_of(schema.names, None, LABEL_COLUMNS)) is not None:
            labels = [schema.names[place]]
        if "image" in images:
            images = ["image"]
        if len(images) == len(labels) == 1:
            return cls(files=tuple(patterns), image_column=images[0], label_column=labels[0])
        if images and "objects" in schema.names:
            raise DataError(
                f"{first}: is Hugging Face's Parquet form of a detection data set, which Seedbed "
                "does not read. Save its images as files, with their objects in metadata.jsonl."
            )
        error = NoLabelsError if images and not labels else DataError
        raise error(
            f"{first}: has no single column of images with one of class labels; it has "
            f"{some_of(schema.names, 12)}. In place of --data, write 'data.train={{type: "
            "parquet_images, files: [...], image_column: ..., label_column: ...}'."
        )


def has_images(path: Location) -> bool:
    """Returns whether a Parquet file has a column of embedded images."""
    with opened_parquet(path) as file:
        return bool(_image_columns(file.schema_arrow))


class _Shard(CompressedShard):
    def __init__(self, path: Location, index: Columns, column: str) -> None:
        super().__init__(path, index)
        self._column = column

    def _part_with(self, row: int) -> Iterator[tuple[int, bytes]]:
        starts = self.index["group_starts"]
        group = int(np.searchsorted(starts, row, "right")) - 1
        with opened_parquet(self.path) as file:
            for each, (cell,) in enumerate(_cells(file, group, [self._column]), int(starts[group])):
                yield each, _content_and_name(cell)[0]


class _Images(PackedImages):
    def groups(self, by: str | None) -> np.ndarray | None:
        if by is None:
            return None
        values = []
        for shard in self._shards:
            with opened_parquet(shard.path) as file:
                names = file.schema_arrow.names
                if (place := place_of(names, by, ())) is None:
                    return super().groups(by)
                values += file.read([names[place]]).column(0).to_pylist()
        cells = [values[row] for row in self._rows.tolist()]
        if None in cells:
            image = self.place(cells.index(None))
            raise DataError(f"{image}: has no {by}, which data.group_by names. Fill it in.")
        return numbered(map(str, cells))


def _splits_of(path: Location) -> list[str | None]:
    """Returns the split that each row's cell in a column called split names, if any."""
    with opened_parquet(path) as file:
        names = file.schema_arrow.names
        if (place := place_of(names, "split", ())) is None:
            return [None] * file.metadata.num_rows
        cells = file.read([names[place]]).column(0).to_pylist()
    return [split_named(str(cell)) for cell in cells]


def _scan(image_column: str, label_column: str, path: Location) -> Columns:
    index = IndexBuilder(path.name)
    starts, in_place = [], []
    with opened_parquet(path) as file:
        schema = file.schema_arrow
        _check_columns(path, schema, image_column, label_column)
        finder = _Finder(path)
        offset = 0
        for group in range(file.num_row_groups):
            metadata = file.metadata.row_group(group)
            if metadata.total_byte_size > MAX_ROW_GROUP_GIB * 2**30:
                raise DataError(
                    f"{path}: has a row group larger than the limit of {MAX_ROW_GROUP_GIB} GiB. "
                    "Write it again with row_group_size=100."
                )
            starts.append(len(index))
            finder.enter(metadata, image_column)
            for cell, value in _cells(file, group, [image_column, label_column]):
                content, name = _content_and_name(cell)
                row = index.add(offset, content, name)
                offset += len(content)
                if finder.finds_all:
                    in_place.append(finder.offset_of(content))
                try:
                    index.set_label(row, label_of(value))
                except ValueError as error:
                    raise DataError(f"{path}, image {row}: {error}. Fix its column.") from None
    if len(index) and not offset:
        raise DataError(
            f"{path}: its column {image_column} holds no image's bytes. If it holds paths, give a "
            "list of those paths and their labels."
        )
    names = json.dumps(_class_names(_features(schema).get(label_column))).encode()
    columns = index.columns() | {
        "is_compressed": np.array(not finder.finds_all),
        "group_starts": np.array(starts, np.int64),
        "classes": np.frombuffer(names, np.uint8),
    }
    if finder.finds_all:
        columns["offsets"] = np.array(in_place, np.int64)
    return columns


class _Finder:
    """Finds where the images of an uncompressed column lie, so that they need no copy.

    Arrow does not tell, but each image follows the one before it after a few bytes of framing.
    """

    def __init__(self, path: Location) -> None:
        self._file = RangedFile(path)
        self._position = 0
        self._offsets: dict[int, int] = {}
        self.finds_all = True

    def enter(self, row_group: Any, column: str) -> None:
        """Moves to the start of the images of a row group."""
        chunks = (row_group.column(n) for n in range(row_group.num_columns))
        chunk = next((x for x in chunks if x.path_in_schema in (column, f"{column}.bytes")), None)
        if chunk is None or chunk.compression != "UNCOMPRESSED":
            self.finds_all = False
        else:
            self._position = chunk.dictionary_page_offset or chunk.data_page_offset
            self._offsets = {}

    def offset_of(self, content: bytes) -> int:
        """Returns the offset of the next image, or sets `finds_all` to False."""
        key = digest_of(content)
        for gap in (4, _MAX_GAP_BYTES):
            if key in self._offsets:  # A dictionary page holds a repeated image only once.
                break
            found = self._file.read(self._position, gap + len(content)).find(content)
            if found >= 0:
                self._offsets[key] = self._position + found
                self._position += found + len(content)
        self.finds_all = key in self._offsets
        return self._offsets.get(key, 0)


def _cells(file: Any, group: int, columns: list[str]) -> Iterator[tuple[Any, ...]]:
    batches = file.iter_batches(_ROWS_PER_READ, [group], columns, use_threads=False)
    for batch in batches:
        yield from zip(*(batch.column(name).to_pylist() for name in columns), strict=True)


def _content_and_name(cell: Any) -> tuple[bytes, str]:
    if isinstance(cell, dict):
        return cell["bytes"] or b"", str(cell.get("path") or "")
    return cell or b"", ""


def _check_columns(path: Location, schema: Any, image_column: str, label_column: str) -> None:
    for key, name in (("image_column", image_column), ("label_column", label_column)):
        if schema.names.count(name) != 1:
            hint = did_you_mean(name, schema.names)
            raise DataError(f"{path}: has no column {name}. Set the source's {key}. {hint}")
    if not _holds_bytes(schema.field(image_column).type):
        raise DataError(f"{path}: its column {image_column} holds no bytes. Set image_column.")


def _holds_bytes(arrow_type: Any) -> bool:
    if str(arrow_type).startswith("struct<"):
        return any(x.name == "bytes" and _holds_bytes(x.type) for x in arrow_type)
    return str(arrow_type) in ("binary", "large_binary", "binary_view")


def _image_columns(schema: Any) -> list[str]:
    """Returns the columns that Hugging Face's metadata, or else their names, mark as images."""
    features = _features(schema)
    names = []
    for field in schema:
        feature = features.get(field.name)
        is_marked = isinstance(feature, dict) and feature.get("_type") == "Image"
        if _holds_bytes(field.type) and (is_marked or _IMAGE_COLUMN.search(field.name)):
            names.append(field.name)
    return names


def _features(schema: Any) -> Mapping[str, Any]:
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _class_names(feature: Any) -> list[str]:
    """Returns the names of a ClassLabel feature, or of a list of them."""
    if isinstance(feature, list) and feature:
        feature = feature[0]
    if isinstance(feature, dict):
        feature = feature.get("feature", feature)
    names = feature.get("names") if isinstance(feature, dict) else None
    return [str(name) for name in names] if isinstance(names, list) else []
