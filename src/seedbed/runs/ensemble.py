"""Several runs that answer as one."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from seedbed.data import Source, SourceConfig
from seedbed.data.membership import Membership, union
from seedbed.errors import InputError, some_of
from seedbed.runs.run import Run
from seedbed.scores import Scores
from seedbed.task import TaskConfig
from seedbed.tasks.classification import ClassificationConfig
from seedbed.tasks.classification.ensemble import EnsembleConfig
from seedbed.training.folder import Step


class Ensemble(Run):
    """The mean of classifiers' probabilities. The data, precision and log are the first run's."""

    def __init__(self, runs: Sequence[Run]) -> None:
        if len(runs) < 2:
            raise InputError("An ensemble needs two runs or more.")
        tasks = [_classifier_of(run, runs[0]) for run in runs]
        vars(self).update(vars(runs[0]))
        self.members = tuple(runs)
        self._fingerprints = {}  # The first run's would not speak for the others.
        self._changed_code = sorted({name for run in runs for name in run._changed_code})
        self._become(self.config.replace(task=EnsembleConfig(members=tuple(tasks))))
        arrays = {
            f"members/{number}/{path}": x
            for number, run in enumerate(runs)
            for path, x in (run.state.params | run.state.buffers).items()
        }
        self._hold(arrays)

    def at(self, step: Step) -> "Ensemble":
        return Ensemble([run.at(step) for run in self.members]).with_temperature(self.temperature)

    @property
    def metrics(self) -> list[Scores]:
        return self.members[0].metrics

    @property
    def status(self) -> dict[str, Any]:
        return self.members[0].status

    def __repr__(self) -> str:
        return f"Ensemble({list(self.members)})"

    def _about(self) -> Scores:
        return super()._about() | {"members": len(self.members)}

    def _membership(self, moved_to: Sequence[SourceConfig | None]) -> Membership:
        """The first run's holdout, less what any member was trained on."""
        first, *others = (run._membership(moved_to) for run in self.members)
        if first.trained is None:
            return first
        trained = union(first.trained, *(each.trained for each in others))
        return dataclasses.replace(first, trained=trained)

    def _task_for(self, source: Source) -> TaskConfig:
        return self.config.task.replace(members=[run._task_for(source) for run in self.members])


def _classifier_of(run: Run, first: Run) -> ClassificationConfig:
    task, firsts = run.config.task, first.config.task
    if not isinstance(task, ClassificationConfig) or not isinstance(firsts, ClassificationConfig):
        raise InputError(f"{run.path}: is no classifier, and only those form an ensemble.")
    if run.labels != first.labels:
        odd = sorted(set(run.labels) ^ set(first.labels))
        fault = f"other classes ({some_of(odd)})" if odd else "another order of classes"
    elif (task.outputs, task.multi_label) != (firsts.outputs, firsts.multi_label):
        fault = "another task.num_classes or task.multi_label"
    else:
        return task
    raise InputError(f"{run.path}: has {fault} than {first.path}. Train both on the same classes.")
