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

    output: Location | None
    """What `-o` names, unless that is a table. It must pass one of the checks below."""

    min_score: float | None
    ids_from: str | Path | None

    checked_folder: Callable[[Location], Location]
    """Returns a folder that may be written to, and refuses one among the inputs or the data."""

    checked_file: Callable[[Location], Location]
    """Does the same for a file."""


@runtime_checkable
class ReportsPredictions(Protocol):
    """A `Task` that takes `predict`'s `-o`, `--min-score` and `--ids-from`."""

    def report_predictions(
        self, request: OutputRequest, predictions: Iterable[tuple[Scores, Record | None]]
    ) -> Iterator[Scores]:
        """Yields the results to print, and writes their files as it goes.

        It should check the request before it takes the first prediction. If there is an output,
        each result comes with the record that was decoded for it.
        """

    def prediction_rows(self, prediction: Scores, min_score: float | None) -> list[tuple[Any, ...]]:
        """Returns the lines that `predict` prints for one result without `--json`, as cells.

        The fields of a `NamedTuple` become the header in a terminal.
        """

    def table_columns(self, files: Sequence[str]) -> dict[str, type]:
        """Returns the name and type of each column of `table_rows`, for these input files."""

    def table_rows(self, prediction: Scores) -> list[Scores]:
        """Returns the rows of one result in a CSV or Parquet file. A row may leave columns out."""


@runtime_checkable
class PredictsByFrame(Protocol):
    """A `Task` of images that `predict` also runs on each frame of a video."""

    def frames_in(self, file: Path) -> Iterator[Record] | None:
        """Returns a lazy iterator of records with their `time`, or None if the file is no video."""
