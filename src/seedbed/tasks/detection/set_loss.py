"""The loss of detectors that predict a set: each object is matched to one query of its own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from seedbed.config import Config, setting
from seedbed.data import Batch
from seedbed.metrics import Mean
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.hungarian import UNMATCHED, assign_batch
from seedbed.tasks.detection.losses import term


class SetPredictions(NamedTuple):
    """What each decoder layer's queries predict. The last layer's are the model's answer."""

    logits: Float[Array, "batch layers queries outputs"]
    boxes: Float[Array, "batch layers queries 4"]
    """The centre's y and x, the height and the width, as shares of the image without padding."""


class SetTargets(NamedTuple):
    """The class and the box of each slot, in the form of `SetPredictions`. Class 0 is no object."""

    classes: Int[Array, "batch ..."]
    boxes: Float[Array, "batch ... 4"]


class SetMatcher(Config):
    """Matches objects to queries one to one, at the least total cost."""

    class_cost: float = setting("The weight of the class in a pair's cost.", default=1.0, ge=0)
    box_cost: float = setting("The weight of the boxes' L1 distance.", default=5.0, ge=0)
    giou_cost: float = setting("The weight of their generalised IoU.", default=2.0, ge=0)

    def match(
        self,
        class_costs: Float[Array, "batch layers queries outputs"],
        found: Float[Array, "batch layers queries 4"],
        objects: SetTargets,
    ) -> SetTargets:
        """Returns the target of each query in each layer.

        `class_costs` says how badly each query suits each class, which depends on the model's
        kind of class loss.
        """

        def costs_of(class_costs: Array, found: Array, objects: SetTargets) -> Array:
            distance, giou = box_errors(found[:, None], objects.boxes[:, None])
            by_class = class_costs[..., objects.classes].swapaxes(1, 2)
            return self.class_cost * by_class + self.box_cost * distance + self.giou_cost * giou

        costs = jax.vmap(costs_of)(*jax.lax.stop_gradient((class_costs, found)), objects)
        owners = assign_batch(costs, objects.classes > 0)
        classes, wanted = (jax.vmap(lambda x, rows: x[rows])(x, owners) for x in objects)
        return SetTargets(jnp.where(owners == UNMATCHED, 0, classes), wanted)


class SetLoss(Config):
    """A cross-entropy on every query's class, and two losses on the boxes of matched queries."""

    class_weight: float = setting("Multiplies the cross-entropy.", default=1.0, ge=0)
    no_object_weight: float = setting(
        "The weight of an unmatched query in the cross-entropy, where a matched one has 1.",
        default=0.1,
        gt=0,
    )
    box_weight: float = setting("Multiplies the L1 loss of the boxes.", default=5.0, ge=0)
    giou_weight: float = setting("Multiplies their generalised IoU loss.", default=2.0, ge=0)
    auxiliary: bool = setting(
        "Also match and score the predictions of every earlier decoder layer.", default=True
    )

    def terms(
        self, matcher: SetMatcher, found: SetPredictions, objects: SetTargets, batch: Batch
    ) -> dict[str, Mean]:
        """Returns the last layer's terms, and their sums over the earlier layers as `aux_`."""
        if not self.auxiliary:
            found = SetPredictions(*(x[:, -1:] for x in found))
        _, layers, queries, outputs = found.logits.shape
        targets = matcher.match(-jax.nn.softmax(found.logits), found.boxes, objects)
        is_matched = targets.classes > 0
        # The gradient of a gather would be a scatter, which is slow on accelerators.
        is_true = targets.classes[..., None] == jnp.arange(outputs)
        entropy = -jax.nn.log_softmax(found.logits).sum(-1, where=is_true)
        entropy *= jnp.where(is_matched, 1, self.no_object_weight)
        distance, giou = box_errors(found.boxes, targets.boxes)

        count = (objects.classes > 0).sum(1)
        class_count = count + self.no_object_weight * (queries - count)
        by_layer = {
            "class": (self.class_weight * entropy.sum(2), class_count),
            "box": (self.box_weight * distance.sum(2, where=is_matched), count),
            "giou": (self.giou_weight * giou.sum(2, where=is_matched), count),
        }
        terms = {}
        for name, (totals, counts) in by_layer.items():
            terms[name] = term(totals[:, -1], counts, batch)
            if layers > 1:
                terms[f"aux_{name}"] = term(totals[:, :-1].sum(1), counts, batch)
        return terms


def box_errors(found: Float[Array, "... 4"], wanted: Float[Array, "... 4"]) -> tuple[Array, Array]:
    """Returns the L1 distance of centred boxes, and 1 less their generalised IoU."""
    giou = boxes.generalised_iou(boxes.from_centred(found), boxes.from_centred(wanted))
    return jnp.abs(found - wanted).sum(-1), 1 - giou
