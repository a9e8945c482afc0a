"""Weight decay, with a rate for each parameter that is chosen by its path."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import pydantic
from jax import Array

from seedbed.config import Config, setting
from seedbed.config.pattern import PathRule, Pattern, first_match
from seedbed.optim.norms import squared_norm

DecayMode = Literal["coupled", "l2_loss", "decoupled", "constant"]
Stage = DecayMode | Literal["adapted"]


class DecayScale(PathRule):
    """A rule that scales the weight decay of the parameters whose paths match."""

    scale: float = setting("The factor on the weight decay of the parameters that match.", ge=0)


class DecayRule(PathRule):
    """A rule that gives a decay rate to the parameters whose paths start with a match."""

    pattern: Pattern = setting("A regular expression that must match the start of a path.")
    rate: float = setting("The decay rate of the parameters that match.", ge=0)

    def matches(self, path: str) -> bool:
        return re.match(self.pattern, path) is not None


class DecayAfterUpdate(Config):
    """Multiplies the updated weights by 1 - learning rate * rate."""

    rules: tuple[DecayRule, ...] = setting(
        "The first rule that matches gives a parameter's rate. A single number sets the rate of "
        "all kernels.",
        min_length=1,
    )
    decouple: bool = setting(
        "Divide the learning rate by the base rate here, for a far stronger decay. It is "
        "`weight_decay_decouple` in Uncertainty Baselines.",
        default=False,
    )

    def rates(self, paths: Iterable[str]) -> dict[str, float]:
        """Returns the decay rate of each of `paths` that decays."""
        rules = {path: first_match(self.rules, path) for path in paths}
        return {path: rule.rate for path, rule in rules.items() if rule and rule.rate}

    @pydantic.field_validator("rules", mode="before")
    @classmethod
    def _a_number_is_for_kernels(cls, rules: Any) -> Any:
        is_number = type(rules) in (int, float)
        return [{"pattern": ".*kernel", "rate": rules}] if is_number else rules


@dataclasses.dataclass(frozen=True)
class WeightDecay:
    """Weight decay with a rate per parameter.

    An update calls `add` at every stage, and `mode` decides at which one the decay applies.
    """

    mode: Stage
    rates: dict[str, float]
    """The rates by path. Parameters that do not decay are left out."""

    @classmethod
    def by_path(
        cls, mode: Stage, rate: float, rules: Sequence[DecayScale], paths: Iterable[str]
    ) -> "WeightDecay":
        """Builds the decay in which the first rule that matches each path scales `rate`."""
        rates = {}
        for path in paths:
            rule = first_match(rules, path)
            scaled_rate = rate * rule.scale if rule else rate
            if scaled_rate:
                rates[path] = scaled_rate
        return cls(mode, rates)

    def loss(self, params: dict[str, Any]) -> Array | None:
        """Returns the L2 term of the training loss, or None if this decay adds none."""
        if self.mode != "l2_loss" or not self.rates:
            return None
        squares = [rate * squared_norm(params[path]) for path, rate in self.rates.items()]
        return jnp.stack(squares).sum() / 2

    def add(
        self, stage: Stage, to: dict[str, Any], params: dict[str, Any], factor: Any = 1
    ) -> dict[str, Any]:
        """Returns `to` plus `factor * rate * params`, if the decay applies at this stage."""
        if stage != self.mode:
            return to
        return to | {
            path: to[path] + factor * rate * params[path] for path, rate in self.rates.items()
        }
