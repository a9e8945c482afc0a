"""What all the trials in a sweep's folder share, so that a later command cannot mix in others."""

import contextlib
import json
import time
from typing import Any

import pydantic

from seedbed.checkpoints import Checkpoint
from seedbed.config.inspection import differences
from seedbed.errors import InputError, some_of
from seedbed.experiment.folder import RunFolder, RunInUseError
from seedbed.experiment.trial import runs_in
from seedbed.storage import Location, read_bytes, write_text
from seedbed.training.changes import changes_since
from seedbed.training.job import Job
from seedbed.training.progress import Progress

_VERSION = 1
_CHANGE_THE_SCORES = (
    *("task", "recovery", "eval.every", "eval.precision", "eval.max_examples", "eval.sets"),
    *("checkpoint.best", "checkpoint.best_is", "checkpoint.patience"),
)
"""A single run may be resumed with changes to these, but its trials would not be comparable."""


class Record(pydantic.BaseModel):
    """The content of `sweep.json`."""

    version: int = _VERSION
    first: dict[str, str]
    """The swept values of one trial, whose config is stored beside this file."""
    search: dict[str, Any] | None
    """All that decides which settings a search tries. A grid has none."""
    notes: dict[str, Any]
    """The fingerprints of the training data and the user's code, as a checkpoint has them."""
    evaluated: dict[str, str | None]
    """The fingerprint of each evaluation set."""

    @classmethod
    def of(cls, job: Job, first: dict[str, str], search: dict[str, Any] | None) -> "Record":
        """Describes a sweep by the job of its `first` values."""
        evaluated = {each.name: each.content for each in job.evaluators}
        return cls(
            first=first, search=search, notes=Progress(job, None).notes(), evaluated=evaluated
        )


class SweepFolder:
    """A folder of trials. Its own files are hidden, so that `FOLDER/*` names only runs."""

    def __init__(self, path: Location) -> None:
        self.path = path
        self.first = RunFolder(path / ".sweep")
        """Holds the config that the record describes. It is never trained."""
        self._file = self.first.path / "sweep.json"

    def read(self) -> Record | None:
        """Returns the record, or None if no sweep has begun here."""
        self.first.check_access()
        if (self.path / "config.yaml").is_file():
            raise InputError(
                f"{self.path}: is a run's folder, not a sweep's. Choose another --out."
            )
        if not self._file.is_file():
            return None
        with contextlib.suppress(ValueError):
            record = Record.model_validate_json(read_bytes(self._file))
            if record.version <= _VERSION:
                return record
        raise InputError(
            f"{self._file}: is corrupt, or from a newer Seedbed. Restore it, upgrade, or choose "
            "another --out."
        )

    def begin(self, record: Record, job: Job) -> Record:
        """Stores the record unless another worker is first, and returns the one that is stored."""
        while not (stored := self.read()):
            try:
                with self.first.locked():
                    if not self._file.is_file():
                        self._write(record, job)
            except RunInUseError:
                time.sleep(0.1)
        return stored

    def refuse_changes(self, stored: Record, new: Record, job: Job) -> None:
        """Raises if trials of `job`'s config and data would not compare with those here."""
        old = self.first.read_config()
        changes = changes_since(Checkpoint(0, {}, stored.notes), old, job).significant
        for change in differences(old, job.experiment):
            if change.is_under(*_CHANGE_THE_SCORES) and str(change) not in changes:
                changes.append(str(change))
        for name, content in new.evaluated.items():
            if stored.evaluated.get(name, content) != content:
                changes.append(f"{name}: it has other examples")
        if stored.search is None or new.search is None:
            if stored.search != new.search:
                changes.append(f"--trials: it is a {'search' if stored.search else 'grid'}")
        else:
            for key in stored.search | new.search:
                if (before := stored.search.get(key)) != (now := new.search.get(key)):
                    changes.append(f"{key}: {before} -> {now}")
        if changes:
            listed = some_of(changes, 40, "\n  ")
            raise InputError(
                f"{self.path}: its sweep began with another config or other data:\n  {listed}\n"
                "Undo the changes, or choose another --out."
            )

    def _write(self, record: Record, job: Job) -> None:
        if runs := runs_in(self.path):
            raise InputError(
                f"{self.path}: is not a sweep's folder, and already holds the run {runs[0].name}. "
                "Choose another --out."
            )
        self.first.write_config(job.experiment)
        write_text(self._file, json.dumps(record.model_dump(), indent=2) + "\n")
