"""Lets a layer gather its fully sharded weights when it runs, and again in the backward pass.

A weight that is still in shards carries the function that gathers it, so layers see no mesh.
"""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx
from jax import Array, lax

Gather = Callable[[Array], Array]
"""Turns the shards of a weight into the form that a layer computes with."""

_KEY = "gather"
# A gathered weight must not be stored in any of the forms that these operations give it.
_NOT_STORED = {
    *("optimization_barrier", "sharding_constraint", "convert_element_type"),
    *("reshape", "transpose", "squeeze", "broadcast_in_dim"),
}


def defer(weight: nnx.Variable[Any], gather: Gather) -> None:
    """Leaves it to the weight's layer to call `gather`."""
    weight.set_metadata(_KEY, gather)


def has_deferred(state: Any) -> bool:
    """Returns whether any weight in a module's state is still to be gathered."""
    return any(map(_gather_of, jax.tree.leaves(state, is_leaf=_is_variable)))


def gathered(state: Any, x: Any) -> tuple[Any, Any]:
    """Returns a layer's state with its weights gathered, and the input to use with it."""
    if not has_deferred(state):
        return state, x
    # Unless the weights wait for the layer's input, the compiler gathers all layers at the start.
    state, x = lax.optimization_barrier((state, x))

    def whole(weight: Any) -> Any:
        gather = _gather_of(weight)
        return weight.copy(gather(weight.get_value()), **{_KEY: None}) if gather else weight

    return jax.tree.map(whole, state, is_leaf=_is_variable), x


def all_but_weights(primitive: Any, *_: Any, **__: Any) -> bool:
    """A policy for `jax.checkpoint` that stores a layer's activations, but no gathered weight."""
    return primitive.name not in _NOT_STORED


def _gather_of(weight: Any) -> Gather | None:
    return weight.get_metadata().get(_KEY) if _is_variable(weight) else None


def _is_variable(x: Any) -> bool:
    return isinstance(x, nnx.Variable)
