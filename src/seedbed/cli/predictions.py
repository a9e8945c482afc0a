"""Prints the results of `seedbed predict` as they come."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from seedbed.cli.tables import aligned, cell, column_widths, fits
from seedbed.cli.terminal import print_error
from seedbed.scores import Scores, to_json

if TYPE_CHECKING:
    from seedbed.task import Task

_SECONDS_BETWEEN_PARTS = 0.5


class PredictionPrinter:
    """Prints JSON, a table with a header in a terminal, or else tab-separated lines.

    A table's rows are held back for a moment, so that its columns can be sized for many at once.
    """

    def __init__(self, task: Task, as_json: bool, min_score: float | None) -> None:
        self._task, self._as_json, self._min_score = task, as_json, min_score
        self._header: list[str] = []
        self._waiting: list[list[str]] = []
        self._waiting_since = 0.0
        self._widths: list[int] = []
        self._order: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()

    def add(self, prediction: Scores) -> None:
        """Prints one result."""
        if "error" in prediction:
            self._flush()
            print_error(f"{prediction['file']} {prediction['error']}.")
        if self._as_json:
            print(to_json(prediction))
        elif "error" not in prediction:
            features = [f"{value:.7g}" for value in prediction.get("embedding", ())]
            for names, values in self._rows(prediction):
                cells = [*map(cell, values), *features]
                if sys.stdout.isatty() and names and not features:
                    self._add_to_table(names, cells)
                else:
                    print("\t".join(cells))

    def _rows(self, prediction: Scores) -> list[tuple[list[str], tuple[Any, ...]]]:
        """Returns the names and the cells of each line. A task's plain tuples have no names."""
        from seedbed.task import ReportsPredictions  # It imports JAX, which would slow --help.

        if isinstance(self._task, ReportsPredictions):
            rows = self._task.prediction_rows(prediction, self._min_score)
            return [(list(getattr(row, "_fields", ())), row) for row in rows]
        fields = _single_values(prediction)
        fields.pop("class_id", None)
        if "set_size" in fields:
            fields["labels"] = "{" + ", ".join(prediction["labels"]) + "}"
        return [(list(fields), tuple(fields.values()))]

    def _add_to_table(self, names: list[str], cells: list[str]) -> None:
        if names != self._header:
            self._flush()
            self._header, self._waiting, self._widths = names, [names], []
            self._waiting_since = time.monotonic()
        self._waiting.append(cells)
        if time.monotonic() - self._waiting_since >= _SECONDS_BETWEEN_PARTS:
            self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        widths = column_widths(self._waiting)
        if not self._widths:
            self._widths, self._order = widths, list(range(len(widths)))
            if not fits(widths):  # The file goes last, so that only its name is wrapped.
                self._order.append(self._order.pop(0))
        self._widths = list(map(max, self._widths, widths))
        for row in self._waiting:
            print(aligned([row[n] for n in self._order], [self._widths[n] for n in self._order]))
        self._waiting, self._waiting_since = [], time.monotonic()


def _single_values(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns all but the lists, with the members of a group named as `group.member`."""
    found: dict[str, Any] = {}
    for name, value in fields.items():
        if isinstance(value, Mapping):
            found |= _single_values(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            found[f"{prefix}{name}"] = value
    return found
