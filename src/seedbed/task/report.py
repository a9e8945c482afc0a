"""The optional protocols of a task that shows its model's results on the report page."""

from collections.abc import Callable, Iterable
from typing import Protocol, runtime_checkable

from seedbed.task.evaluation import ScoredSplit
from seedbed.task.panels import Panel
from seedbed.task.sampling import Sample, SampleRequest

DrawSamples = Callable[[SampleRequest], list[Sample]]
"""Draws samples from the model that is being reported on."""


@runtime_checkable
class ReportsResults(Protocol):
    """A `TaskConfig` whose page shows what the model does on an evaluation set."""

    def report_panels(self, split: ScoredSplit) -> Iterable[Panel]:
        """Returns the panels, from top to bottom.

        By default the split holds at most `TaskConfig.max_report_examples` examples.
        """


@runtime_checkable
class ReportsSamples(Protocol):
    """A `TaskConfig` whose page shows what the model generates, and so reads no data."""

    def sample_panels(self, draw: DrawSamples, weights: str) -> Iterable[Panel]:
        """Returns the panels. `weights` names the model, as in "The raw weights of step 40"."""
