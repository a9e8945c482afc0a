"""Weight decay, with a rate for each parameter that is chosen by its path."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import pydantic
from jax import Array

from seedbed.config import Config, setting

DecayMode = Literal["coupled", "l2_loss", "decoupled"]


class DecayScale(Config):
    pattern: str = setting("A regular expression that must match a parameter's whole path.")
    scale: float = setting("Multiplies the weight decay of the parameters that match.", ge=0)

    @pydantic.field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a regular expression ({error}). For any text, use .*") from None
        return pattern


def first_match(rules: Sequence[DecayScale], path: str) -> DecayScale | None:
    return next((rule for rule in rules if re.fullmatch(rule.pattern, path)), None)


@dataclasses.dataclass(frozen=True)
class WeightDecay:
    """The train step calls all three stages; the mode decides which of them act."""

    mode: DecayMode
    rates: dict[str, float]
    """Only the parameters that decay."""

    @classmethod
    def by_path(
        cls, mode: DecayMode, rate: float, rules: Sequence[DecayScale], paths: Iterable[str]
    ) -> "WeightDecay":
        scales = {path: rule.scale if (rule := first_match(rules, path)) else 1 for path in paths}
        return cls(mode, {path: rate * scale for path, scale in scales.items() if rate * scale})

    def loss(self, params: dict[str, Any]) -> Array | None:
        if self.mode != "l2_loss" or not self.rates:
            return None
        squares = [rate * jnp.square(params[path]).sum() for path, rate in self.rates.items()]
        return jnp.stack(squares).sum() / 2

    def into_gradients(self, gradients: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
        """An L2 loss has this gradient too, so it need not be differentiated."""
        return gradients if self.mode == "decoupled" else self._add(gradients, params, 1)

    def into_updates(
        self, updates: dict[str, Any], params: dict[str, Any], learning_rate: Array
    ) -> dict[str, Any]:
        return self._add(updates, params, -learning_rate) if self.mode == "decoupled" else updates

    def _add(self, to: dict[str, Any], params: dict[str, Any], factor: Any) -> dict[str, Any]:
        return to | {path: to[path] + factor * r * params[path] for path, r in self.rates.items()}
