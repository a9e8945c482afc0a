"""Random changes of colour and content: RandAugment, AutoAugment, colour jitter and erasing."""

import abc
import math
from collections.abc import Callable, Iterator
from typing import Literal, cast, get_args

import numpy as np

from seedbed.config import setting
from seedbed.data import pixel_ops as ops
from seedbed.data.augment_policies import POLICIES
from seedbed.data.transforms import Bounds, ImageFormat, ImageTransform, Levels, Shares

Operation = Literal[
    "auto_contrast", "equalize", "invert", "rotate", "posterize", "solarize", "color", "contrast",
    "brightness", "sharpness", "shear_x", "shear_y", "translate_x", "translate_y", "cutout",
    "solarize_add",
]  # fmt: skip
Step = Operation | Literal["shift_objects"]
"""RandAugment's operations, and one that only AutoAugment's policy for detectors has."""

_ERASING_ATTEMPTS = 10


class DrawnOperations(ImageTransform):
    """The base of the transforms that resize an image, and then apply operations drawn for it."""

    cutout: float = setting("Half the side of the cutout square, in pixels.", default=40.0, ge=0)
    translate: float = setting("The translation at full strength, in pixels.", default=100.0, ge=0)
    fill: Literal["grey", "reflect"] = setting(
        "How to fill the area that a rotation, shear or translation uncovers. Model Garden "
        "reflects.",
        default="grey",
    )

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator) -> Iterator[tuple[Step, float]]:
        """Yields the operations for one image, each with its magnitude, where 10 is full."""

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        image = ops.to_bytes(target.resize(image))
        for name, magnitude in self.draw(rng):
            image = self.apply(name, magnitude, image, rng)
        return image

    def apply(
        self, name: Step, magnitude: float, image: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Applies the named operation to a uint8 image."""
        level = magnitude / 10
        if source_of := self.warp_of(name, level * rng.choice((-1, 1)), image.shape[:2]):
            return ops.warp(image, source_of, self.fill == "reflect")
        factor = 0.1 + 1.8 * level
        operations: dict[Step, Callable[[], np.ndarray]] = {
            "auto_contrast": lambda: ops.auto_contrast(image),
            "equalize": lambda: ops.equalize(image),
            "invert": lambda: 255 - image,
            "posterize": lambda: ops.posterize(image, int(4 * level)),
            "solarize": lambda: ops.solarize(image, int(256 * level)),
            "color": lambda: ops.saturation(image, factor),
            "contrast": lambda: ops.contrast(image, factor),
            "brightness": lambda: ops.brightness(image, factor),
            "sharpness": lambda: ops.sharpness(image, factor),
            "cutout": lambda: _cut_out(image, int(self.cutout * level), rng),
            "solarize_add": lambda: ops.solarize_add(image, int(110 * level)),
            "shift_objects": lambda: image,  # Only a detector has boxes, and it applies this.
        }
        return operations[name]()

    def warp_of(
        self, name: Step, signed_level: float, size: tuple[int, ...]
    ) -> list[list[float]] | None:
        """Returns the matrix for `pixel_ops.warp`, or None if the operation moves no pixels."""
        shear = 0.3 * signed_level
        shift = self.translate * signed_level
        warps: dict[Step, list[list[float]]] = {
            "rotate": ops.rotation(size, 30 * signed_level),
            "shear_x": [[1, shear, 0], [0, 1, 0]],
            "shear_y": [[1, 0, 0], [shear, 1, 0]],
            "translate_x": [[1, 0, shift], [0, 1, 0]],
            "translate_y": [[1, 0, 0], [0, 1, shift]],
        }
        return warps.get(name)


class RandAugment(DrawnOperations):
    """Resizes, then applies one of 16 operations, or none, per layer (Cubuk et al., 2019)."""

    layers: int = setting("The number of operations to apply in turn.", default=2, ge=0, le=100)
    magnitude: float = setting(
        "The operations' strength, where 10 is full.", default=10.0, ge=0, le=100
    )
    magnitude_std: float = setting(
        "The standard deviation of each operation's magnitude, which is then clipped to 0 to 10.",
        default=0.0,
        ge=0,
    )
    probability: float = setting(
        "The probability that a layer is applied.", default=1.0, ge=0, le=1
    )
    exclude: tuple[Operation, ...] = setting("Operations that are never drawn.", default=())

    def draw(self, rng: np.random.Generator) -> Iterator[tuple[Step, float]]:
        names = [name for name in get_args(Operation) if name not in self.exclude]
        for _ in range(self.layers):
            drawn = rng.integers(len(names) + 1)  # The extra number stands for no operation.
            if drawn < len(names) and rng.random() < self.probability:
                magnitude = self.magnitude
                if self.magnitude_std:
                    magnitude = min(max(rng.normal(magnitude, self.magnitude_std), 0), 10)
                yield names[drawn], magnitude

    def levels_after(self, levels: Levels) -> Levels:
        return "whole"


class AutoAugment(DrawnOperations):
    """Resizes, then applies one of a searched policy's short lists of operations."""

    policy: Literal[
        "v0",
        "simple",
        "reduced_imagenet",
        "reduced_cifar10",
        "svhn",
        "panoptic_deeplab",
        "vit",
        "detection_v0",
    ] = setting(
        "The policy. v0 is the one for ImageNet that EfficientNet and MobileNetV3 train with, and "
        "simple is its part that moves no pixels. detection_v0 was searched for detectors.",
        default="v0",
    )
    cutout: float = setting("Half the side of the cutout square, in pixels.", default=100.0, ge=0)
    translate: float = setting("The translation at full strength, in pixels.", default=250.0, ge=0)

    def draw(self, rng: np.random.Generator) -> Iterator[tuple[Step, float]]:
        policy = POLICIES[self.policy]
        for name, probability, magnitude in policy[rng.integers(len(policy))]:
            if rng.random() < probability:
                yield cast(Step, name), magnitude

    def levels_after(self, levels: Levels) -> Levels:
        return "whole"

    def inert_settings(self) -> dict[str, str]:
        names = {step[0].partition("_")[0] for steps in POLICIES[self.policy] for step in steps}
        unused = (name for name in ("cutout", "translate") if name not in names)
        return dict.fromkeys(unused, f"the policy {self.policy} has no such operation")


class ColorJitter(ImageTransform):
    """Scales brightness, contrast and saturation in turn, each by a random factor near 1."""

    brightness: float = setting(
        "The most by which the brightness factor differs from 1.", default=0.4, ge=0
    )
    contrast: float = setting(
        "The most by which the contrast factor differs from 1.", default=0.4, ge=0
    )
    saturation: float = setting(
        "The most by which the saturation factor differs from 1.", default=0.4, ge=0
    )

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        image = ops.to_bytes(image)
        for change, strength in (
            (ops.brightness, self.brightness),
            (ops.contrast, self.contrast),
            (ops.saturation, self.saturation),
        ):
            image = change(image, rng.uniform(max(1 - strength, 0), 1 + strength))
        return image

    def levels_after(self, levels: Levels) -> Levels:
        return "whole" if levels == "whole" else "fractional"


class RandomErasing(ImageTransform):
    """Resizes, then fills a box with noise (Zhong et al., 2017). Put it last."""

    probability: float = setting("The probability that a box is erased.", default=0.25, ge=0, le=1)
    area: Shares = setting("The bounds of the box's share of the image.", default=(0.02, 1 / 3))
    aspect: Bounds = setting(
        "The bounds of the box's height over its width.", default=(0.3, 1 / 0.3)
    )
    centred_on_corner: bool = setting(
        "Centre the box where its corner belongs, as Model Garden and AXLearn do.", default=False
    )

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        image = target.resize(image)
        if rng.random() >= self.probability:
            return image
        size = np.array(target.size)
        for _ in range(_ERASING_ATTEMPTS):
            area = rng.uniform(*self.area) * size.prod()
            aspect = math.exp(rng.uniform(*np.log(self.aspect)))
            half_size = np.round(np.sqrt([area * aspect, area / aspect]) / 2).astype(int)
            if (2 * half_size < size).all():
                corner = rng.integers(size - 2 * half_size)
                box = ops.box_around(
                    corner if self.centred_on_corner else corner + half_size, half_size
                )
                image = image.copy()
                image[box] = 255 * rng.normal(target.mean, target.std, image[box].shape)
                break
        return image

    def levels_after(self, levels: Levels) -> Levels:
        return "unbounded" if self.probability else levels  # The noise is normal.


def _cut_out(image: np.ndarray, half_size: int, rng: np.random.Generator) -> np.ndarray:
    image = image.copy()
    image[ops.box_around(rng.integers(image.shape[:2]), half_size)] = ops.GREY
    return image
