"""`metrics.jsonl`, and its mirror for TensorBoard."""

import contextlib
import fnmatch
import json
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from seedbed.scores import Scores, to_json
from seedbed.storage import Location, read_bytes, write_text
from seedbed.storage.location import delete, files_in
from seedbed.storage.staging import Staging

logger = logging.getLogger(__name__)

METRICS, TENSORBOARD = "metrics.jsonl", "tensorboard"
_NOT_MIRRORED = ("step", "time", "total", "overlap")


class History:
    """Appends to a run's log. Opening it drops the rows after `step`, which are about to repeat."""

    def __init__(self, run: Location, tensorboard: bool, step: int) -> None:
        rows = [row for row in read_rows(run / METRICS) if row["step"] <= step]
        self.splits_at_start = [row["split"] for row in rows if row["step"] == step]
        self._staging = Staging(run)
        self._path = self._staging.path / METRICS
        write_text(self._path, "".join(f"{to_json(row)}\n" for row in rows))
        self._file = self._path.open("a", encoding="utf-8")
        self._events = _new_events(run, self._staging.path) if tensorboard else None
        for row in rows:
            self._mirror(row)
        self.sync()

    def rows(self) -> Iterator[Scores]:
        """Yields the rows that the log holds."""
        return read_rows(self._path)

    def append(self, step: int, scores: Scores) -> Scores:
        """Adds a row with the single values among `scores`, and returns it as it was logged."""
        row = {"step": step} | {k: v for k, v in scores.items() if not isinstance(v, dict | list)}
        row["time"] = round(time.time(), 3)
        try:
            self._file.write(f"{to_json(row)}\n")
            self._file.flush()
            self._mirror(row)
            if self._events:
                self._events.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error
        self._staging.publish_now_and_then()
        return row

    def sync(self) -> None:
        """Puts the log on the disk, which must happen before a checkpoint is stored."""
        os.fsync(self._file.fileno())
        self._staging.publish()

    def close(self) -> None:
        """Closes the files, and uploads them if the run is in an object store."""
        for file in filter(None, (self._file, self._events)):
            with contextlib.suppress(OSError):  # `append` has raised it already.
                file.close()
        self._staging.close()

    def _mirror(self, row: Scores) -> None:
        if self._events:
            values = [
                Summary.Value(tag=f"{row['split']}/{name}", simple_value=value)
                for name, value in row.items()
                if name not in _NOT_MIRRORED and isinstance(value, int | float)
            ]
            event = Event(
                step=row["step"], wall_time=row.get("time"), summary=Summary(value=values)
            )
            self._events.write_event(event)


def read_rows(file: Location) -> Iterator[Scores]:
    """Yields the rows of a log. A line that is cut short or corrupt is skipped, with a warning."""
    for number, line in enumerate(read_bytes(file).splitlines() if file.exists() else [], 1):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict) and isinstance(row.get("step"), int) and "split" in row:
            yield row
        elif line.strip():
            logger.warning("%s:%d: is cut short or corrupt, and is left out.", file, number)


def _new_events(run: Location, staged: Path) -> Any:
    """Starts a new event file, so that TensorBoard also shows each step once."""
    old = fnmatch.filter(files_in(run / TENSORBOARD), "events.out.tfevents.*.seedbed")
    delete(run / TENSORBOARD, old)
    (staged / TENSORBOARD).mkdir(exist_ok=True)
    return EventsWriter(str(staged.absolute() / TENSORBOARD / "events"), ".seedbed")
