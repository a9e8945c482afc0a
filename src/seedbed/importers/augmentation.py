"""Describes the image augmentation that several dialects take from TensorFlow."""

from typing import get_args

from seedbed.data.distortions import Operation

INCEPTION_CROP = {
    "type": "random_resized_crop",
    "aspect": [0.75, 1.33],
    "uniform_in": "height",
    "attempts": 100,
}
"""The crop of `tf.image.sample_distorted_bounding_box`, with its default ratios and attempts."""


def operations_named(names: list[str]) -> list[str]:
    """Returns Seedbed's names for the operations, such as `auto_contrast` for `AutoContrast`.

    An unknown name is returned unchanged, so that validation rejects it.
    """
    ours = {name.replace("_", ""): name for name in get_args(Operation)}
    return [ours.get(name.lower(), name) for name in names]
