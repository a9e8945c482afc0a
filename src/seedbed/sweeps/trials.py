"""The runs of a sweep, how far each has come, and the plan that tries every combination."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from seedbed.callbacks import Callback
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.trial import outcome_of
from seedbed.seeding import stable_hash
from seedbed.storage import Location
from seedbed.sweeps.axes import value_of

_LONGEST_NAME = 100
_FINAL = ("finished", "diverged", "pruned")


class Trial(NamedTuple):
    """One run of a sweep. Its values are the texts of overrides, by key."""

    name: str
    setting: Mapping[str, str]
    repeat: Mapping[str, str]
    """Its seed, and its fold if it has one."""


class Outcomes:
    """Tells which trials have ended. The runs' own status files are the only record of that."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._known: dict[str, str] = {}

    def of(self, trial: Trial) -> str | None:
        """Returns how a trial has ended, or None if it has yet to."""
        if trial.name not in self._known:
            outcome = outcome_of(RunFolder(self._folder / trial.name).read_status())
            if outcome in _FINAL:
                self._known[trial.name] = outcome
        return self._known.get(trial.name)

    def note(self, trial: Trial, outcome: str) -> None:
        """Ends a trial for this worker only, since another machine or a later try may finish it."""
        self._known[trial.name] = outcome


class Plan(Protocol):
    """Decides which trials a sweep has."""

    def settings(self) -> Iterator[Sequence[Trial]]:
        """Yields the trials of each setting that can be decided from those that have ended."""

    def callbacks(self, trial: Trial) -> list[Callback]:
        """Returns what watches a trial while it trains."""

    def __len__(self) -> int:
        """Returns the number of settings in the whole sweep."""


class Grid:
    """Every combination of the values, each with every seed and fold."""

    def __init__(
        self, axes: Mapping[str, Sequence[str]], repeats: Mapping[str, Sequence[str]]
    ) -> None:
        self._settings = [
            [Trial(name_of(setting, repeat), setting, repeat) for repeat in combinations(repeats)]
            for setting in combinations(axes)
        ]

    def settings(self) -> Iterator[Sequence[Trial]]:
        return iter(self._settings)

    def callbacks(self, trial: Trial) -> list[Callback]:
        return []

    def __len__(self) -> int:
        return len(self._settings)


def combinations(axes: Mapping[str, Sequence[str]]) -> list[dict[str, str]]:
    """Returns every choice of one value for each key. The last key changes fastest."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def name_of(setting: Mapping[str, str], repeat: Mapping[str, str]) -> str:
    """Returns a folder's name, such as `learning_rate=0.1_seed=0`.

    It depends on neither the order of the arguments nor the spelling of a number. If it cannot
    show the values exactly, it ends in their hash, so that no two trials share a folder.
    """
    values = {key: value_of(x) for part in (setting, repeat) for key, x in sorted(part.items())}
    short = [key.rpartition(".")[2] for key in values]
    parts = []
    for (key, value), word in zip(values.items(), short, strict=True):
        is_telling = short.count(word) == 1 and word != "type" and not word.isdigit()
        text = value if isinstance(value, str) else json.dumps(value)
        parts.append(f"{word if is_telling else key}={text}")
    exact = "_".join(parts)
    # Some file systems ignore the case of letters.
    name = re.sub(r"[^a-z0-9_.=+-]+", "-", exact.lower())[:_LONGEST_NAME].strip(".-")
    if name == exact and name.count("=") == len(values):
        return name
    return f"{name}_{stable_hash(json.dumps(values)) % 2**32:08x}"
