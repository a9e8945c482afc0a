"""The CPU kernels' form of an update with SGD or Adam. `update.py` has the reference form.

XLA makes a pass over the memory for each array of the state, and copies some of them first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from seedbed import kernels
from seedbed.nn import Arrays
from seedbed.optim.optimizers import Adam, AdamW, OptimizerConfig, Sgd


class TensorRates(NamedTuple):
    """One tensor's rate for each kind of decay, and the factor of its learning rate."""

    coupled: float
    decoupled: float
    constant: float
    scale: float
    after_update: float


def has_kernel(config: OptimizerConfig, params: Arrays) -> bool:
    """Returns whether `update_by_kernel` can be used. A subclass may compute something else."""
    is_known = type(config) in (Adam, AdamW) or (type(config) is Sgd and config.momentum > 0)
    return is_known and kernels.take(*params.values())


def update_by_kernel(
    config: OptimizerConfig,
    params: Arrays,
    slots: Any,
    gradients: Arrays,
    rate: Array,
    rates_of: Callable[[str], TensorRates],
    after: Array | None,
) -> tuple[Arrays, Any]:
    """Returns the parameters and the optimizer state after one update, as `Updater.apply` does."""
    options: tuple[float, ...]
    scalars: list[Any] = [rate]
    changed: dict[str, Any] = {}
    if isinstance(config, Sgd):
        name, fields = "sgd", ["trace"]
        options = (config.momentum, config.nesterov, config.rate_in_momentum)
    else:
        assert isinstance(config, Adam)
        name, fields, options = "adam", ["mu", "nu"], (config.beta1, config.beta2)
        changed["count"] = count = optax.safe_increment(slots[0].count)
        scalars += [1 - config.beta1**count, 1 - config.beta2**count, config.epsilon_at(count)]
    place = next(number for number, state in enumerate(slots) if fields[0] in state._fields)
    shared = jnp.array(scalars, jnp.float32)
    results = {}
    for path, weights in params.items():
        state = [weights, *(getattr(slots[place], field)[path] for field in fields)]
        inputs = [shared, gradients[path], after, *state]
        results[path] = kernels.call(name, inputs, state, rates_of(path) + options, in_place=True)
    for number, field in enumerate(fields, 1):
        changed[field] = {path: arrays[number] for path, arrays in results.items()}
    new_slots = (*slots[:place], slots[place]._replace(**changed), *slots[place + 1 :])
    return {path: arrays[0] for path, arrays in results.items()}, new_slots
