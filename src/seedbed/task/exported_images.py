"""What the exports of all models of images share."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from PIL import Image

from seedbed.data.transforms import ImageFormat
from seedbed.scores import Scores

PIXELS = (
    "Leave the values from 0 to 255. Do not divide them by 255, subtract a mean or standardise "
    "them: the model does all that."
)

_ROUNDING = 0.25
"""Resizing in floats, or a quantised input, may leave a pixel just outside its range."""


def described_format(image: ImageFormat) -> Scores:
    """Returns the settings that a caller applies, which the mean and the deviation are not."""
    return {name: x for name, x in image.to_tree().items() if name not in ("mean", "std")}


def pixel_refusals(images: Float[Array, "batch ..."]) -> dict[str, Bool[Array, " batch"]]:
    """Marks the images that no file gives, which is what normalising them beforehand makes."""
    axes = tuple(range(1, images.ndim))
    darkest, brightest = images.min(axes), images.max(axes)
    # Runtimes differ in whether a minimum passes NaN on, but a sum always does.
    is_finite = jnp.abs(images.sum(axes)) < np.inf
    is_within = is_finite & (darkest >= -_ROUNDING) & (brightest <= 255 + _ROUNDING)
    has_fractions = (images - jnp.floor(images)).max(axes) > 0
    return {
        "A pixel is not a number from 0 to 255.": ~is_within,
        "The pixels are fractions from 0 to 1.": has_fractions & (brightest <= 1),
    }


def colour_chart(size: tuple[int, int]) -> Image.Image:
    """Draws the image of a worked example, for a model that takes images of this size.

    It is larger than that and of another shape, and has thin lines between patches of colour. So a
    wrong crop, filter or order of channels each changes the prepared pixels.
    """
    height, width = size[0] * 5 // 4 + 3, size[1] * 7 // 4 + 2
    rows, columns = np.arange(height) * 5 // height, np.arange(width) * 7 // width
    patches = 7 * rows[:, None] + columns
    pixels = (patches[..., None] * np.array([97, 53, 181]) + np.array([230, 40, 20])) % 256
    pixels[np.diff(rows, prepend=0) > 0] = 255
    pixels[:, np.diff(columns, prepend=0) > 0] = 0
    return Image.fromarray(pixels.astype(np.uint8))
