"""Reads WebDataset shards: tar files in which an image and its label share a name."""

import collections
import functools
import itertools
import json
import os
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from seedbed.config import setting
from seedbed.config.text import decode
from seedbed.data.images import is_image_name
from seedbed.data.labels import NoLabelsError, label_of, read_class_names
from seedbed.data.list_rows import LABEL_COLUMNS, place_of, whole_number
from seedbed.data.packed.index import IndexBuilder
from seedbed.data.packed.shards import PackedImages, Shard
from seedbed.data.paths import PathOrUrl
from seedbed.data.records.cached import Columns
from seedbed.data.records.indexing import index_shards
from seedbed.data.records.shards import shards_matching
from seedbed.data.source import Label, Source, SourceConfig
from seedbed.errors import DataError, InputError, some_of
from seedbed.storage import Location, locate
from seedbed.storage.ranges import RangedFile

MAX_IMAGE_MIB = 1024
MAX_LABEL_MIB = 16

_MEMBERS_TO_SNIFF = 200
_COMPRESSIONS = {
    b"\x1f\x8b": "gunzip",
    b"BZh": "bunzip2",
    b"\xfd7zXZ": "unxz",
    b"(\xb5/\xfd": "unzstd",
}


class WebDataset(SourceConfig):
    """Uncompressed tar files in which each image, such as 001.jpg, has a label in 001.cls."""

    files: tuple[PathOrUrl, ...] = setting(
        "The files or glob patterns, such as /data/train-*.tar.", min_length=1
    )
    image_suffix: str | None = setting(
        "What follows the sample's name in an image's name, such as jpg or left.png. If unset, "
        "any image's suffix does.",
        default=None,
    )
    label_suffix: str = setting(
        "The same for the file that holds the label: cls, txt or json.", default="cls"
    )
    label_key: str | None = setting(
        "The label's key, if that file holds a JSON object.", default=None
    )
    multi_label: bool = setting(
        "Whether labels are lists of classes. `--data` sets it if the first ones are.",
        default=False,
    )
    names: PathOrUrl | None = setting(
        "A file that names the numbered classes, one per line: counting from 0, or as "
        "`NUMBER NAME`.",
        default=None,
    )

    def open(self) -> Source:
        paths = shards_matching(self.files, "tar files")
        purpose = ("tar", *map(str, (self.image_suffix, self.label_suffix, self.label_key)))
        indexes = index_shards(paths, purpose, functools.partial(_scan, self))
        shards = [Shard(path, index) for path, index in zip(paths, indexes, strict=True)]
        return PackedImages(shards, read_class_names(locate(self.names)) if self.names else {})

    def is_multi_label(self) -> bool:
        return self.multi_label

    @classmethod
    def fitting(cls, patterns: Sequence[str], first: Location) -> Self:
        """Returns a config that reads the labels where the first samples of a shard have them."""
        file = RangedFile(first)
        by_suffix = collections.defaultdict(list)
        for member in itertools.islice(_members(file), _MEMBERS_TO_SNIFF):
            by_suffix[os.path.splitext(member.name)[1][1:].lower()].append(member)
        if not by_suffix:
            raise DataError(f"{first}: holds no files. Copy it again, or remove it.")
        config = cls(files=tuple(patterns))
        if "cls" in by_suffix:
            return config
        keys: list[str] = []
        for member in by_suffix.get("json", [])[:1]:
            value = _json(file, member)
            tree = value if isinstance(value, dict) else {}
            keys = list(tree)
            if (place := place_of(keys, None, LABEL_COLUMNS)) is not None:
                are_lists = isinstance(tree[keys[place]], list)
                key = keys[place]
                return config.replace(label_suffix="json", label_key=key, multi_label=are_lists)
        texts = [_text(file, member).strip() for member in by_suffix.get("txt", [])]
        are_captions = 2 * len(set(texts)) > len(texts) and any(len(x.split()) > 2 for x in texts)
        if texts and not are_captions:
            return config.replace(label_suffix="txt")
        found = some_of([f".{suffix} files" for suffix in by_suffix])
        if keys:
            found += f", with the JSON keys {some_of(keys, 12)}"
        raise NoLabelsError(
            f"{first}: has no class labels in .cls, .json or .txt files; it has {found}. If they "
            "hold labels, in place of --data write 'data.train={type: webdataset, files: [...], "
            "label_suffix: ..., label_key: ...}'."
        )


def has_samples(path: Location) -> bool:
    """Returns whether a tar file has images beside files of the same name, unlike an archive."""
    names = [x.name for x in itertools.islice(_members(RangedFile(path)), _MEMBERS_TO_SNIFF)]
    images = {os.path.splitext(name)[0] for name in names if is_image_name(name)}
    labels = {
        os.path.splitext(x)[0] for x in names if x.lower().endswith((".cls", ".json", ".txt"))
    }
    return bool(images & labels)


def _scan(config: WebDataset, path: Location) -> Columns:
    file = RangedFile(path)
    index = IndexBuilder(path.name)
    # Usually a sample's files are neighbours, so these hold one entry at most.
    unlabelled: dict[str, int] = {}
    early_labels: dict[str, Label | None] = {}
    for member in _members(file):
        if (sample := _sample_of(member.name, config.label_suffix)) is not None:
            label = _label(file, member, config.label_key)
            if sample in unlabelled:
                index.set_label(unlabelled.pop(sample), label)
            else:
                early_labels[sample] = label
            continue
        sample = os.path.splitext(member.name)[0] if is_image_name(member.name) else None
        if config.image_suffix:
            sample = _sample_of(member.name, config.image_suffix)
        if sample is None:
            continue
        row = index.add(member.offset_data, _content(file, member, MAX_IMAGE_MIB), member.name)
        if sample in early_labels:
            index.set_label(row, early_labels.pop(sample))
        elif unlabelled.setdefault(sample, row) != row:
            raise DataError(
                f"{path}: the sample {sample} has several images. Set the source's image_suffix."
            )
    for sample, label in early_labels.items():  # Each counts as an unreadable image.
        index.set_label(index.add(0, b"", sample), label)
    return index.columns()


def _sample_of(name: str, suffix: str) -> str | None:
    ending = "." + suffix.lower().lstrip(".")
    return name[: -len(ending)] if name.lower().endswith(ending) else None


def _members(file: RangedFile) -> Iterator[tarfile.TarInfo]:
    """Yields the visible files of a shard. Raises DataError unless the shard is whole."""
    try:
        start = file.read(0, 8)
        if tool := next((x for magic, x in _COMPRESSIONS.items() if start.startswith(magic)), None):
            raise DataError(
                f"{file.path}: is a compressed tar file, which cannot be read in random order. "
                f"Decompress it to a plain .tar with {tool}."
            )
        with file.stream() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
                is_hidden = os.path.basename(member.name).startswith(".")
                if not (member.isdir() or is_hidden):
                    yield member
            end = archive.offset
        # The library takes a cut or damaged header for the end of the archive.
        if file.read(end, 2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no valid header at byte {end:,}")
    except (tarfile.TarError, OSError, ValueError, OverflowError, RecursionError) as error:
        raise DataError(f"{file.path}: is not a whole tar file ({error}). Copy it again.") from None


def _content(file: RangedFile, member: tarfile.TarInfo, max_mib: int) -> bytes:
    if not member.isreg() or member.issparse():
        raise DataError(
            f"{file.path}: {member.name} is a link or a sparse file. Write the shard again with "
            "tar --dereference --hard-dereference."
        )
    if not 0 <= member.size <= max_mib * 2**20:
        raise DataError(f"{file.path}: {member.name} is larger than the limit of {max_mib} MiB.")
    content = file.read(member.offset_data, member.size)
    if len(content) < member.size:
        raise DataError(f"{file.path}: is cut short, inside {member.name}. Copy it again.")
    return content


def _text(file: RangedFile, member: tarfile.TarInfo) -> str:
    content = _content(file, member, MAX_LABEL_MIB)
    if content.isascii() and b"\0" not in content:  # Millions of labels must not be slow to read.
        return content.decode()
    try:
        return decode(content, Path(member.name)).text
    except InputError as error:
        raise DataError(f"{file.path}: {error}") from None


def _json(file: RangedFile, member: tarfile.TarInfo) -> object:
    try:
        return json.loads(_text(file, member))
    except (ValueError, RecursionError):
        raise DataError(f"{file.path}: {member.name} is not JSON. Write it again.") from None


def _label(file: RangedFile, member: tarfile.TarInfo, key: str | None) -> Label | None:
    value: object
    if key is None and not member.name.lower().endswith(".json"):
        value = whole_number(_text(file, member).strip())
    else:
        value = _json(file, member)
        if key is not None:
            value = value.get(key) if isinstance(value, dict) else None
    try:
        return label_of(value)
    except ValueError as error:
        hint = "Set the source's label_suffix and label_key."
        raise DataError(f"{file.path}: in {member.name}, {error}. {hint}") from None
