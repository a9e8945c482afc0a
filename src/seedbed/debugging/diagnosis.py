"""What `seedbed debug` has found, as data and as text."""

import dataclasses
from typing import Any, Literal

from seedbed.debugging.sites import Line
from seedbed.debugging.values import ValueRange

Phase = Literal["data", "weights", "forward", "gradient", "update"]

_HEADLINES: dict[Phase, str] = {
    "data": "The batch's {argument} is not finite before the model reads it.",
    "weights": "{argument} is not finite before the step begins.",
    "forward": "The value is first not finite in the forward pass, in `{operation}`.",
    "gradient": "The loss is finite. Its gradient is first not finite in `{operation}`.",
    "update": "The loss and its gradients are finite. The new state is first not finite in "
    "`{operation}`.",
}


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """Where a run's divergence comes from. Printing it gives the command's report."""

    step: int
    """The first step that fails."""
    finding: str | None
    """What is wrong with that step's results, or None if it no longer fails."""
    phase: Phase | None = None
    """Where the first value that is not finite arises, or None if every value is finite."""
    argument: str | None = None
    """The entry of the batch or of the state that was not finite from the start."""
    layer: str | None = None
    line: Line | None = None
    """The innermost line of the user's code, if any of it was running."""
    seedbed_line: Line | None = None
    """The line of Seedbed that `line` called, or the innermost one if there is no `line`."""
    operation: str | None = None
    inputs: tuple[ValueRange, ...] = ()
    output: ValueRange | None = None
    examples: tuple[str, ...] = ()
    """Where to find the records that make the step fail, each by itself."""
    examples_are_all: bool = False
    """Whether the step succeeds without those examples."""
    fails_on_any_batch: bool = False
    largest_weight: tuple[str, float] | None = None
    """The path and the largest magnitude of the parameter that has it, before the step."""

    def to_json(self) -> dict[str, Any]:
        """Returns the fields as plain data."""
        fields = dataclasses.asdict(self)
        for name in ("line", "seedbed_line", "output"):
            fields[name] = fields[name] and fields[name]._asdict()
        fields["inputs"] = [each._asdict() for each in self.inputs]
        if self.largest_weight:
            path, value = self.largest_weight
            fields["largest_weight"] = {"path": path, "value": value}
        return fields

    def __str__(self) -> str:
        if self.finding is None:
            return (
                f"Step {self.step} no longer fails. Either the code, the data or the config has "
                "changed, or this machine rounds differently from the one that trained."
            )
        lines = [f"{self.finding} in step {self.step}.", *self._origin(), self._examples()]
        if self.largest_weight:
            path, value = self.largest_weight
            lines.append(f"The largest weight is {value:.4g}, in {path}.")
        return "\n".join(lines)

    def _origin(self) -> list[str]:
        if self.phase is None:
            return ["Every result is finite when the step runs one operation at a time."]
        rows = [("Layer", self.layer)] if self.layer else []
        if self.line:
            rows += [("Your code", str(self.line)), ("", self.line.code)]
        if self.seedbed_line:
            rows += [("Seedbed", str(self.seedbed_line)), ("", self.seedbed_line.code)]
        rows += [(f"Input {number}", str(x)) for number, x in enumerate(self.inputs, 1)]
        rows.append(("Output", str(self.output)))
        headline = _HEADLINES[self.phase].format(argument=self.argument, operation=self.operation)
        return [headline, *(f"  {label:<11}{text}" for label, text in rows if text)]

    def _examples(self) -> str:
        if self.fails_on_any_batch:
            return "Other batches fail too, so the cause is in the weights or the code."
        if not self.examples:
            return "No example fails by itself, and other batches do not fail."
        listed = "".join(f"\n  {place}" for place in self.examples)
        if self.examples_are_all:
            return f"The step succeeds without these examples:{listed}"
        return (
            f"Each of these examples makes the step fail, and they are not the only ones:{listed}"
        )
