"""Names the arrays of Trax's language models and optimizers, which Trax stores as bare lists."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from seedbed.nn import Arrays
from seedbed.optim.adafactor import Adafactor
from seedbed.optim.adaptive import RmsProp
from seedbed.optim.optimizers import Adam, OptimizerConfig, Sgd
from seedbed.optim.sm3 import Sm3
from seedbed.pretrained.upstream import Slot
from seedbed.pretrained.weights import Shapes

_Shape = tuple[int, ...]

_BLOCK = (
    "attention/norm",
    *(f"attention/heads/{name}" for name in ("query", "key", "value", "out")),
    *("mlp/norm", "mlp/hidden", "mlp/out"),
)
_AFTER_BLOCKS = ("norm", "prolong", "conv", "sru", "head")


class _Stored(NamedTuple):
    """One of the arrays that an optimizer keeps for a parameter."""

    slot: str | None
    """Its name, or None if it describes a batch axis that Seedbed's parameter does not have."""
    shape: _Shape
    sign: int = 1
    is_squares: bool = False


def paths_in_order(shapes: Shapes) -> list[str]:
    """Returns the model's paths in the order in which Trax lists its weights."""
    depth = len({path.split("/")[1] for path in shapes if path.startswith("blocks/")})
    blocks = [f"blocks/block{number}/{layer}" for number in range(depth) for layer in _BLOCK]
    layers = ["shorten", *blocks, *_AFTER_BLOCKS]
    positions = sorted(path for path in shapes if path.startswith("embedding/positions/"))
    leaves = [f"{layer}/{leaf}" for layer in layers for leaf in ("kernel", "scale", "bias")]
    return [path for path in ("embedding/tokens", *positions, *leaves) if path in shapes]


def named_weights(flat: Sequence[np.ndarray], shapes: Shapes) -> Arrays:
    """Returns the weights by path, given as many as `paths_in_order` lists."""
    named = dict(zip(paths_in_order(shapes), flat, strict=True))
    return {path: x[0] if _has_batch_axis(x, shapes[path]) else x for path, x in named.items()}


def named_slots(
    flat: Sequence[np.ndarray],
    weights: Sequence[np.ndarray],
    shapes: Shapes,
    optimizer: OptimizerConfig,
) -> dict[str, Arrays] | None:
    """Returns the optimizer's arrays by slot and path, or None if they are another optimizer's."""
    expected = []
    for path, weight in zip(paths_in_order(shapes), weights, strict=True):
        is_batched = _has_batch_axis(weight, shapes[path])
        expected += [(path, is_batched, x) for x in _stored(optimizer, weight.shape, is_batched)]
    if [stored.shape for _, _, stored in expected] != [array.shape for array in flat]:
        return None
    slots: dict[str, Arrays] = {}
    for (path, is_batched, stored), array in zip(expected, flat, strict=True):
        # Only this tells RMSProp's state from Momentum's, which has the same shapes.
        if stored.is_squares and (array < 0).any():
            return None
        if stored.slot:
            kept = array[0] if is_batched and array.ndim > 1 else array
            slots.setdefault(stored.slot, {})[path] = -kept if stored.sign < 0 else kept
    return slots


def _has_batch_axis(weight: np.ndarray, shape: _Shape) -> bool:
    """Trax's tables of positions have a first axis of size 1, in some or all of its releases."""
    return weight.ndim == len(shape) + 1 and len(weight) == 1


def _stored(optimizer: OptimizerConfig, shape: _Shape, is_batched: bool) -> Iterator[_Stored]:
    """Yields what Trax's form of the optimizer stores for a weight of this shape, in its order."""
    squares = _Stored(Slot.SECOND_MOMENT, shape, is_squares=True)
    match optimizer:
        case Adam():
            yield from (_Stored(Slot.FIRST_MOMENT, shape), squares)
        case RmsProp():
            yield squares
        case Sgd() if optimizer.momentum:
            yield _Stored(Slot.MOMENTUM, shape)
        case Adafactor():
            if optimizer.factored and len(shape) >= 2:
                yield squares._replace(slot=Slot.ROW_MOMENT, shape=shape[:-1])
                yield squares._replace(slot=Slot.COLUMN_MOMENT, shape=(*shape[:-2], shape[-1]))
            else:
                yield squares
            if optimizer.momentum:
                yield _Stored(Slot.UPDATE_AVERAGE, shape, sign=-1)  # Trax subtracts it.
        case Sm3():
            yield from _stored_by_sm3(optimizer, shape, is_batched)


def _stored_by_sm3(sm3: Sm3, shape: _Shape, is_batched: bool) -> Iterator[_Stored]:
    if sm3.momentum:
        is_average = sm3.momentum_type == "average"
        yield _Stored(Slot.UPDATE_AVERAGE if is_average else Slot.MOMENTUM, shape)
    for field in ("squares", "sums") if sm3.beta2 < 1 else ("squares",):
        for axis, size in enumerate(shape, start=-1 if is_batched else 0):
            yield _Stored(f"{field}/axis{axis}" if axis >= 0 else None, (size,), is_squares=True)
