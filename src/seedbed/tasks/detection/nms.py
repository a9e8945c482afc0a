"""Non-maximum suppression with fixed shapes, for one image."""

import functools
import math
from typing import Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import pydantic
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.config import Config, Share, setting
from seedbed.nn.ops.platform import target_platform
from seedbed.nn.ops.standard import standard_with_leading_batch
from seedbed.tasks.detection import boxes

COCO_LIMIT = 100
"""The number of detections per image that COCO scores."""

_MAX_COUNT = 100_000
_TILE = 256
_SWEEPS_PER_CHECK = 4  # A GPU waits for its host whenever a loop checks whether it is done.


class NmsResult(NamedTuple):
    """The boxes that were kept, best first. An unused slot has an empty box and a score of -inf."""

    boxes: Float[Array, "count 4"]
    scores: Float[Array, " count"]
    groups: Int[Array, " count"]


def suppress(
    candidates: Float[Array, "groups_or_1 n 4"],
    scores: Float[Array, "groups n"],
    iou: float,
    count: int,
) -> NmsResult:
    """Returns the best `count` boxes that no better kept box of their group overlaps by `iou`.

    A score of -inf marks a box that is not a candidate. Among equal scores, the first box wins.
    """
    # A CPU sorts slowly and loops cheaply, and an export needs a loop of fixed length.
    form = suppress_in_tiles if target_platform() in ("gpu", "tpu") else suppress_greedily
    return form(candidates, scores, iou, count)


def suppress_greedily(
    candidates: Float[Array, "groups_or_1 n 4"],
    scores: Float[Array, "groups n"],
    iou: float,
    count: int,
) -> NmsResult:
    """Takes the best box `count` times, each time removing its group's boxes at `iou` or more."""
    choose = functools.partial(_greedy_indices, count=count)
    if target_platform() == "any":
        kept = standard_with_leading_batch("non_max_suppression", choose)(candidates, scores, iou)
    else:
        kept = choose(candidates, scores, iou)
    return _boxes_at(candidates, scores, kept)


def _greedy_indices(candidates: Array, scores: Array, iou: float, count: int) -> Array:
    """Returns the flat indices of the kept boxes. An unused slot has one past the last."""
    groups = jnp.arange(scores.shape[0])[:, None]
    indices = jnp.arange(scores.shape[1])

    def take_best(remaining: Array, _: None) -> tuple[Array, Array]:
        by_group = remaining.max(1)
        group = by_group.argmax()
        index = remaining[group].argmax()
        group_boxes = candidates[group if len(candidates) > 1 else 0]
        is_suppressed = (boxes.iou(group_boxes[index][None], group_boxes)[0] >= iou) | (
            indices == index
        )
        kept = jnp.where(by_group[group] > -jnp.inf, group * len(indices) + index, scores.size)
        return jnp.where((groups == group) & is_suppressed, -jnp.inf, remaining), kept

    return lax.scan(take_best, scores, length=count)[1]


def _boxes_at(candidates: Array, scores: Array, indices: Array) -> NmsResult:
    """Returns the candidates at flat indices. One that is out of range is an unused slot."""
    is_used, per_group = indices < scores.size, scores.shape[1]
    groups = jnp.where(is_used, lax.div(indices, per_group), 0)
    rows = indices if len(candidates) > 1 else indices - groups * per_group
    return NmsResult(
        jnp.where(is_used[:, None], jnp.take(candidates.reshape(-1, 4), rows, 0, mode="clip"), 0),
        jnp.where(is_used, jnp.take(scores.ravel(), indices, mode="clip"), -jnp.inf),
        groups,
    )


def suppress_in_tiles(
    candidates: Float[Array, "groups_or_1 n 4"],
    scores: Float[Array, "groups n"],
    iou: float,
    count: int,
    tile: int = _TILE,
) -> NmsResult:
    """Gives the result of `suppress_greedily`, but decides on a whole tile of boxes at a time.

    It goes through the candidates from the best down, until it has kept `count` or none is left.
    """
    order = jnp.argsort(-scores.ravel(), stable=True)
    order = jnp.pad(order, (0, -len(order) % tile), constant_values=len(order)).reshape(-1, tile)
    tile_has_candidates = (scores > -jnp.inf).sum() > tile * jnp.arange(len(order) + 1)
    boxes_at = functools.partial(_boxes_at, candidates, scores)

    def clashes(a: NmsResult, b: NmsResult) -> Array:
        return (boxes.iou(a.boxes, b.boxes) >= iou) & (a.groups[:, None] == b.groups)

    def has_more(state: tuple[Array, Array]) -> Array:
        number, kept = state
        return tile_has_candidates[number] & (kept[-1] == scores.size)

    def add_tile(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, kept = state
        new = boxes_at(order[number])
        is_open = (new.scores > -jnp.inf) & ~clashes(boxes_at(kept), new).any(0)
        survives = _survivors(is_open, jnp.triu(clashes(new, new), 1))
        slots = jnp.where(survives, (kept < scores.size).sum() + survives.cumsum() - 1, count)
        return number + 1, kept.at[slots].set(order[number], mode="drop", unique_indices=True)

    _, kept = lax.while_loop(has_more, add_tile, (jnp.array(0), jnp.full(count, scores.size)))
    return boxes_at(kept)


def _survivors(is_open: Bool[Array, " n"], removes: Bool[Array, "n n"]) -> Bool[Array, " n"]:
    """Returns the open boxes that no surviving box `removes`. A box removes only later ones.

    Each sweep settles at least one more box, and usually a few sweeps settle all of them.
    """

    def sweep(state: tuple[Array, Array]) -> tuple[Array, Array]:
        after, _ = state
        for _ in range(_SWEEPS_PER_CHECK):
            before, after = after, is_open & ~(removes & after[:, None]).any(0)
        return after, (before != after).any()

    return lax.while_loop(lambda state: state[1], sweep, (is_open, jnp.array(True)))[0]


class SelectionConfig(Config):
    """Selects the detections of an image by their scores and by non-maximum suppression."""

    min_score: Share = setting("A detection must score above this.", default=0.05)
    candidates: pydantic.PositiveInt | Literal["all"] = setting(
        "The number of top-scoring boxes per class that enter suppression, or `all`.", default=5000
    )
    iou: float = setting(
        "A box is removed if its IoU with a better box of its class is at least this.",
        default=0.5,
        gt=0,
        le=1,
    )
    count: int | None = setting(
        "The maximum number of detections per image. If unset, it is COCO's 100. If an image has "
        "more objects than that, it is twice their number, rounded up to hundreds.",
        default=None,
        ge=1,
        le=_MAX_COUNT,
    )
    fitted_count: int | None = setting(
        "This is filled in along with an unset `count`. While the two are equal, `count` also "
        "grows when a denser split is scored.",
        default=None,
        ge=1,
    )

    @property
    def limit(self) -> int:
        """The maximum number of detections per image, which has a default before data is seen."""
        return self.count or COCO_LIMIT

    def for_objects(self, most: int) -> Self:
        """Makes room for images of `most` objects, unless the user stated the count."""
        if self.count not in (None, self.fitted_count):
            return self
        count = self.limit
        if most > count:
            # Duplicates and false detections take up slots too.
            count = min(COCO_LIMIT * math.ceil(2 * most / COCO_LIMIT), _MAX_COUNT)
        return self.replace(count=count, fitted_count=count)

    def select(
        self, found: Float[Array, "n classes_or_1 4"], scores: Float[Array, "n classes"]
    ) -> NmsResult:
        """Returns one image's detections. Their groups are classes, and an unused slot scores 0."""
        scores = jnp.where(scores > self.min_score, scores, -jnp.inf).T
        if self.candidates == "all" or self.candidates >= len(found):
            candidates = found.swapaxes(0, 1)
        else:
            scores, rows = lax.top_k(scores, self.candidates)
            if found.shape[1] == 1:
                candidates = found[:, 0][rows]
            else:
                candidates = jax.vmap(lambda x, i: x[i], (1, 0))(found, rows)
        kept = suppress(candidates, scores, self.iou, self.limit)
        return kept._replace(scores=jnp.maximum(kept.scores, 0))
