"""Low-rank adapters (Hu et al., 2022), which fine-tune dense layers whose kernels stay frozen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn.initializers import Constant, VarianceScaling, parameter

_PART = "/adapter/"
_NAMES = ("down_kernel", "up_kernel", "gain")
_DOWN_INIT = VarianceScaling(scale=1 / 3, fan="in", distribution="uniform")  # As in PEFT.


class Adapter(nnx.Module):
    """A change of low rank to a dense layer's kernel, which starts at zero.

    Its `gain` is stored beside its weights, so that the arrays alone suffice to merge it.
    """

    def __init__(self, inputs: int, outputs: int, rank: int, gain: float) -> None:
        # With these names, rules for weight decay and sharding treat them like other kernels.
        self.down_kernel = parameter((inputs, rank), _DOWN_INIT)
        self.up_kernel = parameter((rank, outputs), Constant(0))
        self.gain = parameter((), Constant(gain), nnx.Variable)
        freeze(self.gain)

    def __call__(self, x: Float[Array, "rows inputs"]) -> Float[Array, "rows outputs"]:
        down, up, gain = (getattr(self, name)[...].astype(x.dtype) for name in _NAMES)
        return (x @ down * gain) @ up


def freeze(variable: nnx.Variable[Any]) -> None:
    """Marks a variable that training never changes, whatever the optimizer's rules say."""
    variable.set_metadata("is_frozen", True)


def without_adapters(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries that belong to no adapter."""
    return {path: array for path, array in arrays.items() if not _adapted_layer(path, arrays)}


def merged(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the weights of the same function without adapters, by adding each to its kernel."""
    result = without_adapters(arrays)
    for layer in {_adapted_layer(path, arrays) for path in arrays} - {None}:
        down, up, gain = (np.asarray(arrays[f"{layer}{_PART}{name}"]) for name in _NAMES)
        result[f"{layer}/kernel"] = np.asarray(arrays[f"{layer}/kernel"]) + gain * (down @ up)
    return result


def _adapted_layer(path: str, arrays: Mapping[str, Any]) -> str | None:
    """Returns the layer whose adapter has this path. A user's own `adapter` has other parts."""
    layer = path.rpartition(_PART)[0]
    parts = ("/kernel", *(_PART + name for name in _NAMES))
    return layer if all(layer + part in arrays for part in parts) else None
