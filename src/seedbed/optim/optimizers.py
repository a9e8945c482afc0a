"""The optimizers. Each turns gradients into updates; weight decay is shared by all."""

import abc
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from seedbed.config import Choice, Clock, Share, setting
from seedbed.config.pattern import PartRule, Pattern
from seedbed.optim.decay import DecayAfterUpdate, DecayMode, DecayScale, WeightDecay
from seedbed.optim.schedules import Schedule


class Warmup(NamedTuple):
    """The values, other than the learning rate, that an optimizer warms up.

    The defaults are the values after the warm-up.
    """

    momentum: Any = 1.0
    """The progress of the momentum's warm-up, from 0 to 1."""
    extra_bias_rate: Any = 0.0


class RateScale(PartRule):
    """A rule that scales the learning rate of the parameters whose paths match."""

    scale: float = setting("The factor on the learning rate of the parameters that match.", gt=0)


class OptimizerConfig(Choice):
    """The base class of optimizers, with the decay, freezing and clipping that all share."""

    types: ClassVar[Mapping[str, str]] = {
        "sgd": "seedbed.optim.optimizers:Sgd",
        "adam": "seedbed.optim.optimizers:Adam",
        "adamw": "seedbed.optim.optimizers:AdamW",
        "rmsprop": "seedbed.optim.adaptive:RmsProp",
        "adagrad": "seedbed.optim.adaptive:Adagrad",
        "adafactor": "seedbed.optim.adafactor:Adafactor",
        "sm3": "seedbed.optim.sm3:Sm3",
        "adastar": "seedbed.optim.adastar:Adastar",
        "lars": "seedbed.optim.adaptive:Lars",
        "lamb": "seedbed.optim.adaptive:Lamb",
        "sgd_torch": "seedbed.optim.warm_sgd:SgdTorch",
    }

    weight_decay: float = setting("The weight decay rate; 0 turns it off.", default=0.0, ge=0)
    decay_mode: DecayMode = setting(
        "coupled adds rate * w to the clipped gradient. l2_loss adds rate / 2 * |w|^2 to the "
        "training loss, so its gradient is clipped too. decoupled subtracts "
        "learning rate * rate * w from the update, and constant subtracts rate * w.",
        default="coupled",
    )
    decay_scales: tuple[DecayScale, ...] = setting(
        "The first rule that matches a parameter scales its decay; with none, the scale is 1.",
        default=(),
    )
    kernel_l2_loss: float = setting(
        "The rate of an L2 loss on every kernel, in addition to `weight_decay`, as in Model "
        "Garden.",
        default=0.0,
        ge=0,
    )
    kernel_l2_exempt: tuple[Pattern, ...] = setting(
        "Patterns of the kernels that `kernel_l2_loss` leaves out.", default=()
    )
    decay_after_update: DecayAfterUpdate | None = setting(
        "A decay in addition to `weight_decay`, as in Uncertainty Baselines.", default=None
    )
    frozen: tuple[Pattern, ...] = setting(
        "Patterns of the parameters or parts, such as backbone, that are not trained. Batch "
        "norms in a frozen part use their stored statistics.",
        default=(),
    )
    freeze_statistics: bool = setting(
        "Make any batch norms use their stored statistics and keep them, as `frozen` ones do.",
        default=False,
    )
    layer_decay: float = setting(
        "Multiply the learning rate by this once more for each layer of the backbone, from the "
        "last to the first. Everything after the backbone keeps the whole rate.",
        default=1.0,
        gt=0,
        le=1,
    )
    rate_scales: tuple[RateScale, ...] = setting(
        "The first rule that matches a parameter scales its learning rate.", default=()
    )
    clip_value: float | None = setting(
        "Clip each gradient value to this magnitude, before any clipping by norm.",
        default=None,
        gt=0,
    )
    clip_tensor_norm: float | None = setting(
        "Scale each tensor's gradient down to this L2 norm.", default=None, gt=0
    )
    clip_global_norm: float | None = setting(
        "Scale all gradients down together, to this L2 norm.", default=None, gt=0
    )
    skip_above_norm: float | None = setting(
        "Skip the update of a step whose gradients have this L2 norm or more, before clipping.",
        default=None,
        gt=0,
    )

    @abc.abstractmethod
    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        """Returns the Optax transformation. The compiled step calls it with that step's rate."""

    def warmup_at(self, updates_done: int, schedule: Schedule, clock: Clock) -> Warmup:
        """Returns the values for a step's `build_during`. It runs on the host."""
        return Warmup()

    def build_during(self, warmup: Warmup, learning_rate: Array) -> optax.GradientTransformation:
        """Builds the transformation for a step. Override it to warm up more than the rate."""
        return self.build(learning_rate)

    def inert_under(self, schedule: Schedule) -> dict[str, str]:
        """Returns the settings that have no effect under `schedule`, each with the reason."""
        return {}

    def rate_factor(self, batch_ratio: float) -> float:
        """Returns the factor that `--rescale` applies to the rate, for this ratio of batches."""
        return batch_ratio

    @property
    def frozen_rules(self) -> list[PartRule]:
        """The `frozen` patterns as rules, followed by the one for `freeze_statistics`."""
        statistics = [".*/(mean|variance)"] if self.freeze_statistics else []
        return [PartRule(pattern=pattern) for pattern in (*self.frozen, *statistics)]

    def decay(self, paths: Iterable[str]) -> WeightDecay:
        """Returns the weight decay for the parameters at `paths`."""
        return WeightDecay.by_path(self.decay_mode, self.weight_decay, self.decay_scales, paths)

    def inert_settings(self) -> dict[str, str]:
        inert = {}
        if not self.weight_decay:
            inert = dict.fromkeys(("decay_mode", "decay_scales"), "weight_decay is 0")
        if not self.kernel_l2_loss:
            inert["kernel_l2_exempt"] = "kernel_l2_loss is 0"
        return inert


class Sgd(OptimizerConfig):
    """Stochastic gradient descent with momentum."""

    momentum: Share = setting(
        "The fraction of the momentum buffer that each step keeps.", default=0.9
    )
    nesterov: bool = setting("Use Nesterov momentum.", default=False)
    rate_in_momentum: bool = setting(
        "If false, the momentum buffer sums gradients (PyTorch, AXLearn). If true, it sums "
        "gradients times their learning rates (Keras). The two differ once the rate changes.",
        default=False,
    )

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        scale = optax.scale(-learning_rate)
        if not self.momentum:
            return optax.chain(scale)
        momentum = optax.trace(self.momentum, self.nesterov)
        if self.rate_in_momentum:
            return optax.chain(scale, momentum)
        return optax.chain(momentum, scale)

    def inert_settings(self) -> dict[str, str]:
        keys = () if self.momentum else ("nesterov", "rate_in_momentum")
        return super().inert_settings() | dict.fromkeys(keys, "momentum is 0")


class Adam(OptimizerConfig):
    """Adam, which scales updates by moving averages of the gradients and of their squares."""

    beta1: Share = setting("The decay of the gradients' moving average.", default=0.9)
    beta2: Share = setting("The decay of the squared gradients' moving average.", default=0.999)
    epsilon: float = setting(
        "A constant added to the square root of the bias-corrected second moment.",
        default=1e-8,
        gt=0,
    )
    epsilon_before_correction: bool = setting(
        "Add epsilon before the bias correction, as Keras does.", default=False
    )
    first_update: Literal[1, 2] = setting(
        "The exponent in the first update's bias correction. Trax uses 2.", default=1
    )

    def build(self, learning_rate: Array) -> optax.GradientTransformation:
        return optax.chain(self.direction(), optax.scale(-learning_rate))

    def direction(self) -> optax.GradientTransformation:
        """Returns the transformation that gives Adam's update before the learning rate."""
        standard = optax.scale_by_adam(self.beta1, self.beta2, self.epsilon)

        def update(gradients: Any, state: Any, params: Any = None) -> Any:
            epsilon = self.epsilon_at(state.count + 1)
            return optax.scale_by_adam(self.beta1, self.beta2, epsilon).update(gradients, state)

        def init(params: Any) -> Any:
            return standard.init(params)._replace(count=jnp.int32(self.first_update - 1))

        return optax.GradientTransformation(init, update)

    def epsilon_at(self, count: Array) -> Array | float:
        """Returns what update number `count` adds to the root of the corrected second moment."""
        if not self.epsilon_before_correction:
            return self.epsilon
        return self.epsilon / jnp.sqrt(-jnp.expm1(count * jnp.log(self.beta2)))

    def rate_factor(self, batch_ratio: float) -> float:
        return math.sqrt(batch_ratio)


class AdamW(Adam):
    """Adam with decoupled weight decay."""

    weight_decay: float = setting("The weight decay rate; 0 turns it off.", default=0.01, ge=0)
    decay_mode: Literal["decoupled"] = setting(
        "AdamW's decay is always decoupled. For another mode, use adam.", default="decoupled"
    )
