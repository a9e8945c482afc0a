"""`trial.json`, which says what sets one run of a sweep apart from the others."""

import json
from typing import Any

import pydantic

from seedbed.errors import InputError
from seedbed.storage import Location, read_bytes, write_text

REPEAT_KEYS = ("data.fold", "seed")
"""Runs that differ only in these are repeats of one setting, and their scores are averaged."""

PRUNED = "its validation score is worse than the median of earlier trials"
"""The reason in the status of a trial that a search has stopped early."""

_FILE = "trial.json"


class TrialNote(pydantic.BaseModel):
    """What a sweep stores in the folder of each of its runs."""

    settings: dict[str, Any]
    """The value of each swept key, apart from the `REPEAT_KEYS`."""
    overrides: dict[str, str]
    """The same values, as the text of an override."""
    sort: str
    """The score that the sweep selects by, in the form of `--sort`."""

    @classmethod
    def read(cls, run: Location) -> "TrialNote | None":
        """Returns the run's note, or None if it is not a trial."""
        if not (file := run / _FILE).is_file():
            return None
        try:
            return cls.model_validate_json(read_bytes(file))
        except ValueError:
            raise InputError(f"{file}: is corrupt. Delete it, and run the sweep again.") from None

    def write(self, run: Location) -> None:
        """Stores the note in the run's folder."""
        write_text(run / _FILE, json.dumps(self.model_dump(), indent=2) + "\n")


def outcome_of(status: dict[str, Any]) -> str:
    """Returns the state in a run's status, with `diverged` and `pruned` told apart."""
    if "divergence" in status:
        return "diverged"
    return "pruned" if status.get("reason") == PRUNED else str(status.get("state", "unknown"))


def runs_in(folder: Location) -> list[Location]:
    """Returns the run folders directly inside a folder that is not itself a run, by name."""
    if not folder.is_dir() or (folder / "config.yaml").is_file():
        return []
    names = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    return [folder / name for name in names if (folder / name / "config.yaml").is_file()]
