"""Mosaics, blends, random windows and colour changes for training images."""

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
_Gain = Annotated[float, pydantic.Field(ge=0, le=1)]

_MIXUP_ALPHA = 8


class MosaicConfig(Config):
    """Combines four images into one, cropped so that they meet at a random point."""

    probability: float = setting(
        "The probability that an example is a mosaic.", default=0.75, gt=0, le=1
    )
    margin: float = setting(
        "The meeting point stays this fraction of the mosaic away from its edges.",
        default=0.2,
        ge=0,
        le=0.5,
    )
    size: int = setting(
        "The mosaic's side, in frames. With 2, as in Scaled-YOLOv4, it has room for four whole "
        "images, and the frame shows its middle.",
        default=1,
        ge=1,
        le=2,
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
    mixup: float = setting(
        "The probability that an example is blended with another, and has the objects of both. "
        "Its share is drawn from Beta(8, 8).",
        default=0.0,
        ge=0,
        le=1,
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
    hsv_gains: tuple[_Gain, _Gain, _Gain] = setting(
        "Multiplies hue, saturation and value by random factors within this much of 1, as "
        "Scaled-YOLOv4 does.",
        default=(0.0, 0.0, 0.0),
    )

    def inert_settings(self) -> dict[str, str]:
        inert = {}
        if self.mosaic and self.mosaic.probability == 1:
            inert = dict.fromkeys(("jitter", "scale", "random_pad"), "every example is a mosaic")
        if not self.least_visible:
            inert["drop_thin"] = "least_visible is 0"
        return inert


class Augmenter(NamedTuple):
    """Augments one example. All random draws come from `rng`."""

    config: AugmentConfig
    image: ImageFormat
    letterbox: bool
    rng: np.random.Generator
    max_objects: int | None = None
    """A mosaic or blend with more objects gives way to its first image, so that none is lost."""

    def __call__(self, scene: Scene, another: Callable[[], Scene]) -> Scene:
        """Returns the augmented scene. `another` fetches a random scene to combine it with."""
        config = self.config
        scene = self._framed(scene, another)
        if config.mixup and self.rng.random() < config.mixup:
            scene = self._blended(scene, self._framed(another(), another))
        factors = (self._factor(limit) for limit in (config.saturation, config.brightness))
        image = recoloured(scene.image, self.rng.uniform(-config.hue, config.hue), *factors)
        if any(config.hsv_gains):
            image = with_hsv_gains(image, 1 + self.rng.uniform(-1, 1, 3) * config.hsv_gains)
        return Scene(image, self._noisy(scene.boxes), scene.classes)

    def _framed(self, scene: Scene, another: Callable[[], Scene]) -> Scene:
        """Returns a random window on the scene, or on a mosaic that includes it."""
        config = self.config
        mosaic = config.mosaic
        joined = None
        if mosaic and self.rng.random() < mosaic.probability:
            joined = self._mosaic([scene, another(), another(), another()], mosaic)
        if mosaic and joined and len(joined.boxes) <= (self.max_objects or math.inf):
            scene, content = joined, joined.bounds
            middle = content.mean(0) + np.outer([-0.5, 0.5], self.image.size)
            window = self._zoomed(middle, content, mosaic.scale, anywhere=False)
        else:
            scene = self._flipped(scene)
            content, sides = self._jittered(scene, config.jitter)
            window = content.mean(0) + np.outer([-0.5, 0.5], sides)
            window = self._zoomed(window, content, config.scale, config.random_pad)
        return self._shown(scene, window, content, self.image.size)

    def _blended(self, first: Scene, second: Scene) -> Scene:
        boxes = np.concatenate([first.boxes, second.boxes])
        if len(boxes) > (self.max_objects or math.inf):
            return first
        share = self.rng.beta(_MIXUP_ALPHA, _MIXUP_ALPHA)
        image = cv2.addWeighted(first.image, share, second.image, 1 - share, 0)
        return Scene(image, boxes, np.concatenate([first.classes, second.classes]))

    def _mosaic(self, scenes: list[Scene], config: MosaicConfig) -> Scene:
        frame = np.array(self.image.size)
        whole = config.size * frame
        cut = np.round(whole * self.rng.uniform(config.margin, 1 - config.margin, 2)).astype(int)
        tiles = []
        for scene, is_after in zip(scenes, itertools.product((0, 1), repeat=2), strict=True):
            scene = self._flipped(scene)
            content, sides = self._jittered(scene, config.jitter)
            # Each image has a corner at the cut, and the scale that it would have alone.
            size = np.where(is_after, whole - cut, cut)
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


def with_hsv_gains(image: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Multiplies the hue, saturation and value of a float32 RGB image with values from 0 to 255."""
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV) * gains.astype(np.float32)
    hsv[..., 0] = hsv[..., 0] % 360
    return cv2.cvtColor(np.minimum(hsv, np.array([360, 1, 255], np.float32)), cv2.COLOR_HSV2RGB)
