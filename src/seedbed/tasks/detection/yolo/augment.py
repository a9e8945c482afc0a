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
    """Combines four images into one, cropped so that they meet at a random point."""

    probability: float = setting(
        "The probability that an example is a mosaic.", default=0.75, gt=0, le=1
    )
    margin: float = setting(
        "The meeting point stays this fraction of the image away from its edges.",
        default=0.2,
        ge=0,
        le=0.5,
    )
    jitter: _Jitter = setting("The jitter of each of the four images.", default=0.0)
    scale: Bounds = setting(
        "The range of the zoom that is applied to the finished mosaic.", default=(1.0, 1.0)
    )


class AugmentConfig(Config):
    """YOLO's augmentation of training images."""

    flip: bool = setting("Whether to flip half of the images horizontally.", default=True)
    jitter: _Jitter = setting(
        "Moves each edge in or out by up to this fraction of the image.", default=0.0
    )
    scale: Bounds = setting(
        "The range of the random zoom, which follows the jitter.", default=(1.0, 1.0)
    )
    translate: float = setting(
        "Shifts the image by up to this fraction, after the zoom.", default=0.0, ge=0, le=1
    )
    random_pad: bool = setting(
        "Whether an image that is smaller than the frame is placed at random instead of centred.",
        default=False,
    )
    mosaic: MosaicConfig | None = setting(
        "Combines four images into one. A mosaic has its own jitter and scale.", default=None
    )
    least_visible: float = setting(
        "An object is dropped if no more than this fraction of it is visible. Above 0, it is also "
        "dropped if it is cropped to a sliver: under 2 pixels, or over 20 times as long as wide.",
        default=0.1,
        ge=0,
        lt=1,
    )
    drop_thin: bool = setting(
        "Whether `least_visible` also drops an object that is a sliver without being cropped, as "
        "Model Garden does.",
        default=True,
    )
    box_noise: float = setting(
        "The standard deviation of random shifts and scalings of each box, relative to its size.",
        default=0.0,
        ge=0,
        le=1,
    )
    hue: float = setting(
        "Rotates the hue by up to this fraction of the colour circle.", default=0.0, ge=0, le=1
    )
    saturation: _Factor = setting(
        "Multiplies or divides the saturation by up to this factor.", default=1.0
    )
    brightness: _Factor = setting(
        "Multiplies or divides the brightness by up to this factor.", default=1.0
    )

    def inert_settings(self) -> dict[str, str]:
        if self.mosaic is None or self.mosaic.probability < 1:
            return {}
        return dict.fromkeys(("jitter", "scale", "random_pad"), "every example is a mosaic")


class Augmenter(NamedTuple):
    """Augments one example. All random draws come from `rng`."""

    config: AugmentConfig
    image: ImageFormat
    letterbox: bool
    rng: np.random.Generator
    max_objects: int | None = None
    """A mosaic with more objects is replaced by its first image, so that no object is lost."""

    def __call__(self, scene: Scene, another: Callable[[], Scene]) -> Scene:
        """Returns the augmented scene. `another` fetches a random scene, for a mosaic."""
        config = self.config
        mosaic = config.mosaic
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
        """Returns what remains of the image, and the size of the window that fills the frame."""
        size = scene.bounds[1]
        frame = np.array(self.image.size)
        edges = scene.bounds + self.rng.uniform(-jitter, jitter, (2, 2)) * size
        bars = (size / frame).max() * frame - size if self.letterbox else 0
        return np.round(np.clip(edges, 0, size)), np.maximum(edges[1] - edges[0], 1) + bars

    def _zoomed(
        self, window: Rectangle, content: Rectangle, scale: tuple[float, float], anywhere: bool
    ) -> Rectangle:
        """Zooms and shifts a window. With `anywhere`, it also moves within the spare room."""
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
        centre = boxes[:, :2] + sides * (0.5 + shift)
        half = sides * np.exp(growth) / 2
        return np.hstack([centre - half, centre + half])


def recoloured(image: np.ndarray, hue: float, saturation: float, brightness: float) -> np.ndarray:
    """Changes the colours of a float32 RGB image with values from 0 to 255.

    `hue` is a fraction of the colour circle, and `saturation` and `brightness` are factors.
    """
    if hue or saturation != 1:
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        hsv[..., 0] = (hsv[..., 0] + 360 * hue) % 360
        hsv[..., 1] = np.minimum(hsv[..., 1] * saturation, 1)
        image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
    return np.clip(image * np.float32(brightness), 0, 255)
