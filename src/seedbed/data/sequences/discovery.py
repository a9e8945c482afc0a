"""Finds the format and the splits of `--data`, for a sequence model."""

import contextlib
import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from seedbed.data import findings
from seedbed.data.formats import Formats, Found
from seedbed.data.image_folder import ImageFolder
from seedbed.data.images import is_image
from seedbed.data.list_discovery import in_list
from seedbed.data.listing import files_matching, files_under, has_file, visible_entries
from seedbed.data.records.files import as_patterns, first_example
from seedbed.data.records.image_records import IMAGE_KEYS, LABEL_KEYS, ImageRecords
from seedbed.data.records.shards import SHARD_NUMBERS
from seedbed.data.records.tfds import Tfds
from seedbed.data.records.tfrecord import TfRecordFile, is_tfrecord
from seedbed.data.sequences.arrays import TokenArrays
from seedbed.data.sequences.corpus_files import JsonFile, ParquetFile, is_json_rows, is_parquet
from seedbed.data.sequences.corpus_formats import JsonLines, ParquetText, TfdsText
from seedbed.data.sequences.fields import ID_FIELDS, candidate_fields, is_corpus
from seedbed.data.sequences.images import Images
from seedbed.data.sequences.records import TokenRecords
from seedbed.data.sequences.text import TextFiles, is_plain_text, is_text
from seedbed.data.sequences.token_files import TokenFiles
from seedbed.data.source import SourceConfig
from seedbed.data.split_names import last_split_in, split_named
from seedbed.errors import DataError, InputError, some_of
from seedbed.storage import Location

_LAYOUTS = (
    "Expected images, text files, JSON Lines, Parquet, or token ids in .npy, .bin or TFRecord "
    "files, either alone or in files or folders whose names say train, validation or test; or a "
    "TFDS folder."
)
_SOURCES: dict[str, type[TokenArrays | JsonLines | ParquetText]] = {
    "array": TokenArrays,
    "json": JsonLines,
    "parquet": ParquetText,
}
_MadeOfFiles = JsonLines | ParquetText | TextFiles | TokenArrays | TokenFiles | TokenRecords
_ABOUT_THE_DATA = r"(?i)(readme|licen[cs]e).*|.*\.json"
_FILES_TO_SNIFF = 20
_MAX_NAMES = 100


def recognise(path: Path) -> Found:
    """Returns the splits of the text, token ids or images at the path."""
    if prepared := in_tfds(path):
        return prepared
    if path.is_file():
        if path.suffix.lower() in (".csv", ".tsv"):
            return in_list(path)
        return _lone(_source([path]))
    path = _wrapped_splits(path) or path
    entries = [Path(entry.path) for entry in visible_entries(path)]
    by_split: dict[str | None, list[Path]] = {}
    for entry in entries:
        by_split.setdefault(_split_of(entry), []).append(entry)
    # A folder that holds only runs appears once training starts, and must change nothing.
    others = [x for x in by_split.pop(None, []) if not x.is_dir() or any(files_under(x))]
    named = sum(map(len, by_split.values()))
    # Among many classes or documents, one may well be called train.
    has_clear_splits = len(by_split) > 1 and any(split_named(x.stem) == "train" for x in entries)
    if not by_split or not (has_clear_splits or len(others) <= 2 * named):
        return _in_subfolders(_source([path]), path)
    if _are_classes(by_split, others):
        return _lone(_source([path]))
    findings.leave_out(list(map(str, others)), "is not named like a split")
    found = {}
    for split, members in by_split.items():
        source = _source(members)
        if source is None:
            raise DataError(f"{members[0]}: holds no data that Seedbed knows. {_LAYOUTS}")
        found[str(split)] = source
    return found


def in_tfds(path: Location) -> Found:
    """Returns the splits of a prepared TFDS data set, which holds text unless it has images."""
    images = Tfds.recognise(path, needs_labels=False)
    texts = {
        split: TfdsText(name=source.name, split=source.split, data_dir=source.data_dir)
        for split, source in images.items()
    }
    with contextlib.suppress(DataError):  # Opening the split reports it.
        sample = next(iter(texts.values())).open().sample if texts else []
        if candidate_fields(sample) and not any("image" in row for row in sample):
            return dict(texts)
    return dict(images)


def in_parquet(files: Sequence[Location], root: Location) -> Found:
    """Returns the Parquet files among those in an object store, by the splits in their paths."""
    by_split = _by_split_in_path(list(filter(is_parquet, files)), root)
    return {split: ParquetText(files=tuple(as_patterns(x))) for split, x in by_split.items()}


def _wrapped_splits(folder: Path) -> Path | None:
    """Returns the lone folder that unpacking an archive has left, if the splits are inside it."""
    entries = [Path(entry.path) for entry in visible_entries(folder)]
    contents = [entry for entry in entries if _may_hold_data(entry)]
    if len(contents) != 1 or not contents[0].is_dir() or _split_of(contents[0]):
        return None
    inner = contents[0]
    splits = {last_split_in(entry.name) for entry in visible_entries(inner)} - {""}
    if "train" in splits and len(splits) > 1:
        return inner
    return _wrapped_splits(inner)


def _may_hold_data(entry: Path) -> bool:
    if entry.is_dir():
        return any(files_under(entry))
    return not re.fullmatch(_ABOUT_THE_DATA, entry.name) or is_json_rows(entry)


def _in_subfolders(source: SourceConfig | None, root: Path) -> Found:
    """Finds a corpus's splits at any depth, as in the hub's data/train-00000-of-00001.parquet."""
    if not isinstance(source, _MadeOfFiles):
        return _lone(source)
    files = files_matching(source.files, "a corpus", folders_too=True)
    splits = {_split_in_path(file, root) for file in files} - {""}
    may_be_titles = isinstance(source, TextFiles) and "train" not in splits
    if len(splits) < 2 or may_be_titles:
        return _lone(source)
    by_split = _by_split_in_path(files, root)
    if "" in by_split:
        return _lone(source)
    return {split: source.replace(files=as_patterns(x)) for split, x in by_split.items()}


def _split_in_path(file: Location, root: Location) -> str:
    return last_split_in(str(file).removeprefix(str(root)))


def _by_split_in_path(files: Sequence[Location], root: Location) -> dict[str, list[Location]]:
    """Groups the files by split, unless too few of their paths name one for that to be meant."""
    by_split: dict[str, list[Location]] = {}
    for file in files:
        by_split.setdefault(_split_in_path(file, root), []).append(file)
    others = by_split.pop("", [])
    if len(others) > len(files) / 2:
        return {"": list(files)}
    findings.leave_out(list(map(str, others)), "is not named like a split")
    return by_split


def has_documents(file: Path) -> bool:
    """Returns whether a file's rows are a corpus and not a table, when no task says which."""
    with contextlib.suppress(InputError):
        if is_parquet(file):
            return is_corpus(ParquetFile(file).sample())
        return is_json_rows(file) and is_corpus(JsonFile(file).sample())
    return False


def _are_classes(by_split: dict[str | None, list[Path]], others: list[Path]) -> bool:
    """Returns whether the one folder with a split's name is a class among other image folders."""
    named = [entry for members in by_split.values() for entry in members]
    return len(named) == 1 and _has_loose_images(named[0]) and any(map(_has_loose_images, others))


def _has_loose_images(path: Path) -> bool:
    return path.is_dir() and has_file(path, is_image, depth=0)


def _lone(source: SourceConfig | None) -> Found:
    return {"": source} if source else {}


def _split_of(path: Path) -> str | None:
    if path.is_file() and is_image(str(path)):
        return None
    return last_split_in(path.name) or None


def _source(members: list[Path]) -> SourceConfig | None:
    """Returns a source for these files and folders, of the most common kind in a sample of them."""
    folders = [path for path in members if path.is_dir()]
    files: list[Path] = []
    for path in members:
        files += map(Path, files_under(path)) if path.is_dir() else [path]
    kinds = {file: _kind(file) for file in files[:: max(len(files) // _FILES_TO_SNIFF, 1)]}
    kind = _most_common(kinds)
    if kind not in kinds.values() or (kind == "image" and not folders):
        return None
    if kind == "image":
        return _images(folders)
    if kind == "text" and (folders or len(files) > _MAX_NAMES):
        return TextFiles(files=tuple(_names_or_pattern(members)), skip_binary=True)
    is_own = {file: _kind(file) == kind or _is_a_shard(file, kind) for file in files}
    others = [str(file) for file in files if not is_own[file]]
    findings.leave_out(others, "holds another kind of data than the rest")
    own = [file for file in files if is_own[file]]
    if kind == "text":
        return TextFiles(files=tuple(map(str, own)))
    if kind == "records":
        return source_of_records(own)
    if kind == "bin":
        return TokenFiles.fitting(as_patterns(own), own[0])
    return _SOURCES[kind](files=tuple(as_patterns(own)))


def _most_common(kinds_by_file: Mapping[Path, str | None]) -> str:
    kinds = list(kinds_by_file.values())
    # A README may lie beside a single array or record file.
    weights = {"records": 4, "array": 4, "image": 4, "parquet": 4, "text": 1, "json": 1, "bin": 1}
    texts = [file for file, kind in kinds_by_file.items() if kind == "text"]
    if all(re.fullmatch(_ABOUT_THE_DATA, file.name) for file in texts):
        weights |= {"json": len(kinds), "bin": len(kinds)}
    kind = max(weights, key=lambda name: kinds.count(name) * weights[name])
    if kind == "image" and kinds.count("image") == 1 and texts:
        return "text"  # One picture beside a book is its cover.
    return kind


def _names_or_pattern(members: list[Path]) -> list[str]:
    """Returns the names, or one pattern for very many files, so that the config stays small."""
    names = [str(member) for member in members]
    if len(names) <= _MAX_NAMES or not all(member.is_file() for member in members):
        return names
    start = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071
    backwards = [name.removeprefix(start)[::-1] for name in names]
    end = os.path.commonprefix(backwards)[::-1]  # noqa: RUF071
    pattern = f"{glob.escape(start)}*{glob.escape(end)}"
    return [pattern] if sorted(glob.glob(pattern)) == names else names


def _kind(file: Path) -> str | None:
    if file.suffix.lower() in (".npy", ".npz"):
        return "array"
    if is_parquet(file):
        return "parquet"
    if is_json_rows(file):
        return "json"
    if is_tfrecord(file):
        return "records"
    if is_image(str(file)):
        return "image"
    if file.suffix.lower() == ".bin" and not is_plain_text(file):
        return "bin"
    return "text" if is_text(file) else None


def _is_a_shard(file: Path, kind: str) -> bool:
    """Returns whether a file is named like a shard, which counts even if its start is damaged."""
    return kind == "records" and bool(SHARD_NUMBERS.fullmatch(file.name))


def _images(folders: list[Path]) -> SourceConfig:
    if len(folders) > 1:
        names = " and ".join(folder.name for folder in folders[:2])
        raise DataError(f"{folders[0].parent}: {names} could each be one split. Rename one.")
    if _has_loose_images(folders[0]):
        return Images(path=str(folders[0]))
    return ImageFolder(path=str(folders[0]))


def source_of_records(files: Sequence[Location]) -> SourceConfig:
    """Returns the source for TFRecord files, by the keys of the first."""
    found = first_example(TfRecordFile(files[0]))
    patterns = tuple(as_patterns(files))
    if image := next((key for key in IMAGE_KEYS if key in found), None):
        if any(found.get(key) for key in LABEL_KEYS):
            return ImageRecords.fitting(list(patterns))
        return ImageRecords(files=patterns, image_key=image, label_key=None)
    if tokens := next((key for key in ID_FIELDS if key in found), None):
        return TokenRecords(files=patterns, tokens_key=tokens)
    raise DataError(
        f"{files[0]}: has no image or ids under the usual keys; it has "
        f"{some_of(sorted(found), 20) or 'no tf.Example'}. In place of --data, write "
        "data.train={type: token_records, files: [...], tokens_key: ...}."
    )


SEQUENCES = Formats(recognise, _LAYOUTS, kinds=("text", "tokens", "images"))
