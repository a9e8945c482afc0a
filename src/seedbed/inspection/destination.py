"""Saves the contact sheet, but never into the data set or over another picture."""

import io
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from seedbed.data import Source
from seedbed.errors import InputError
from seedbed.inspection.sheet import has_sheet_layout
from seedbed.storage import Location, locate
from seedbed.storage.outputs import OutputFile, OutputKind, read_start
from seedbed.storage.stamps import jpeg_stamp, png_stamp

logger = logging.getLogger(__name__)

DEFAULT_NAME = "contact_sheet.png"
_FORMAT_BY_SUFFIX = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_STAMPS = {"PNG": png_stamp("data"), "JPEG": jpeg_stamp("data")}


def destination(
    output: str | Location | None, data: Location, sources: Iterable[Source]
) -> Location | None:
    """Returns where the contact sheet goes, and refuses an `output` inside the data set.

    Without `output`, it returns None if the working folder is in the data set or is read-only.
    """
    target = locate(DEFAULT_NAME if output is None else output)
    if target.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise InputError(f"{target}: name a local .png or .jpg file with -o, or one in a bucket.")
    files: list[str] = []
    for source in sources:
        files.extend(filter(None, map(source.file, range(len(source)))))
    is_inside = (
        isinstance(target, Path)
        and isinstance(data, Path)
        and _is_among(Path(os.path.realpath(target)), data, files)
    )
    if is_inside and output is not None:
        raise InputError(f"{output}: is in the data set. Give -o a file elsewhere.")
    if is_inside or (output is None and not os.access(".", os.W_OK)):
        fault = "is in the data set" if is_inside else "is read-only"
        logger.warning("No contact sheet is written: the working folder %s. Give -o FILE.", fault)
        return None
    return OutputFile(target, _SHEET).path


def save(sheet: Image.Image, target: Location) -> None:
    """Writes the sheet with a stamp, by which a later inspection knows that it may replace it."""
    format_ = _FORMAT_BY_SUFFIX[target.suffix.lower()]
    content = _STAMPS[format_].added_to(_encoded(sheet, format_))
    try:
        OutputFile(target, _SHEET).write(content)
    except OSError as error:
        raise InputError(
            f"{target}: cannot be written: {error.strerror}. Give another -o."
        ) from None


def _encoded(sheet: Image.Image, format_: str) -> bytes:
    content = io.BytesIO()
    sheet.save(content, format_, quality=95, compress_level=1)
    return content.getvalue()


def _is_sheet(file: Location) -> bool:
    return any(stamp.is_on(file) for stamp in _STAMPS.values()) or _is_unstamped_sheet(file)


def _is_unstamped_sheet(file: Location) -> bool:
    """Recognises a sheet of Seedbed 0.1, which has no stamp, by its encoding and layout."""
    start = read_start(file, 158)
    blank = Image.new("RGB", (1, 1))
    # Our PNGs have no chunk between the header and the pixels, and use zlib's fastest level.
    is_our_png = start.startswith(b"\x89PNG") and start[37:43] == b"IDAT\x78\x01"
    # The first 158 bytes are the JFIF header and the quantisation tables.
    if not (is_our_png or start == _encoded(blank, "JPEG")[:158]):
        return False
    try:
        with file.open("rb") as stream, Image.open(stream, formats=list(_STAMPS)) as picture:
            return has_sheet_layout(picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


_SHEET = OutputKind("a contact sheet", _is_sheet)


def _is_among(target: Path, data: Path, files: list[str]) -> bool:
    """Whether `target` is in the data set, whose listed or linked files may be outside `data`."""
    if target.is_relative_to(os.path.realpath(data)):
        return True
    real = {folder: Path(os.path.realpath(folder)) for folder in set(map(os.path.dirname, files))}
    if target.parent in real.values():
        return True
    namesakes = (x for x in files if os.path.basename(x) == target.parent.name)
    if any(Path(os.path.realpath(x)) == target.parent for x in namesakes):  # A folder of frames.
        return True
    return target.exists() and any(os.path.exists(x) and target.samefile(x) for x in files)
