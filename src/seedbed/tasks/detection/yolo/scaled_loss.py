"""The loss of Scaled-YOLOv4 (Wang et al., 2021), as Model Garden implements it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.data import Batch
from seedbed.metrics import Mean
from seedbed.tasks.detection.losses import term
from seedbed.tasks.detection.yolo.grid import Grid
from seedbed.tasks.detection.yolo.loss import overlap
from seedbed.tasks.detection.yolo.model import Outputs
from seedbed.tasks.detection.yolo.settings import YoloSettings

# The published weights were tuned for these, and the loss is rescaled to suit other numbers.
_USUAL_CLASSES = 80
_USUAL_LEVELS = 3


def scaled_loss(
    config: YoloSettings,
    grid: Grid,
    outputs: Outputs,
    boxes: Float[Array, "batch objects 4"],
    chosen: Bool[Array, "batch objects shapes"],
    batch: Batch,
) -> dict[str, Mean]:
    """Returns the objectness loss, and each level's box and class losses as means over its pairs.

    A pair is an object and one of the anchors that it is assigned to.
    """
    loss = config.loss
    image_totals = functools.partial(_totals, config, grid)
    totals, pairs = jax.vmap(image_totals)(outputs, boxes, batch["classes"] - 1, chosen)
    factor = loss.weight * _USUAL_LEVELS / len(config.level_range)
    objectness = (totals["object"] * loss.object_weights(grid)).sum(1)
    terms = {"object": term(factor * objectness, jnp.ones(len(outputs)), batch)}
    for name, weight in (("box", loss.box_weight), ("class", loss.class_weight / _USUAL_CLASSES)):
        for index, level in enumerate(config.level_range):
            weighted = factor * weight * totals[name][:, index]
            terms[f"{name}{level}"] = term(weighted, pairs[:, index], batch)
    return terms


def _totals(
    config: YoloSettings,
    grid: Grid,
    outputs: Float[Array, "anchors values"],
    boxes: Float[Array, "objects 4"],
    classes: Int[Array, " objects"],
    chosen: Bool[Array, "objects shapes"],
) -> tuple[dict[str, Float[Array, " levels"]], Int[Array, " levels"]]:
    """Returns one image's unweighted losses, and its number of pairs, by level."""
    loss = config.loss
    rows, is_pair = grid.rows_around(boxes[:, :2])
    if not config.assignment.neighbours:
        rows, is_pair = rows[:, :1], is_pair[:, :1]
    is_pair &= chosen[:, None]

    # Boxes are compared in cells, which are square even if the image is not.
    in_cells = np.tile(grid.cells, 2).astype(np.float32)
    found = grid.decode(outputs[:, :4])[rows] * in_cells
    fits = overlap(boxes[:, None, None] * in_cells, found, loss.overlap)

    logits = outputs[:, 5:][rows]
    is_true = classes[:, None, None, None] == np.arange(logits.shape[-1])
    targets = is_true * (1 - loss.label_smoothing) + loss.label_smoothing / 2
    by_class = optax.sigmoid_binary_cross_entropy(logits, targets).sum(-1)

    confidences = 1 + loss.overlap_share * (jnp.maximum(lax.stop_gradient(fits), 0) - 1)
    targets = _spread(confidences, jnp.where(is_pair, rows, len(outputs)), len(outputs))
    by_anchor = optax.sigmoid_binary_cross_entropy(outputs[:, 4], targets)

    def by_level(values: Array) -> Array:
        return values.sum((0, 1), where=is_pair).reshape(-1, grid.per_level).sum(1)

    totals = {
        "box": by_level(1 - fits),
        "class": by_level(by_class),
        "object": jnp.stack([by_anchor[span].mean() for span in grid.level_spans()]),
    }
    return totals, by_level(is_pair)


def _spread(values: Array, rows: Array, size: int) -> Float[Array, " size"]:
    """Writes values to their rows among zeros, and drops those that are out of range.

    The last value for a row wins, which a plain scatter would leave to chance on a GPU.
    """
    last = jnp.full(size, -1).at[rows.ravel()].max(jnp.arange(rows.size), mode="drop")
    return jnp.where(last >= 0, values.ravel()[last], 0)
