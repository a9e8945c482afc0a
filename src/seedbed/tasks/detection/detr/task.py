"""DETR's examples, loss and decoding."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.data import Batch, Example, Fetch
from seedbed.metrics import Mean
from seedbed.nn import Mode
from seedbed.nn.ops.local import per_example
from seedbed.scores import Scores
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.detr.augment import fitted_size
from seedbed.tasks.detection.detr.model import Detr
from seedbed.tasks.detection.detr.settings import DetrSettings
from seedbed.tasks.detection.nms import NmsResult
from seedbed.tasks.detection.preparation import Placement
from seedbed.tasks.detection.set_loss import SetPredictions, SetTargets
from seedbed.tasks.detection.task import Detection


class Outputs(NamedTuple):
    """The queries' predictions, and the factors that turn their boxes into pixels."""

    found: SetPredictions
    sides: Float[Array, "batch 1 4"]


class DetrTask(Detection):
    """Trains DETR. In a batch, `extent` is the height and width that an image covers."""

    def __init__(self, config: DetrSettings) -> None:
        super().__init__(config)
        self.config = config

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        config = self.config
        record = fetch(index)
        size, frame = record["image"].shape[:2], config.image.size
        if training:
            record = self._distorted(record, config.augment, rng)
            placement = config.augment.place(size, frame, config.shortest_side, rng)
        else:
            scaled = fitted_size(size, frame, config.shortest_side)
            placement = Placement(size, scaled, scaled)
        return self._placed(record, placement)

    def build_model(self, rngs: nnx.Rngs) -> Detr:
        return Detr(self.config, rngs)

    def forward(self, model: Detr, batch: Batch, mode: Mode) -> Outputs:
        extents = jnp.maximum(batch["extent"], 1)  # A row that pads a batch may be all zeros.
        found = model(self.images(batch, mode), extents, mode)
        return Outputs(found, jnp.tile(extents, 2)[:, None].astype(jnp.float32))

    def loss(self, outputs: Outputs, batch: Batch) -> dict[str, Mean]:
        objects = SetTargets(batch["classes"], boxes.to_centred(batch["boxes"] / outputs.sides))
        return self.config.loss.terms(self.config.matching, outputs.found, objects, batch)

    def candidates(self, outputs: Outputs) -> tuple[Array, Array]:
        logits, centred = (x[:, -1] for x in outputs.found)
        scores = jax.nn.softmax(logits)[..., self._outputs]
        return boxes.from_centred(centred) * outputs.sides, scores

    def detections(self, outputs: Outputs) -> tuple[NmsResult, None]:
        found, scores = self.candidates(outputs)
        return per_example(self.config.detections.select_queries)(found, scores), None

    def preprocessing(self) -> Scores:
        described = super().preprocessing()
        described["extent"] = "The resized height and width."
        described["fit"] = "shortest_side"
        if side := self.config.shortest_side:
            described["shortest_side"] = side
            described["placement"] += " Its shorter side is at most `shortest_side`."
        return described

    def _without_objects(self, placement: Placement) -> Example:
        extent = np.array(placement.frame, np.int32)
        return super()._without_objects(placement) | {"extent": extent}
