"""Tells when training has diverged, and which batches a recovered run moves past."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from seedbed.config import Clock, Config, Duration, setting
from seedbed.errors import RunError, some_of


class RecoveryConfig(Config):
    """Says when a run has diverged, and how often it may roll back."""

    max_retries: int = setting(
        "How often in the whole run to go back to the newest checkpoint, and skip the batches "
        "since, when the loss or a gradient is not finite or the loss is past its bound.",
        default=0,
        ge=0,
    )
    loss_bound: float | None = setting("A loss above it is a divergence.", default=None)
    bound_from: Duration = setting("The step from which the bound holds.", default=0)

    def divergence_in(
        self, loss: float, step: int, clock: Clock, gradient_norm: float | None = None
    ) -> str | None:
        """Describes what is wrong with a step's loss or gradients, or returns None."""
        if not math.isfinite(loss):
            return f"The loss is {loss}"
        bound = self.loss_bound
        if bound is not None and step >= clock.steps(self.bound_from) and loss > bound:
            return f"The loss is {loss:.6g}, past recovery.loss_bound ({bound:g}),"
        if gradient_norm is not None and not math.isfinite(gradient_norm):
            return "A gradient is not finite"
        return None

    def inert_settings(self) -> dict[str, str]:
        return {"bound_from": "there is no loss_bound"} if self.loss_bound is None else {}


@dataclasses.dataclass
class Divergence:
    """What is known about the step at which a run diverged."""

    step: int
    finding: str
    examples: list[str]
    """Where to find each record of the step's batch."""
    terms: dict[str, float]
    bad_gradients: list[str]

    def __str__(self) -> str:
        lines = [f"{self.finding} in step {self.step}."]
        if self.terms:
            lines.append(f"Loss terms: {', '.join(f'{k} {x:.6g}' for k, x in self.terms.items())}")
            lines.append(
                f"Gradients that are not finite: {some_of(self.bad_gradients, 1) or 'none'}"
            )
        return "\n  ".join([*lines, f"Examples: {some_of(self.examples, 8)}"])


class DivergedError(RunError):
    """Training has diverged. Every host raises it at the same step."""

    on_all_hosts = True

    def __init__(self, divergence: Divergence, verdict: str = "") -> None:
        super().__init__(f"{divergence}\n{verdict}".strip())
        self.divergence = divergence


class Recovery(NamedTuple):
    """One roll-back to a checkpoint."""

    back_to: int
    """The step of the checkpoint that the run resumed from."""
    skipped: int
    """The number of batches that it skipped."""
    cause: dict[str, Any]


class BatchNumbers(Sequence[int]):
    """The batch number of each step in `steps`: its own, plus the batches skipped before it."""

    def __init__(self, steps: range, recoveries: Sequence[Recovery]) -> None:
        self._steps, self._recoveries = steps, tuple(recoveries)

    def of(self, step: int) -> int:
        """Returns the number of the batch that follows `step` updates."""
        return step + sum(each.skipped for each in self._recoveries if each.back_to <= step)

    def __getitem__(self, index: Any) -> Any:
        return self.of(self._steps[index])

    def __len__(self) -> int:
        return len(self._steps)
