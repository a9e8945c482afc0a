"""Conversions to uint8, and RandAugment's operations on such images, which round down."""

import math

import cv2
import numpy as np

GREY = 128
_LUMA = np.array([0.2989, 0.587, 0.114], np.float32)
_BLUR = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def to_bytes(image: np.ndarray) -> np.ndarray:
    """Clips pixels to the range 0 to 255, and converts them to uint8."""
    return image if image.dtype == np.uint8 else np.clip(image, 0, 255).astype(np.uint8)


def rounded(pixels: np.ndarray) -> np.ndarray:
    """Rounds pixels from 0 to 255, in an array of any shape, to the nearest uint8."""
    if pixels.dtype == np.uint8 or not pixels.size:
        return pixels.astype(np.uint8, copy=False)
    return cv2.convertScaleAbs(pixels.reshape(len(pixels), -1)).reshape(pixels.shape)


def blend(plain: np.ndarray | float, image: np.ndarray, factor: float) -> np.ndarray:
    """Interpolates from `plain` at factor 0 to the image at factor 1, and extrapolates beyond."""
    return to_bytes(plain + np.float32(factor) * (image.astype(np.float32) - plain))


def brightness(image: np.ndarray, factor: float) -> np.ndarray:
    """Scales the image's difference from black."""
    return blend(0, image, factor)


def saturation(image: np.ndarray, factor: float) -> np.ndarray:
    """Scales the image's difference from its grey version."""
    return blend(to_bytes(image @ _LUMA * (255.5 / 255))[..., None], image, factor)


def contrast(image: np.ndarray, factor: float) -> np.ndarray:
    """Scales the image's difference from each channel's mean."""
    return blend(image.mean((0, 1), np.float64).astype(np.float32), image, factor)


def sharpness(image: np.ndarray, factor: float) -> np.ndarray:
    """Scales the image's difference from a blurred version."""
    blurred = image.copy()
    blurred[1:-1, 1:-1] = to_bytes(cv2.filter2D(image.astype(np.float32), -1, _BLUR))[1:-1, 1:-1]
    return blend(blurred, image, factor)


def auto_contrast(image: np.ndarray) -> np.ndarray:
    """Stretches each channel to the full range of 0 to 255."""
    low = image.min((0, 1)).astype(np.float32)
    high = image.max((0, 1)).astype(np.float32)
    scale = 255 / np.maximum(high - low, 1)
    return np.where(high > low, to_bytes(image * scale - low * scale), image)


def equalize(image: np.ndarray) -> np.ndarray:
    """Equalises each channel's histogram."""

    def equalize_channel(channel: np.ndarray) -> np.ndarray:
        counts = np.bincount(channel.ravel(), minlength=256)
        step = (channel.size - counts[channel.max()]) // 255
        if not step:
            return channel
        return to_bytes((np.cumsum(counts) - counts + step // 2) // step)[channel]

    return np.stack([equalize_channel(image[..., index]) for index in range(3)], -1)


def posterize(image: np.ndarray, bits: int) -> np.ndarray:
    """Keeps only the highest `bits` bits of each value, and at least one."""
    dropped = min(max(8 - bits, 0), 7)
    return image >> dropped << dropped


def solarize(image: np.ndarray, threshold: int) -> np.ndarray:
    """Inverts the values at or above the threshold."""
    # Upstream compares in uint8, where the threshold 256 wraps to 0.
    return np.where(image < threshold % 256, image, 255 - image)


def solarize_add(image: np.ndarray, amount: int) -> np.ndarray:
    """Adds `amount` to the values below mid-grey."""
    return np.where(image < GREY, to_bytes(image.astype(np.int32) + amount), image)


def warp(image: np.ndarray, source_of: list[list[float]], reflect: bool) -> np.ndarray:
    """Applies an affine warp. `source_of` maps each output (x, y, 1) to its input pixel."""
    return cv2.warpAffine(
        image,
        np.array(source_of) + np.array([0, 0, 0.002]),  # Or ties would round to even, and so tear.
        image.shape[1::-1],
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT if reflect else cv2.BORDER_CONSTANT,
        borderValue=(GREY,) * 3,
    )


def rotation(size: tuple[int, ...], degrees: float) -> list[list[float]]:
    """Returns the warp that rotates an image of this height and width about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = (size[1] - 1) / 2, (size[0] - 1) / 2
    return [[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]]


def box_around(centre: np.ndarray, half_size: np.ndarray | int) -> tuple[slice, ...]:
    """Returns the slices of the box that extends `half_size` from a (row, column) centre."""
    return tuple(map(slice, np.maximum(centre - half_size, 0), centre + half_size))
