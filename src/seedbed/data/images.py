"""Decodes image files to the pixels that a viewer shows."""

import contextlib
import io
import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
from jaxtyping import UInt8
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from seedbed.data.image_decoding import (
    ImageDecoding,
    StoredPixels,
    current_decoding,
    notify_observer,
)
from seedbed.data.stored_pixels import stored_pixels
from seedbed.errors import UnreadableRecordError

MAX_PIXELS = 80_000_000

# Pillow's other formats hold icons, textures, documents or arrays, and some start another program.
_WITH_A_SIGNATURE = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "QOI")
FORMATS = (*_WITH_A_SIGNATURE, "PPM", "SUN", "SGI", "PCX", "TGA")
"""The last five begin with bytes that other files may have, so they need their suffix."""
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"),
    *(".jp2", ".j2k", ".jpf", ".jpx", ".qoi", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm", ".ras"),
    *(".sgi", ".pcx", ".tga"),
}
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_MARKS_OF_AN_ORIENTATION = (b"Exif\0\0", b"tiff:Orientation")  # The second is in XMP.
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Pillow refuses a PNG whose colour profile or text unpacks to over 1 MiB, as a slide scanner's may.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 2**26)

_UPRIGHT_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(file: str | Path | bytes) -> UInt8[np.ndarray, "height width 3"]:
    """Decodes a file to upright RGB, with any transparency composited on white.

    The format is detected from the content, and the task's `ImageDecoding` applies. Raises
    UnreadableRecordError if decoding fails.
    """
    try:
        with _opened(file) as stream:
            if (pixels := _decode_plain_jpeg(stream)) is not None:
                return pixels
            with Image.open(stream, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                return upright_rgb(image)
    except Image.DecompressionBombError:
        cause = f"has more than the limit of {MAX_PIXELS:,} pixels; scale it down"
    except UnidentifiedImageError:
        cause = _why_unidentified(file)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged input.
        cause = f"cannot be read: {getattr(error, 'strerror', None) or error}"
    raise UnreadableRecordError(cause)


def upright_rgb(image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
    """Applies a Pillow image's EXIF orientation, and converts it to an RGB array."""
    stored = stored_pixels(image, current_decoding())
    image.load()  # This turns a TIFF itself, and finds a PNG's EXIF.
    transpose = _exif_transpose(image)
    rgb = _without_alpha(image if stored is None else _in_eight_bits(stored))
    return np.asarray(rgb if transpose is None else rgb.transpose(transpose))


def is_image(path: str) -> bool:
    """Returns whether a file is an image, by its suffix or else by its content.

    The suffix is enough, so that a corrupt image is reported later and not skipped.
    """
    if is_image_name(path):
        return True
    try:
        with Image.open(path, formats=_WITH_A_SIGNATURE):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:
        return False


def is_image_name(name: str) -> bool:
    """Returns whether a file name has an image's suffix."""
    return os.path.splitext(name)[1].lower() in _SUFFIXES


def _opened(file: str | Path | bytes) -> BinaryIO:
    return io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb")


def _decode_plain_jpeg(stream: BinaryIO) -> np.ndarray | None:
    """Decodes an ordinary JPEG to the same pixels as Pillow, with fewer copies.

    It returns None for anything unusual or damaged, which is left to Pillow.
    """
    if stream.read(len(_JPEG_SIGNATURE)) != _JPEG_SIGNATURE:
        return None
    stream.seek(0)
    content = stream.read()
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(content)
        if colours not in ("YCbCr", "RGB") or height * width > MAX_PIXELS:
            return None
        # Pillow takes longer to open a small photo than it takes to decode one.
        if any(mark in content for mark in _MARKS_OF_AN_ORIENTATION):
            with Image.open(stream, formats=["JPEG"]) as image:
                if _exif_transpose(image) is not None:
                    return None
        return simplejpeg.decode_jpeg(content, fastdct=False, fastupsample=False, strict=True)
    except (ValueError, KeyError):  # The second is for a subsampling that it has no name for.
        return None


def _exif_transpose(image: Image.Image) -> Image.Transpose | None:
    with contextlib.suppress(Exception):  # Broken metadata does not spoil the pixels.
        return _UPRIGHT_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _without_alpha(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _in_eight_bits(stored: StoredPixels) -> Image.Image:
    notify_observer(stored)
    decoding = current_decoding()
    bands = decoding.levels(stored.colours)
    if stored.alpha is not None and decoding.fourth_band != "ignored":
        bands = np.dstack([bands, ImageDecoding().levels(stored.alpha)])
    return Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands)


def _why_unidentified(file: str | Path | bytes) -> str:
    with _opened(file) as stream:
        if stream.read(4) in _TIFF_SIGNATURES:
            return (
                "is a damaged TIFF, or one whose bands cannot be read; save it as grey, or as RGB "
                "or RGBA of 8 or 16 unsigned bits"
            )
    return "is empty, or not a JPEG, PNG, TIFF or other image that is read"
