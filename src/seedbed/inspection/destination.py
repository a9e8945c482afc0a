"""Where the contact sheet may go: anywhere but into the data set."""

import io
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from seedbed.data import Source
from seedbed.errors import InputError
from seedbed.storage.durable import write_bytes

logger = logging.getLogger(__name__)

DEFAULT_NAME = "contact_sheet.png"
_FORMAT_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def destination(output: str | Path | None, data: Path, sources: Iterable[Source]) -> Path | None:
    """None if no `output` is given, and the working folder is the data's or is read-only."""
    target = Path(os.path.expanduser(DEFAULT_NAME if output is None else output))
    if "://" in str(output) or target.suffix.lower() not in _FORMAT_BY_SUFFIX or target.is_dir():
        raise InputError(f"{output or target}: name a local .png or .jpg file with -o.")
    files = [file for each in sources for n in range(len(each)) if (file := each.file(n))]
    is_inside = _is_among(Path(os.path.realpath(target)), data, files)
    if is_inside and output is not None:
        raise InputError(f"{output}: is in the data set. Give -o a file elsewhere.")
    if is_inside or (output is None and not os.access(".", os.W_OK)):
        fault = "is in the data set" if is_inside else "is read-only"
        logger.warning("No contact sheet is written: the working folder %s. Give -o FILE.", fault)
        return None
    return target


def save(sheet: Image.Image, target: Path) -> None:
    content, format_ = io.BytesIO(), _FORMAT_BY_SUFFIX[target.suffix.lower()]
    sheet.save(content, format_, quality=95, compress_level=1)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(target, content.getvalue())
    except OSError as error:
        raise InputError(
            f"{target}: cannot be written: {error.strerror}. Give another -o."
        ) from None


def _is_among(target: Path, data: Path, files: list[str]) -> bool:
    """A list's files, or those behind links, may be far from `data`."""
    if target.is_relative_to(os.path.realpath(data)):
        return True
    real = {folder: Path(os.path.realpath(folder)) for folder in set(map(os.path.dirname, files))}
    if target.parent in real.values():
        return True
    namesakes = (x for x in files if os.path.basename(x) == target.parent.name)
    if any(Path(os.path.realpath(x)) == target.parent for x in namesakes):  # A folder of frames.
        return True
    return target.exists() and any(os.path.exists(x) and target.samefile(x) for x in files)
