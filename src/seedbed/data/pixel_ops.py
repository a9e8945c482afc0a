"""RandAugment's operations on (height, width, 3) uint8 images. Results are rounded down."""

import math

import cv2
import numpy as np

GREY = 128
_LUMA = np.array([0.2989, 0.587, 0.114], np.float32)
_BLUR = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def to_bytes(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else np.clip(image, 0, 255).astype(np.uint8)


def blend(plain: np.ndarray | float, image: np.ndarray, factor: float) -> np.ndarray:
    """0 gives `plain` and 1 the image; more exaggerates their difference."""
    return to_bytes(plain + np.float32(factor) * (image.astype(np.float32) - plain))


def brightness(image: np.ndarray, factor: float) -> np.ndarray:
    return blend(0, image, factor)


def saturation(image: np.ndarray, factor: float) -> np.ndarray:
    return blend(to_bytes(image @ _LUMA * (255.5 / 255))[..., None], image, factor)


def contrast(image: np.ndarray, factor: float) -> np.ndarray:
    return blend(image.mean((0, 1), np.float64).astype(np.float32), image, factor)


def sharpness(image: np.ndarray, factor: float) -> np.ndarray:
    blurred = image.copy()
    blurred[1:-1, 1:-1] = to_bytes(cv2.filter2D(image.astype(np.float32), -1, _BLUR))[1:-1, 1:-1]
    return blend(blurred, image, factor)


def auto_contrast(image: np.ndarray) -> np.ndarray:
    low, high = (x.astype(np.float32) for x in (image.min((0, 1)), image.max((0, 1))))
    scale = 255 / np.maximum(high - low, 1)
    return np.where(high > low, to_bytes(image * scale - low * scale), image)


def equalize(image: np.ndarray) -> np.ndarray:
    def one(channel: np.ndarray) -> np.ndarray:
        counts = np.bincount(channel.ravel(), minlength=256)
        if not (step := (channel.size - counts[channel.max()]) // 255):
            return channel
        return to_bytes((np.cumsum(counts) - counts + step // 2) // step)[channel]

    return np.stack([one(image[..., n]) for n in range(3)], -1)


def posterize(image: np.ndarray, bits: int) -> np.ndarray:
    dropped = min(max(8 - bits, 0), 7)
    return image >> dropped << dropped


def solarize(image: np.ndarray, threshold: int) -> np.ndarray:
    # Upstream compares in uint8, where the threshold 256 wraps to 0.
    return np.where(image < threshold % 256, image, 255 - image)


def solarize_add(image: np.ndarray, amount: int) -> np.ndarray:
    return np.where(image < GREY, to_bytes(image.astype(np.int32) + amount), image)


def warp(image: np.ndarray, source_of: list[list[float]], reflect: bool) -> np.ndarray:
    """`source_of` maps each (x, y, 1) to the pixel that it shows."""
    return cv2.warpAffine(
        image,
        np.array(source_of) + np.array([0, 0, 0.002]),  # Or ties would round to even, and so tear.
        image.shape[1::-1],
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT if reflect else cv2.BORDER_CONSTANT,
        borderValue=(GREY,) * 3,
    )


def rotate(image: np.ndarray, degrees: float, reflect: bool) -> np.ndarray:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = (image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2
    return warp(
        image, [[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]], reflect
    )


def around(centre: np.ndarray, reach: np.ndarray | int) -> tuple[slice, ...]:
    """The box that reaches this far from (row, column), as far as it is inside an image."""
    return tuple(map(slice, np.maximum(centre - reach, 0), centre + reach))
