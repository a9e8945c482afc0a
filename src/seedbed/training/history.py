"""`metrics.jsonl`, and its mirror for TensorBoard."""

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

from seedbed.checkpoints import durable
from seedbed.scores import Scores, to_json

logger = logging.getLogger(__name__)


class History:
    """Opening it forgets the steps after `step`, which a resumed run is about to repeat."""

    def __init__(self, file: Path, tensorboard: Path | None, step: int) -> None:
        rows = [row for row in read_rows(file) if row["step"] <= step]
        self.splits_at_start = {row["split"] for row in rows if row["step"] == step}
        durable.write_text(file, "".join(f"{to_json(row)}\n" for row in rows))
        self._file = file.open("a", encoding="utf-8")
        self._events = None if tensorboard is None else _new_events(tensorboard)
        for row in rows:
            self._mirror(row)

    def append(self, step: int, scores: Scores) -> None:
        row = {"step": step} | {k: v for k, v in scores.items() if not isinstance(v, dict | list)}
        row["time"] = round(time.time(), 3)
        self._file.write(f"{to_json(row)}\n")
        self._file.flush()
        self._mirror(row)
        if self._events:
            self._events.flush()

    def sync(self) -> None:
        """A checkpoint must not reach the disk before the rows that lead up to it."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        if self._events:
            self._events.close()

    def _mirror(self, row: Scores) -> None:
        if self._events:
            values = [
                Summary.Value(tag=f"{row['split']}/{name}", simple_value=value)
                for name, value in row.items()
                if name not in ("step", "time") and isinstance(value, int | float)
            ]
            event = Event(
                step=row["step"], wall_time=row.get("time"), summary=Summary(value=values)
            )
            self._events.write_event(event)


def read_rows(file: Path) -> Iterator[Scores]:
    for number, line in enumerate(file.read_bytes().splitlines() if file.exists() else [], 1):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict) and isinstance(row.get("step"), int) and "split" in row:
            yield row
        elif line.strip():
            logger.warning("%s:%d: is cut short or corrupt, and is left out.", file, number)


def _new_events(folder: Path) -> Any:
    """Starts afresh, so that TensorBoard too holds each step once."""
    folder.mkdir(exist_ok=True)
    for old in folder.glob("events.out.tfevents.*.seedbed"):
        old.unlink()
    return EventsWriter(str(folder.absolute() / "events"), ".seedbed")
