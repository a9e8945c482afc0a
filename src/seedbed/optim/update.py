"""From the gradients of a task's loss to new parameters: decay, clipping and the optimizer."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from seedbed.config.pattern import first_match
from seedbed.nn import Arrays
from seedbed.optim.decay import DecayScale, WeightDecay
from seedbed.optim.optimizers import OptimizerConfig, Warmup


class Updated(NamedTuple):
    params: Arrays
    slots: Any
    gradient_squares: Array
    """Each tensor's squared norm before clipping, in the order of the sorted paths."""


class Updater:
    def __init__(
        self, config: OptimizerConfig, paths: Collection[str], base_rate: float = 1
    ) -> None:
        """`paths` are those of the parameters that are trained."""
        self.config, self.decay = config, config.decay(paths)
        kernels = [path for path in paths if path.endswith("kernel")]
        exempt = [DecayScale(pattern=pattern, scale=0) for pattern in config.kernel_l2_exempt]
        self._kernel_l2 = WeightDecay.by_path("l2_loss", config.kernel_l2_loss, exempt, kernels)
        rules = {path: first_match(config.rate_scales, path) for path in paths}
        self._rate_scales = {path: rule.scale for path, rule in rules.items() if rule}
        self._late_rates: dict[str, float] = {}
        if late := config.decay_after_update:
            divisor = (late.decouple and base_rate) or 1
            self._late_rates = {path: rate / divisor for path, rate in late.rates(paths).items()}

    @property
    def decay_rates(self) -> dict[str, float]:
        """Of all kinds together, for the parameters that decay."""
        kinds = (self.decay.rates, self._kernel_l2.rates, self._late_rates)
        return {path: sum(each.get(path, 0) for each in kinds) for kind in kinds for path in kind}

    def l2_loss(self, params: Arrays) -> Array | None:
        terms = [
            x for x in (self.decay.loss(params), self._kernel_l2.loss(params)) if x is not None
        ]
        return sum(terms[1:], terms[0]) if terms else None

    def initial_slots(self, params: Arrays) -> Any:
        return self.config.build(jnp.zeros(())).init(params)

    def __call__(
        self,
        params: Arrays,
        slots: Any,
        gradients: Arrays,
        rate: Array,
        warmup: Warmup | None = None,
    ) -> Updated:
        gradients, measured = self.clip(params, gradients)
        return Updated(*self.apply(params, slots, gradients, rate, warmup), measured)

    def clip(self, params: Arrays, gradients: Arrays) -> tuple[Arrays, Array]:
        """Also gives `gradient_squares`. A table may stand as its distinct rows' gradients."""
        for decay in (self.decay, self._kernel_l2):
            gradients = decay.add("l2_loss", gradients, params)
        return self._clipped(gradients), squares(gradients)

    def apply(
        self, params: Arrays, slots: Any, clipped: Arrays, rate: Array, warmup: Warmup | None
    ) -> tuple[Arrays, Any]:
        gradients = self.decay.add("coupled", {path: clipped[path] for path in params}, params)
        optimizer = self.config.build_during(warmup or Warmup(), rate)
        updates, slots = optimizer.update(gradients, slots, params)
        updates = self.decay.add("decoupled", updates, params, -rate)
        updates = self.decay.add("constant", updates, params, -1)
        updates |= {path: scale * updates[path] for path, scale in self._rate_scales.items()}
        params = optax.apply_updates(params, updates)
        for path, decay_rate in self._late_rates.items():
            params[path] *= 1 - rate * self._rate_scales.get(path, 1) * decay_rate
        return params, slots

    def _clipped(self, gradients: Arrays) -> Arrays:
        if limit := self.config.clip_value:
            gradients = {path: jnp.clip(g, -limit, limit) for path, g in gradients.items()}
        if limit := self.config.clip_tensor_norm:
            gradients = {p: g * _shrink(jnp.square(g).sum(), limit) for p, g in gradients.items()}
        if limit := self.config.clip_global_norm:
            factor = _shrink(squares(gradients).sum(), limit)
            gradients = {path: g * factor for path, g in gradients.items()}
        return gradients


def squares(arrays: Arrays) -> Array:
    """Each tensor's squared norm, in the order of the sorted paths."""
    return jnp.stack([jnp.square(arrays[path]).sum() for path in sorted(arrays)])


def _shrink(squared_norm: Array, limit: float) -> Array:
    return limit / jnp.maximum(jnp.sqrt(squared_norm), limit)
