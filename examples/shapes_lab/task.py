"""A task that finds the centre of the shape. Seedbed's own step and loop train it."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from seedbed.backbones import Backbone, BackboneConfig
from seedbed.config import setting
from seedbed.data import Batch, Example, Fetch
from seedbed.metrics import Mean, Metric
from seedbed.nn import Conv, Mode, VarianceScaling
from seedbed.task import Outline, Panel, ScoredSplit, Task, TaskConfig, Tile, panels
from shapes_lab.source import RADIUS, SIDE


class Locate(TaskConfig):
    """The task's settings, with its contact sheet and its panels for the report."""

    backbone: BackboneConfig = setting("The network whose top level gives the heat map.")
    tolerance: float = setting("A guess within this many pixels is a hit.", default=1.0, gt=0)

    evaluation_only = ("tolerance",)  # So a resumed run may change it.

    def build(self) -> Task:
        return _Locate(self)

    def preview_tile(self, example: Example, caption: str) -> Tile:
        """Draws a box around the target, so that `seedbed data` shows whether it fits the shape."""
        box = np.concatenate([example["centre"] - RADIUS, example["centre"] + RADIUS])
        return Tile([255 * example["image"]], caption, [Outline(box, class_id=0, name="target")])

    def report_panels(self, split: ScoredSplit) -> Iterator[Panel]:
        """Shows in `seedbed report` how far off the guesses are, and the worst of them."""
        errors = {}
        for batch, predictions in split.predictions():
            distances = np.linalg.norm(predictions["centre"] - batch["centre"], axis=1)
            for row in np.flatnonzero(batch["valid"]):
                errors[int(batch["id"][row])] = float(distances[row])

        ordered = np.sort(list(errors.values()))
        yield panels.KeyScores({"distance": ordered.mean(), "largest distance": ordered[-1]})
        hits = panels.Curve("all shapes", ordered, np.arange(1, len(ordered) + 1) / len(ordered))
        yield panels.Chart("Hits by tolerance", "tolerance in pixels", "share of hits", [hits])

        cards = []
        for index in sorted(errors, key=errors.__getitem__, reverse=True)[:6]:
            record = split.source.read(index)
            caption = panels.Caption("missed", record["label"], errors[index])
            cards.append(panels.Card(record["image"], split.source.place(index), [caption]))
        yield panels.Heading("Worst guesses, with their distance in pixels")
        yield panels.Gallery(cards)


class _Locator(nnx.Module):
    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.level = max(backbone.channels)
        self.heat = Conv(backbone.channels[self.level], 1, (3, 3), init=VarianceScaling(fan="in"))

    def __call__(self, images: Array, mode: Mode) -> Array:
        """Returns the heat map's centre of mass, as (y, x) in pixels."""
        heat = self.heat(self.backbone(images, mode)[self.level])
        places = (np.indices(heat.shape[1:3]).reshape(2, -1).T + 0.5) * 2**self.level
        return jax.nn.softmax(heat.reshape(len(heat), -1)) @ places.astype(heat.dtype)


class _Locate(Task):
    def __init__(self, config: Locate) -> None:
        self.config = config

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        record = fetch(index)
        image, (y, x) = record["image"], record["centre"]
        if training and rng.random() < 0.5:
            image, x = image[:, ::-1], SIDE - x
        return {"image": image.astype(np.float32) / 255, "centre": np.array([y, x], np.float32)}

    def blank_example(self) -> Example:
        return {"image": np.zeros((SIDE, SIDE, 3), np.float32), "centre": np.zeros(2, np.float32)}

    def build_model(self, rngs: nnx.Rngs) -> _Locator:
        return _Locator(self.config.backbone.build_for((SIDE, SIDE, 3), rngs))

    def forward(self, model: _Locator, batch: Batch, mode: Mode) -> Array:
        return model(batch["image"].astype(mode.dtype), mode)

    def loss(self, outputs: Array, batch: Batch) -> dict[str, Mean]:
        # `valid` is false on padding rows, which must count for nothing.
        return {"centre": Mean.of(jnp.abs(outputs - batch["centre"]).sum(1), batch["valid"])}

    def metrics(self, outputs: Array, batch: Batch) -> dict[str, Metric]:
        distance = jnp.linalg.norm(outputs - batch["centre"], axis=1)
        return {
            "distance": Mean.of(distance, batch["valid"]),
            "hits": Mean.of(distance < self.config.tolerance, batch["valid"]),
        }

    def predictions(self, outputs: Array, batch: Batch) -> dict[str, Array]:
        return {"centre": outputs}
