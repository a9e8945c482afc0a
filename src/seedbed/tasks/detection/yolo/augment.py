"""Mosaics, random windows and colour changes for training images."""

import itertools
import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import pydantic

from seedbed.config import Config, setting
from seedbed.data.transforms import Bounds, ImageFormat
from seedbed.tasks.detection.yolo.framing import Rectangle, Scene, Size, View

_Jitter = Annotated[float, pydantic.Field(ge=0, le=0.5)]
_Factor = Annotated[float, pydantic.Field(ge=1, le=100)]


class MosaicConfig(Config):
    probability: float = setting("Of an example being one.", default=0.75, gt=0, le=1)
    margin: float = setting(
        "The cuts keep this share of the image from its edges.", default=0.2, ge=0, le=0.5
    )
    jitter: _Jitter = setting("For each of the four images.", default=0.0)
    scale: Bounds = setting("For the finished mosaic.", default=(1.0, 1.0))


class AugmentConfig(Config):
    flip: bool = setting("Mirror half of the images, left to right.", default=True)
    jitter: _Jitter = setting("Move each edge in or out by up to this share.", default=0.0)
    scale: Bounds = setting("Then zoom by a factor between these.", default=(1.0, 1.0))
    translate: float = setting("Then shift by up to this share.", default=0.0, ge=0, le=1)
    random_pad: bool = setting(
        "An image that is smaller than the frame lies anywhere in it, not centred.", default=False
    )
    mosaic: MosaicConfig | None = setting(
        "Four images, cut to meet at a random point. It has its own jitter and scale.", default=None
    )
    least_visible: float = setting(
        "Drop an object of which no more than this share is seen. Above 0, also one that is cut to "
        "a sliver: under 2 pixels, or over 20 times as long as wide.",
        default=0.1,
        ge=0,
        lt=1,
    )
    drop_thin: bool = setting(
        "With `least_visible`, also drop an object that has a sliver's shape without being cut, as "
        "Model Garden does.",
        default=True,
    )
    box_noise: float = setting(
        "The deviation of random shifts and scalings of each box, over its size.",
        default=0.0,
        ge=0,
        le=1,
    )
    hue: float = setting(
        "StepInputs it by up to this share of the circle.", default=0.0, ge=0, le=1
    )
    saturation: _Factor = setting("Multiply or divide it by up to this.", default=1.0)
    brightness: _Factor = setting("Multiply or divide it by up to this.", default=1.0)

    def inert_settings(self) -> dict[str, str]:
        is_always = self.mosaic is not None and self.mosaic.probability == 1
        keys = ("jitter", "scale", "random_pad") if is_always else ()
        return dict.fromkeys(keys, "every example is a mosaic")


class Augmenter(NamedTuple):
    """Makes one example, with every draw from its `rng`."""

    config: AugmentConfig
    image: ImageFormat
    letterbox: bool
    rng: np.random.Generator
    max_objects: int | None = None
    """A mosaic of more objects gives way to its first image alone, so that none is left out."""

    def __call__(self, scene: Scene, another: Callable[[], Scene]) -> Scene:
        config, mosaic = self.config, self.config.mosaic
        joined = None
        if mosaic and self.rng.random() < mosaic.probability:
            joined = self._mosaic([scene, another(), another(), another()], mosaic)
        if mosaic and joined and len(joined.boxes) <= (self.max_objects or math.inf):
            scene, content = joined, joined.bounds
            window = self._zoomed(content, content, mosaic.scale, anywhere=False)
        else:
            scene = self._flipped(scene)
            content, sides = self._jittered(scene, config.jitter)
            window = content.mean(0) + np.outer([-0.5, 0.5], sides)
            window = self._zoomed(window, content, config.scale, config.random_pad)
        image, boxes, classes = self._shown(scene, window, content, self.image.size)
        factors = (self._factor(limit) for limit in (config.saturation, config.brightness))
        image = recoloured(image, self.rng.uniform(-config.hue, config.hue), *factors)
        return Scene(image, self._noisy(boxes), classes)

    def _mosaic(self, scenes: list[Scene], config: MosaicConfig) -> Scene:
        frame = np.array(self.image.size)
        cut = np.round(frame * self.rng.uniform(config.margin, 1 - config.margin, 2)).astype(int)
        tiles = []
        for scene, is_after in zip(scenes, itertools.product((0, 1), repeat=2), strict=True):
            scene = self._flipped(scene)
            content, sides = self._jittered(scene, config.jitter)
            # Each image has a corner at the cut, and the scale that it would have alone.
            size = np.where(is_after, frame - cut, cut)
            sides = sides * np.maximum(size, 1) / frame
            start = np.where(is_after, content[0], content[1] - sides)
            tile = self._shown(scene, np.array([start, start + sides]), content, tuple(size))
            tiles.append(tile._replace(boxes=tile.boxes + np.tile(cut * is_after, 2)))
        images, boxes, classes = zip(*tiles, strict=True)
        image = np.vstack([np.hstack(images[:2]), np.hstack(images[2:])])
        return Scene(image, np.concatenate(boxes), np.concatenate(classes))

    def _jittered(self, scene: Scene, jitter: float) -> tuple[Rectangle, np.ndarray]:
        """What is left of the image, and the sides of the window that is to fill the frame."""
        size, frame = scene.bounds[1], np.array(self.image.size)
        edges = scene.bounds + self.rng.uniform(-jitter, jitter, (2, 2)) * size
        bars = (size / frame).max() * frame - size if self.letterbox else 0
        return np.round(np.clip(edges, 0, size)), np.maximum(edges[1] - edges[0], 1) + bars

    def _zoomed(
        self, window: Rectangle, content: Rectangle, scale: tuple[float, float], anywhere: bool
    ) -> Rectangle:
        sides = (window[1] - window[0]) / self.rng.uniform(*scale)
        spare = np.maximum(sides - (content[1] - content[0]), 0) if anywhere else 0
        shift = self.rng.uniform(-1, 1, (2, 2))
        centre = window.mean(0) + shift[0] * self.config.translate * sides + shift[1] * spare / 2
        return centre + np.outer([-0.5, 0.5], sides)

    def _shown(self, scene: Scene, window: Rectangle, content: Rectangle, size: Size) -> Scene:
        view = View.through(window, content, size)
        return view.show(scene, self.image, self.config.least_visible, self.config.drop_thin)

    def _flipped(self, scene: Scene) -> Scene:
        return scene.mirrored() if self.config.flip and self.rng.random() < 0.5 else scene

    def _factor(self, limit: float) -> float:
        return self.rng.uniform(1, limit) ** self.rng.choice([-1.0, 1.0])

    def _noisy(self, boxes: np.ndarray) -> np.ndarray:
        if not self.config.box_noise:
            return boxes
        shift, growth = self.rng.normal(0, self.config.box_noise, (2, len(boxes), 2))
        sides = boxes[:, 2:] - boxes[:, :2]
        centre, half = boxes[:, :2] + sides * (0.5 + shift), sides * np.exp(growth) / 2
        return np.hstack([centre - half, centre + half])


def recoloured(image: np.ndarray, hue: float, saturation: float, brightness: float) -> np.ndarray:
    """float32 RGB in 0 to 255. `hue` is a share of the circle, and the others are factors."""
    if hue or saturation != 1:
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + 360 * hue) % 360
        hsv[..., 1] = np.minimum(hsv[..., 1] * saturation, 1)
        image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    return np.clip(image * np.float32(brightness), 0, 255)
