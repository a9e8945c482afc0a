"""YOLO's examples, loss and decoding."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from seedbed.data import Batch, Example, Fetch, Record
from seedbed.data.objects.annotations import Objects
from seedbed.metrics import Mean
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.tasks.detection.losses import term
from seedbed.tasks.detection.task import Detection
from seedbed.tasks.detection.yolo.augment import Augmenter
from seedbed.tasks.detection.yolo.framing import GREY, Scene, View
from seedbed.tasks.detection.yolo.grid import centred, corners
from seedbed.tasks.detection.yolo.model import Outputs, Yolo, class_scores
from seedbed.tasks.detection.yolo.scaled_loss import scaled_loss
from seedbed.tasks.detection.yolo.settings import YoloSettings


class YoloTask(Detection):
    """Trains YOLO, and decodes its outputs into detections.

    The head has no background output, so class 1 of a batch is the head's first class.
    """

    def __init__(self, config: YoloSettings) -> None:
        super().__init__(config)
        self.config = config
        self.grid = config.grid()

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        config = self.config
        scene = self._scene(fetch(index))
        size = scene.image.shape[:2]
        view = View.whole(size, config.image.size, config.letterbox)
        if training:
            limit = config.object_limit if config.excess_objects == "refuse" else None
            augment = Augmenter(config.augment, config.image, config.letterbox, rng, limit)
            scene = augment(scene, lambda: self._scene(fetch(int(rng.integers(len(fetch))))))
        else:
            scene = view.show(scene, config.image)
        count = min(len(scene.boxes), config.object_limit)
        padding = config.object_limit - count
        return {
            "image": scene.image,
            "size": np.array(size, np.int32),
            "scale": view.scale.astype(np.float32),
            "offset": view.target[0].astype(np.float32),
            "boxes": np.pad(scene.boxes[:count].astype(np.float32), ((0, padding), (0, 0))),
            "classes": np.pad(scene.classes[:count], (0, padding)),
            "left_out": np.int32(len(scene.boxes) - count),
        }

    def blank_example(self) -> Example:
        extra = {"offset": np.zeros(2, np.float32), "left_out": np.int32(0)}
        return super().blank_example() | extra

    def build_model(self, rngs: nnx.Rngs) -> Yolo:
        config = self.config
        return Yolo(
            config.backbone.build_for((*config.image.size, 3), rngs),
            config.neck,
            levels=config.level_range,
            anchors_per_level=config.anchors_per_level,
            classes=config.head_size,
            prior_bias=config.prior_bias,
        )

    def forward(self, model: Yolo, batch: Batch, mode: Mode) -> Outputs:
        return model(self.images(batch, mode), mode)

    def loss(self, outputs: Outputs, batch: Batch) -> dict[str, Mean]:
        boxes = centred(batch["boxes"], self.config.image.size)
        classes = batch["classes"]
        assign = jax.vmap(self.config.assignment.chosen, (0, None))
        chosen = assign(boxes[..., 2:], self.grid.shapes) & (classes > 0)[..., None]
        if self.config.loss.kind == "scaled":
            return scaled_loss(self.config, self.grid, outputs, boxes, chosen, batch)
        image_loss = functools.partial(self.config.loss, self.grid)
        totals = jax.vmap(image_loss)(outputs, boxes, classes - 1, chosen)
        return {name: term(x, jnp.ones(len(x)), batch) for name, x in totals.items()}

    def training_scores(self, outputs: Outputs, batch: Batch) -> dict[str, Mean]:
        """Counts the excess objects of mosaics and blends, which no warning can foresee."""
        if self.config.images_per_example == 1 or self.config.excess_objects == "refuse":
            return {}
        return {"objects_left_out": term(batch["left_out"], jnp.ones(len(outputs)), batch)}

    def candidates(self, outputs: Outputs) -> tuple[Array, Array]:
        found = corners(self.grid.decode(outputs[..., :4]), self.config.image.size)
        return found, class_scores(outputs)[..., : len(self.config.outputs)]

    def predictions(self, outputs: Outputs, batch: Batch) -> dict[str, Array]:
        found = super().predictions(outputs, batch)
        bars = jnp.tile(batch["offset"] / batch["scale"], 2)[:, None]
        return found | {"boxes": found["boxes"] - bars}

    def preprocessing(self) -> Scores:
        if self.config.letterbox:
            fit, placement = "centre", "It keeps its shape, in the centre."
        else:
            fit, placement = "stretch", "It is stretched over the frame."
        return super().preprocessing() | {
            "placement": placement,
            "fit": fit,
            "fill": [GREY] * 3,
            "offset": "Its top left corner in the frame, as (y, x).",
        }

    def _scene(self, record: Record) -> Scene:
        objects = record.get("objects") or Objects.of([])
        objects = objects.where(~objects.is_crowd)
        classes = self._outputs[self._classes.ids_of(objects.categories)]
        return Scene(record["image"], objects.boxes, classes)
