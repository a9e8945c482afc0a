"""Prepares images for a model that Seedbed exported.

It needs NumPy and Pillow, and OpenCV (opencv-python-headless) unless Pillow does all the resizing.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageOps

Settings = dict[str, Any]


def prepare(images: Iterable[Any], settings: Settings) -> dict[str, np.ndarray]:
    """Returns the model's inputs for files, Pillow images or arrays of RGB bytes.

    `settings` is the export's `preprocessing`. The model normalises the pixels itself.
    """
    rows = [_inputs(image, settings) for image in images]
    batch = {name: np.stack([row[name] for row in rows]) for name in settings["inputs"]}
    if settings.get("channels_first"):
        batch["image"] = np.ascontiguousarray(batch["image"].transpose(0, 3, 1, 2))
    return batch


def _inputs(image: Any, settings: Settings) -> dict[str, np.ndarray]:
    if "image0" in settings:  # Each member of an ensemble prepares the image in its own way.
        return {name: _inputs(image, settings[name])["image"] for name in settings["inputs"]}
    pixels = _decode(image, settings)
    if "frame" in settings:
        return _place(pixels, settings)
    for transform in settings["transforms"]:
        pixels = _TRANSFORMS[transform["type"]](pixels, transform, settings)
    return {"image": _resize(pixels, settings["size"], settings)}


def _decode(image: Any, settings: Settings) -> np.ndarray:
    """Returns upright RGB bytes, with anything transparent on white."""
    if isinstance(image, np.ndarray):
        image = Image.fromarray(_to_bytes(image, settings))
    elif not isinstance(image, Image.Image):
        with Image.open(image) as opened:
            return _decode(opened, settings)
    is_deep = re.search(";16|65535", str(getattr(image, "tile", "")))
    if is_deep and settings["value_range"] and image.mode in ("RGB", "RGBA"):
        raise ValueError("Pillow reads only 8 of this image's 16 bits. Give it as an array.")
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = Image.fromarray(_to_bytes(np.asarray(image), settings))
    is_ignored = settings["fourth_band"] == "ignored" and image.mode in ("RGBA", "LA")
    if image.has_transparency_data and not is_ignored:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _to_bytes(values: np.ndarray, settings: Settings) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if settings["value_range"] is None or values.shape[2:] == (4,):
        raise ValueError(f"This image holds {values.dtype}. Give bytes, from 0 to 255.")
    low, high = settings["value_range"]
    within = np.nan_to_num(values.astype(np.float32), nan=low).clip(low, high)
    return np.rint((within - low) * (255 / (high - low))).astype(np.uint8)


def _resize(pixels: np.ndarray, size: Any, settings: Settings) -> np.ndarray:
    height, width = map(int, size)
    if settings["interpolation"] == "antialiased":
        pixels = np.asarray(_picture(pixels).resize((width, height), Image.Resampling.BILINEAR))
    pixels = pixels.astype(np.float32)
    if pixels.shape[:2] == (height, width):
        return pixels
    import cv2

    shrinks = pixels.shape[0] >= height and pixels.shape[1] >= width
    method = cv2.INTER_AREA if settings["interpolation"] == "area" and shrinks else cv2.INTER_LINEAR
    return cv2.resize(pixels, (width, height), interpolation=method)


def _picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _center_crop(pixels: np.ndarray, transform: Settings, settings: Settings) -> np.ndarray:
    side = max(transform["fraction"] * min(pixels.shape[:2]), 1)
    top, left = (int((length - side) / 2) for length in pixels.shape[:2])
    square = pixels[top : top + int(side), left : left + int(side)]
    return _resize(square, settings["size"], settings)


def _resize_and_crop(pixels: np.ndarray, transform: Settings, settings: Settings) -> np.ndarray:
    size, shape = np.array(settings["size"]), np.array(pixels.shape[:2])
    scaled = (size / transform["fraction"] + 1e-6).astype(int)
    if transform["keep_aspect"]:
        tight = np.argmax(scaled / shape)
        scaled = scaled[tight] * shape // shape[tight]
    halve = np.floor if transform["odd_margin"] == "floor" else np.rint
    start = halve((scaled - size) / 2).astype(int)
    box = np.concatenate([start[::-1], (start + size)[::-1]])
    picture, method = _picture(pixels), Image.Resampling[transform["filter"].upper()]
    if scaled.prod() <= 100 * size.prod():
        return np.asarray(picture.resize(tuple(scaled[::-1]), method).crop(tuple(box)))
    # A thin strip would grow to gigabytes, so only its crop is resized.
    in_original = box * np.tile(shape[::-1], 2) / np.tile(scaled[::-1], 2)
    return np.asarray(picture.resize(tuple(size[::-1]), method, tuple(in_original)))


_TRANSFORMS = {"center_crop": _center_crop, "resize_and_crop": _resize_and_crop}


def _place(pixels: np.ndarray, settings: Settings) -> dict[str, np.ndarray]:
    """Puts an image into a detector's frame, and says where it lies."""
    size, frame = np.array(pixels.shape[:2]), np.array(settings["frame"])
    if settings["fit"] == "stretch":
        scaled = frame
    elif settings["fit"] == "shortest_side":
        short = size.min()
        side = min((frame * short / size).min(), settings.get("shortest_side", np.inf))
        scaled = np.where(size == short, np.round(side), np.floor(side * size / short))
    else:
        scaled = np.round((frame / size).min() * size)
    height, width = scaled = np.maximum(scaled, 1).astype(np.int32)
    top, left = (frame - scaled) // 2 if settings["fit"] == "centre" else (0, 0)
    canvas = np.full((*settings["padded_size"], 3), settings["fill"], np.float32)
    canvas[top : top + height, left : left + width] = _resize(pixels, scaled, settings)
    return {
        "image": canvas,
        "size": size.astype(np.int32),
        "scale": (scaled / size).astype(np.float32),
        "offset": np.array([top, left], np.float32),
        "extent": scaled,
    }
