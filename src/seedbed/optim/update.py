"""Turns the gradients of a task's loss into new parameters, with decay and clipping."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from seedbed.config.pattern import first_match
from seedbed.nn import Arrays
from seedbed.optim.by_kernel import TensorRates, has_kernel, update_by_kernel
from seedbed.optim.decay import DecayScale, WeightDecay
from seedbed.optim.layer_decay import layer_scales
from seedbed.optim.norms import squared_norm, squares
from seedbed.optim.optimizers import OptimizerConfig, Warmup


class Updated(NamedTuple):
    """The parameters and the optimizer state (`slots`) after one update."""

    params: Arrays
    slots: Any
    gradient_squares: Array
    """Each tensor's squared norm before clipping, in the order of the sorted paths."""


class Updater:
    """Applies weight decay, gradient clipping and the optimizer to the parameters at `paths`.

    `layers` are the path prefixes of the layers to which `layer_decay` applies, from the input on.
    """

    def __init__(
        self,
        config: OptimizerConfig,
        paths: Collection[str],
        base_rate: float = 1,
        layers: Sequence[tuple[str, ...]] = (),
    ) -> None:
        self.config = config
        self.decay = config.decay(paths)
        kernels = [path for path in paths if path.endswith("kernel")]
        exempt = [DecayScale(pattern=pattern, scale=0) for pattern in config.kernel_l2_exempt]
        self._kernel_l2 = WeightDecay.by_path("l2_loss", config.kernel_l2_loss, exempt, kernels)
        rules = {path: first_match(config.rate_scales, path) for path in paths}
        self._rate_scales = {path: rule.scale for path, rule in rules.items() if rule}
        for path, scale in layer_scales(config.layer_decay, layers, paths).items():
            self._rate_scales[path] = self._rate_scales.get(path, 1) * scale
        self._late_rates: dict[str, float] = {}
        if late := config.decay_after_update:
            divisor = base_rate if late.decouple and base_rate else 1
            self._late_rates = {path: rate / divisor for path, rate in late.rates(paths).items()}

    @property
    def decay_rates(self) -> dict[str, float]:
        """The sum of all kinds of decay rate, for each parameter that decays."""
        kinds = (self.decay.rates, self._kernel_l2.rates, self._late_rates)
        paths = [path for rates in kinds for path in rates]
        return {path: sum(rates.get(path, 0) for rates in kinds) for path in paths}

    def l2_loss(self, params: Arrays) -> Array | None:
        """Returns the L2 term of the training loss, or None if there is none."""
        terms = [
            x for x in (self.decay.loss(params), self._kernel_l2.loss(params)) if x is not None
        ]
        return sum(terms[1:], terms[0]) if terms else None

    def initial_slots(self, params: Arrays) -> Any:
        """Returns the optimizer's initial state."""
        return self.config.build(jnp.zeros(())).init(params)

    def __call__(
        self,
        params: Arrays,
        slots: Any,
        gradients: Arrays,
        rate: Array,
        warmup: Warmup | None = None,
    ) -> Updated:
        """Clips the gradients and applies them."""
        gradients, gradient_squares = self.clip(params, gradients)
        return Updated(*self.apply(params, slots, gradients, rate, warmup), gradient_squares)

    def clip(self, params: Arrays, gradients: Arrays) -> tuple[Arrays, Array]:
        """Adds the L2 loss's gradients and clips. Returns the result and `gradient_squares`.

        A table's gradient may be given as the gradients of its distinct rows.
        """
        for decay in (self.decay, self._kernel_l2):
            gradients = decay.add("l2_loss", gradients, params)
        return self._clipped(gradients), squares(gradients)

    def apply(
        self,
        params: Arrays,
        slots: Any,
        clipped: Arrays,
        rate: Array,
        warmup: Warmup | None,
        after: Array | None = None,
    ) -> tuple[Arrays, Any]:
        """Returns the parameters and the optimizer state after an update with `clipped`.

        `after` is a value that depends on every other use of the parameters. A CPU kernel waits for
        it, since XLA would otherwise copy each parameter before the kernel overwrites it.
        """
        if has_kernel(self.config, params):
            return update_by_kernel(
                self.config, params, slots, clipped, rate, self._rates_of, after
            )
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

    def _rates_of(self, path: str) -> TensorRates:
        decay = {self.decay.mode: self.decay.rates.get(path, 0)}
        return TensorRates(
            coupled=decay.get("coupled", 0),
            decoupled=decay.get("decoupled", 0),
            constant=decay.get("constant", 0),
            scale=self._rate_scales.get(path, 1),
            after_update=self._late_rates.get(path, 0),
        )

    def _clipped(self, gradients: Arrays) -> Arrays:
        if limit := self.config.clip_value:
            gradients = {path: jnp.clip(g, -limit, limit) for path, g in gradients.items()}
        if limit := self.config.clip_tensor_norm:
            gradients = {
                path: g * _clip_factor(squared_norm(g), limit) for path, g in gradients.items()
            }
        if limit := self.config.clip_global_norm:
            factor = _clip_factor(squares(gradients).sum(), limit)
            gradients = {path: g * factor for path, g in gradients.items()}
        return gradients


def _clip_factor(squared_norm: Array, limit: float) -> Array:
    return limit / jnp.maximum(jnp.sqrt(squared_norm), limit)
