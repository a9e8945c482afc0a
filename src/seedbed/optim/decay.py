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

DecayMode = Literal["coupled", "l2_loss", "decoupled", "constant"]
Stage = DecayMode | Literal["adapted"]


class DecayScale(PathRule):
    scale: float = setting("Multiplies the weight decay of the parameters that match.", ge=0)


class DecayRule(PathRule):
    pattern: Pattern = setting("A regular expression that must match the start of a path.")
    rate: float = setting("The decay rate of the parameters that match.", ge=0)

    def matches(self, path: str) -> bool:
        return re.match(self.pattern, path) is not None


class DecayAfterUpdate(Config):
    """Multiplies the updated weights by 1 - learning rate * rate."""

    rules: tuple[DecayRule, ...] = setting(
        "The first match gives the rate. A number in their place is the rate of all kernels.",
        min_length=1,
    )
    decouple: bool = setting(
        "Divide the learning rate by the base rate here, for a far stronger decay. It is "
        "`weight_decay_decouple` in Uncertainty Baselines.",
        default=False,
    )

    def rates(self, paths: Iterable[str]) -> dict[str, float]:
        rules = {path: first_match(self.rules, path) for path in paths}
        return {path: rule.rate for path, rule in rules.items() if rule and rule.rate}

    @pydantic.field_validator("rules", mode="before")
    @classmethod
    def _a_number_is_for_kernels(cls, rules: Any) -> Any:
        is_number = type(rules) in (int, float)
        return [{"pattern": ".*kernel", "rate": rules}] if is_number else rules


@dataclasses.dataclass(frozen=True)
class WeightDecay:
    """An update passes through every stage; the mode decides which of them acts."""

    mode: Stage
    rates: dict[str, float]
    """Only the parameters that decay."""

    @classmethod
    def by_path(
        cls, mode: Stage, rate: float, rules: Sequence[DecayScale], paths: Iterable[str]
    ) -> "WeightDecay":
        scales = {path: rule.scale if (rule := first_match(rules, path)) else 1 for path in paths}
        return cls(mode, {path: rate * scale for path, scale in scales.items() if rate * scale})

    def loss(self, params: dict[str, Any]) -> Array | None:
        if self.mode != "l2_loss" or not self.rates:
            return None
        squares = [rate * jnp.square(params[path]).sum() for path, rate in self.rates.items()]
        return jnp.stack(squares).sum() / 2

    def add(
        self, stage: Stage, to: dict[str, Any], params: dict[str, Any], factor: Any = 1
    ) -> dict[str, Any]:
        """Adds `factor * rate * w`, if this is the stage at which the decay acts."""
        if stage != self.mode:
            return to
        return to | {path: to[path] + factor * r * params[path] for path, r in self.rates.items()}
