"""Names the images and shapes of a detection data set that training will not see."""

import contextlib
import json
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from seedbed.config.text import read_text
from seedbed.data import findings
from seedbed.data.images import is_image_name
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.objects.documents import MAX_MIB
from seedbed.data.split_names import split_of_folder
from seedbed.errors import InputError, some_of

logger = logging.getLogger(__name__)

# The last word of a file name, in JSON, XML or a list. JSON writes an accent as \u00e9.
_WORD = re.compile(r"""(?:[^\s"'/\\,;<>|=]|\\u(?=[0-9a-fA-F]{4}))+""")


def report(places: Sequence[str], problem: str, summary: str) -> None:
    """Records a finding for each place, and logs one warning that names the first few."""
    if places:
        findings.note("left_out", places, problem)
        logger.warning("%s: %s.", summary, some_of(places))


def report_unannotated(used: Sequence[str], annotations: Path, is_shared: bool = False) -> None:
    """Reports the images that lie among the used ones, but that no split annotates.

    `annotations` is the file or folder that names this split's images. If `is_shared`, it names
    those of other splits too.
    """
    folders = filter(os.path.isdir, sorted(set(map(os.path.dirname, used))))
    present = {entry.path for folder in folders for entry in visible_entries(folder)}
    if annotations.is_dir():
        present.update(files_under(annotations))
    unused = {path for path in present.difference(used) if is_image_name(path)}
    others = [annotations] if is_shared else _other_splits(annotations)
    for other in others:
        if not unused:
            return
        words = _words_in(other)
        unused = {path for path in unused if words.isdisjoint(_spellings(path))}
    report(
        sorted(unused),
        "is left out, as no annotation names it",
        "Images without annotations are left out",
    )


def _other_splits(annotations: Path) -> Iterable[Path]:
    """Returns the files or folders that may name the images of other splits."""
    if annotations.is_dir():
        beside = visible_entries(annotations.parent) if split_of_folder(annotations.name) else []
        return [
            Path(x.path) for x in beside if split_of_folder(x.name) and x.name != annotations.name
        ]
    files = [Path(entry.path) for entry in visible_entries(annotations.parent)]
    if split_of_folder(annotations.parent.name):
        files += [Path(x.path, annotations.name) for x in visible_entries(annotations.parents[1])]
    others = [x for x in files if x.suffix == annotations.suffix and x != annotations]
    return filter(Path.is_file, others)


def _words_in(path: Path) -> set[str]:
    if path.is_dir():
        files = [Path(file) for file in files_under(path) if not is_image_name(file)]
        return {word for file in files for word in _WORD.findall(file.stem)}
    with contextlib.suppress(InputError):  # Opening that split reports it.
        return {match[0] for match in _WORD.finditer(read_text(path, MAX_MIB))}
    return set()


def _spellings(path: str) -> list[str]:
    name = os.path.basename(path)
    forms = (name, os.path.splitext(name)[0], json.dumps(name))
    return [word for form in forms for word in _WORD.findall(form)[-1:]]
