"""Gets from Pillow the values that an image file stores, where its own modes would lose them."""

import io
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, TiffImagePlugin

from seedbed.data.image_decoding import ImageDecoding, StoredPixels

_NATIVE_ORDER = "L" if sys.byteorder == "little" else "B"
_FULL_RANGE = 2**16 - 1
_SEPARATE_PLANES = 2


def stored_pixels(image: Image.Image, decoding: ImageDecoding) -> StoredPixels | None:
    """Returns the values of an image that has more than 8 bits or an alpha band, or else None."""
    layout = _layout(image)
    if _has_deep_colours(image, layout):
        values = _deep_colours(image, layout, decoding)
    elif layout.startswith("RGBa") and decoding.fourth_band == "ignored":
        values = _decoded_as(image, _not_premultiplied)
    elif image.mode in ("RGBA", "LA"):
        values = np.asarray(image)
    elif image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return _deep_grey(image, layout)
    else:
        return None
    if values.shape[2] == 3:
        return StoredPixels(values)
    return StoredPixels(values[..., :-1], values[..., -1])


def _layout(image: Image.Image) -> str:
    """Returns Pillow's name for the layout of the stored bytes, or '' once they are decoded."""
    tiles = getattr(image, "tile", None)
    return _layout_of(tiles[0]) if tiles else ""


def _layout_of(tile: Any) -> str:
    if tile.codec_name == "ppm" and tile.args == ("RGB", _FULL_RANGE):
        return "RGB;16B"
    layout = tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
    return layout if isinstance(layout, str) else ""


def _deep_grey(image: Image.Image, layout: str) -> StoredPixels:
    values = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        values = values.astype(np.uint16)
    elif image.mode == "I" and _bits_of_tiff(image) == 16:
        values = values.astype(np.int16)
    elif layout == "I;32N":
        values = values.view(np.uint32)
    if "transparency" not in image.info:
        return StoredPixels(values[..., None])
    is_opaque = values != image.info["transparency"]
    return StoredPixels(values[..., None], is_opaque.astype(np.uint8) * 255)


def _bits_of_tiff(image: Image.Image) -> int | None:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return None
    return int(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0])


def _has_deep_colours(image: Image.Image, layout: str) -> bool:
    if not layout or image.mode not in ("RGB", "RGBA"):
        return False
    return _bits_of_tiff(image) == 16 or (image.format in ("PNG", "PPM") and ";16" in layout)


def _deep_colours(image: Image.Image, layout: str, decoding: ImageDecoding) -> np.ndarray:
    """Decodes 16-bit colours.

    Pillow keeps only the high byte of each value. Told the opposite byte order, it keeps the low.
    """
    if layout == "LA;16B":
        return _decoded_as(image, lambda _: "RGBA").view(">u2").astype(np.uint16)
    order = "B"
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        order = "B" if image.tag_v2.prefix == b"MM" else "L"
        is_planar = image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES
        low, high = decoding.value_range or (0, _FULL_RANGE)
        # Here Pillow heeds no layout, so both passes give the high byte.
        if is_planar and image.use_load_libtiff and high - low < _FULL_RANGE:
            raise ValueError(
                "its 16-bit bands are compressed one by one, which gives only their top 8 bits; "
                "save it uncompressed, or with interleaved pixels"
            )

    def byte(is_high: bool) -> np.ndarray:
        def changed(stored: str) -> str:
            bands, _, suffix = stored.partition(";16")
            own = _NATIVE_ORDER if suffix == "N" else suffix or order
            if decoding.fourth_band == "ignored":
                bands = _not_premultiplied(bands)
            return f"{bands};16{own if is_high else {'L': 'B', 'B': 'L'}[own]}"

        return _decoded_as(image, changed).astype(np.uint16)

    return byte(is_high=True) << 8 | byte(is_high=False)


def _not_premultiplied(layout: str) -> str:
    """Keeps Pillow from dividing the colours by a band that the file wrongly calls their alpha."""
    return re.sub("^RGBa", "RGBA", layout)


def _decoded_as(image: Any, change: Callable[[str], str]) -> np.ndarray:
    """Decodes a second copy of an image that is not loaded yet, with another layout of bytes."""
    image.fp.seek(0)
    with Image.open(io.BytesIO(image.fp.read()), formats=[image.format]) as copy:
        copy.seek(image.tell())
        copy.tile = [_with_layout(tile, change(_layout_of(tile))) for tile in copy.tile]
        return np.asarray(copy)


def _with_layout(tile: Any, layout: str) -> Any:
    if tile.codec_name == "ppm":
        return tile._replace(codec_name="raw", args=layout)
    return tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
