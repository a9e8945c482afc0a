"""The part of a run's state that lives on the hosts. It is saved in a checkpoint's notes."""

from typing import Any

from seedbed.checkpoints import Checkpoint
from seedbed.data.unreadable import UnreadableRecords
from seedbed.metrics import Mean
from seedbed.training.job import Job
from seedbed.training.meter import Meter


class Progress:
    """The step count, the running means, the overflow counts and the unreadable records."""

    def __init__(self, job: Job, checkpoint: Checkpoint | None) -> None:
        notes = checkpoint.notes if checkpoint else {}
        self.step = self.saved_step = checkpoint.step if checkpoint else 0
        scores = {name: Mean(*pair) for name, pair in notes.get("score_sums", {}).items()}
        self.meter = Meter(dict(notes.get("loss_sums", {})), notes.get("loss_steps", 0), scores)
        self.overflows: int = notes.get("overflows", 0)
        self.overflows_in_a_row: int = notes.get("overflows_in_a_row", 0)
        self._job = job
        self._origin = {key: notes.get(key) for key in ("origin", "origin_steps")}
        known = notes["unreadable"] if job.has_data_of(notes) else ()
        share = job.experiment.data.max_unreadable
        self.unreadable = UnreadableRecords(job.source, share, "replaced by another", known)

    def notes(self) -> dict[str, Any]:
        """Returns the notes for a checkpoint, from which the constructor restores this state."""
        return {
            "records": self._job.records,
            "content": self._job.content,
            "code": self._job.code,
            "selecting": self._job.selecting and self._job.selecting.content,
            "unreadable": sorted(self.unreadable.indices),
            "loss_sums": dict(self.meter.sums),
            "loss_steps": self.meter.steps,
            "score_sums": {name: list(pair) for name, pair in self.meter.scores.items()},
            "overflows": self.overflows,
            "overflows_in_a_row": self.overflows_in_a_row,
            **self._origin,
        }
