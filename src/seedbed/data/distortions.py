"""Random changes of colour and content: RandAugment, colour jitter and random erasing."""

import math
from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from seedbed.config import setting
from seedbed.data import pixel_ops as ops
from seedbed.data.transforms import Bounds, ImageFormat, ImageTransform, Shares

Operation = Literal[
    "auto_contrast", "equalize", "invert", "rotate", "posterize", "solarize", "color", "contrast",
    "brightness", "sharpness", "shear_x", "shear_y", "translate_x", "translate_y", "cutout",
    "solarize_add",
]  # fmt: skip


class RandAugment(ImageTransform):
    """Resizes, then draws for each layer one of 16 operations or none (Cubuk et al., 2019)."""

    layers: int = setting("Operations in a row.", default=2, ge=0, le=100)
    magnitude: float = setting("Their strength; 10 is the full one.", default=10.0, ge=0, le=100)
    magnitude_std: float = setting(
        "Draw it anew for each operation, within 0 to 10.", default=0.0, ge=0
    )
    probability: float = setting("That a layer acts.", default=1.0, ge=0, le=1)
    cutout: float = setting("Half a cut-out square's side, in pixels.", default=40.0, ge=0)
    translate: float = setting("A shift, in pixels.", default=100.0, ge=0)
    fill: Literal["grey", "reflect"] = setting(
        "What a turn, shear or shift uncovers. Model Garden reflects.", default="grey"
    )
    exclude: tuple[Operation, ...] = setting("Operations that are never drawn.", default=())

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        image = ops.to_bytes(target.resize(image))
        names = [name for name in get_args(Operation) if name not in self.exclude]
        for _ in range(self.layers):
            if (drawn := rng.integers(len(names) + 1)) < len(
                names
            ) and rng.random() < self.probability:
                image = self.apply(names[drawn], image, rng)
        return image

    def apply(self, name: Operation, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        magnitude = self.magnitude
        if self.magnitude_std:
            magnitude = min(max(rng.normal(magnitude, self.magnitude_std), 0), 10)
        level, reflect = magnitude / 10, self.fill == "reflect"
        signed, factor = level * rng.choice((-1, 1)), 0.1 + 1.8 * level
        shear, shift = 0.3 * signed, self.translate * signed
        operations: dict[Operation, Callable[[], np.ndarray]] = {
            "auto_contrast": lambda: ops.auto_contrast(image),
            "equalize": lambda: ops.equalize(image),
            "invert": lambda: 255 - image,
            "rotate": lambda: ops.rotate(image, 30 * signed, reflect),
            "posterize": lambda: ops.posterize(image, int(4 * level)),
            "solarize": lambda: ops.solarize(image, int(256 * level)),
            "color": lambda: ops.saturation(image, factor),
            "contrast": lambda: ops.contrast(image, factor),
            "brightness": lambda: ops.brightness(image, factor),
            "sharpness": lambda: ops.sharpness(image, factor),
            "shear_x": lambda: ops.warp(image, [[1, shear, 0], [0, 1, 0]], reflect),
            "shear_y": lambda: ops.warp(image, [[1, 0, 0], [shear, 1, 0]], reflect),
            "translate_x": lambda: ops.warp(image, [[1, 0, shift], [0, 1, 0]], reflect),
            "translate_y": lambda: ops.warp(image, [[1, 0, 0], [0, 1, shift]], reflect),
            "cutout": lambda: _cut_out(image, int(self.cutout * level), rng),
            "solarize_add": lambda: ops.solarize_add(image, int(110 * level)),
        }
        return operations[name]()


class ColorJitter(ImageTransform):
    """Scales each of the three in turn, by a factor within its value of 1."""

    brightness: float = setting("Away from black.", default=0.4, ge=0)
    contrast: float = setting("Away from each channel's mean.", default=0.4, ge=0)
    saturation: float = setting("Away from grey.", default=0.4, ge=0)

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        image = ops.to_bytes(image)
        for change in (ops.brightness, ops.contrast, ops.saturation):
            reach = getattr(self, change.__name__)
            image = change(image, rng.uniform(max(1 - reach, 0), 1 + reach))
        return image


class RandomErasing(ImageTransform):
    """Resizes, then fills a box with noise (Zhong et al., 2017). Put it last."""

    probability: float = setting("The chance of a box.", default=0.25, ge=0, le=1)
    area: Shares = setting("The bounds of its share of the image.", default=(0.02, 1 / 3))
    aspect: Bounds = setting("The bounds of its height over its width.", default=(0.3, 1 / 0.3))
    centred_on_corner: bool = setting(
        "Centre the box where its corner belongs, as Model Garden and AXLearn do.", default=False
    )

    def __call__(
        self, image: np.ndarray, target: ImageFormat, rng: np.random.Generator
    ) -> np.ndarray:
        image, size = target.resize(image), np.array(target.size)
        for _ in range(10 if rng.random() < self.probability else 0):
            area = rng.uniform(*self.area) * size.prod()
            aspect = math.exp(rng.uniform(*np.log(self.aspect)))
            reach = np.round(np.sqrt([area * aspect, area / aspect]) / 2).astype(int)
            if (2 * reach < size).all():
                corner = rng.integers(size - 2 * reach)
                box = ops.around(corner if self.centred_on_corner else corner + reach, reach)
                image = image.copy()
                image[box] = 255 * rng.normal(target.mean, target.std, image[box].shape)
                break
        return image


def _cut_out(image: np.ndarray, reach: int, rng: np.random.Generator) -> np.ndarray:
    image = image.copy()
    image[ops.around(rng.integers(image.shape[:2]), reach)] = ops.GREY
    return image
