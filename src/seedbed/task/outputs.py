"""The optional protocol of a task whose predictions are filtered, drawn or written to files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from seedbed.data import Record
from seedbed.scores import Scores
from seedbed.storage import Location


class OutputRequest(NamedTuple):
    """The options of `seedbed predict` that go beyond printing each result."""

    files: Sequence[str]
    """The input files in order, or nothing if the inputs are arrays."""

    folder: Location | None
    """Where `-o` asks for files to be written."""

    min_score: float | None
    ids_from: str | Path | None

    checked_folder: Callable[[Location], Location]
    """Returns a folder that may be written to, and refuses one among the inputs or the data."""


@runtime_checkable
class ReportsPredictions(Protocol):
    """A `Task` that takes `predict`'s `-o`, `--min-score` and `--ids-from`."""

    def report_predictions(
        self, request: OutputRequest, predictions: Iterable[tuple[Scores, Record | None]]
    ) -> Iterator[Scores]:
        """Yields the results to print, and writes their files as it goes.

        It should check the request before it takes the first prediction. If there is a folder,
        each result comes with the record that was decoded for it.
        """

    def prediction_rows(self, prediction: Scores, min_score: float | None) -> list[tuple[Any, ...]]:
        """Returns the lines that `predict` prints for one result without `--json`, as cells.

        The fields of a `NamedTuple` become the header in a terminal.
        """
