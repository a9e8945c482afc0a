"""Finds the format and the splits of a video data set."""

from pathlib import Path

from seedbed.data import delimited, findings
from seedbed.data.formats import Formats, Found
from seedbed.data.labels import NAMES_FILE, names_file_in
from seedbed.data.listing import visible_entries
from seedbed.data.records.files import record_files_by_split
from seedbed.data.split_names import split_named, splits_in
from seedbed.data.video.folder import VideoFolder, videos_under
from seedbed.data.video.lists import VideoList
from seedbed.data.video.records import VideoRecords
from seedbed.errors import DataError, some_of


def _recognise(path: Path) -> Found:
    if records := record_files_by_split(path):
        return {split: VideoRecords(files=tuple(files)) for split, files in records.items()}
    if path.is_file():
        return dict(_listed(path).by_split()) if _is_a_list(path) else {}
    entries = [Path(entry.path) for entry in visible_entries(path)]
    if found := _in_lists(path, [entry for entry in entries if _is_a_list(entry)]):
        return found
    if found := _in_split_folders([entry for entry in entries if entry.is_dir()]):
        return found
    return {"": VideoFolder(path=str(path))} if _has_classes(path) else {}


def _in_lists(folder: Path, lists: list[Path]) -> Found:
    by_split: dict[str, list[Path]] = {}
    for file in lists:
        if splits := splits_in(file.stem.lower().replace("list", " ")):  # As in trainlist01.txt.
            by_split.setdefault(splits[0], []).append(file)
    for split, files in by_split.items():
        if len(files) > 1:
            names = some_of([file.name for file in files])
            raise DataError(f"{folder}: {names} could each list the {split} split. Keep one.")
    tables = [file for file in lists if file.suffix.lower() != ".txt"]
    if not by_split and len(tables) == 1 and _listed(tables[0]).has_columns():
        return dict(_listed(tables[0]).by_split())
    return {split: _listed(file) for split, (file,) in by_split.items()}


def _in_split_folders(folders: list[Path]) -> Found:
    """Returns the splits that are folders. One that holds videos directly is a class instead."""
    found: Found = {}
    used: list[Path] = []
    for folder in folders:
        split = split_named(folder.name)
        if split and (source := _recognise(folder)):
            if split in found:
                raise DataError(f"{folder}: another folder is the {split} split too. Rename one.")
            found[split] = source.get(split) or next(iter(source.values()))
            used.append(folder)
    if used:
        _check_other_folders(used, [folder for folder in folders if folder not in used])
    return found


def _check_other_folders(splits: list[Path], others: list[Path]) -> None:
    """Refuses or warns about videos beside the splits, since they may be the real classes."""
    others = [x for x in others if _holds_videos(x)]
    classes = [folder.name for folder in others if not split_named(folder.name)]
    if classes and len(splits) == 1:
        (folder,) = splits
        raise DataError(
            f"{folder}: could be a class or the {split_named(folder.name)} split, since "
            f"{some_of(classes)} beside it may be classes. If it is the split, give it as --data. "
            "If it is a class, rename it, or put all the classes into a folder called train."
        )
    findings.leave_out(list(map(str, others)), "is not a split with class folders")


def _holds_videos(folder: Path) -> bool:
    return any(video != str(folder) for video in videos_under(str(folder))[0])


def _has_classes(folder: Path) -> bool:
    classes = [Path(x.path) for x in visible_entries(folder) if x.is_dir()]
    return any(map(_holds_videos, classes))


def _is_a_list(path: Path) -> bool:
    is_text = path.suffix.lower() in delimited.SUFFIXES and path.is_file()
    return is_text and not NAMES_FILE.fullmatch(path.name)


def _listed(file: Path) -> VideoList:
    return VideoList(path=str(file), names=names_file_in(file.parent))


VIDEOS = Formats(
    _recognise,
    "Expected class folders of video files (CLASS/VIDEO) or of frames (CLASS/VIDEO/FRAME), a list "
    "of paths and labels, or TFRecord files, either alone or once for each of train, validation "
    "and test.",
    kinds=("videos",),
)
