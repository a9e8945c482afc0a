"""The public functions: one for each command. They raise a `SeedbedError` instead of exiting.

`config` is a recipe's name, a YAML file, `module:function` or an `Experiment`. `overrides` are
`key=value` strings.
"""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from seedbed.errors import DataError, InputError
from seedbed.resolve import load_config, resolve
from seedbed.runs.run import Run, Step
from seedbed.scores import Scores
from seedbed.training import check as checking
from seedbed.training import runtime
from seedbed.training.check import CheckReport
from seedbed.training.experiment import Experiment
from seedbed.training.folder import RunFolder
from seedbed.training.job import Job, fill_in_from_data, refuse_sets_without_a_split
from seedbed.training.loop import StepReport, Trainer

logger = logging.getLogger(__name__)


def show(config: str | Path | Experiment, *overrides: str) -> str:
    """The resolved config, as YAML that is runnable alone."""
    return load_config(config, overrides).to_yaml()


def check(
    config: str | Path | Experiment,
    *overrides: str,
    data: str | Path | None = None,
    lr_at: Sequence[int] = (),
) -> CheckReport:
    """Compiles a train step for shapes alone. It looks at the data if that is there."""
    runtime.configure()
    if any(step < 0 for step in lr_at):
        raise InputError("--lr-at counts the updates that are done, from 0.")
    experiment, splits = resolve(config, overrides, data)
    if experiment.data.train:
        refuse_sets_without_a_split(experiment)
        try:
            splits["train"]
        except DataError as error:
            logger.warning("Checking without the data. %s", error)
        else:
            experiment = fill_in_from_data(experiment, splits)
            task = experiment.task.build()
            for name in experiment.data.split_names if data else ():
                task.check_split(splits[name])
    return checking.check(experiment, lr_at)


def train(
    config: str | Path | Experiment,
    *overrides: str,
    out: str | Path,
    data: str | Path | None = None,
    stop_at: int | None = None,
    accept_changes: bool = False,
    on_step: Callable[[StepReport], None] | None = None,
) -> Run:
    """Trains into the folder `out`, or resumes the run that is in it."""
    runtime.configure()
    if stop_at is not None and stop_at < 1:
        raise InputError("--stop-at must be 1 or more.")
    folder = RunFolder(out)
    job = Job(*resolve(config, overrides, data))
    with folder.locked():
        job.announce()
        Trainer(job, folder, accept_changes).run(stop_at, on_step)
        return Run(out)


def load(run: str | Path, *overrides: str, step: Step = "last") -> Run:
    """Opens a run folder. This imports the modules that its config names as types."""
    opened = Run(run, overrides, step)
    logger.info("Using the weights of %s at step %d.", opened.path, opened.step)
    return opened


def evaluate(
    run: str | Path,
    *overrides: str,
    data: str | Path | None = None,
    split: str | None = None,
    step: Step = "last",
) -> list[Scores]:
    """Scores for `split`, or else for every evaluation set and every split but train."""
    return load(run, *overrides, step=step).evaluate(data, split)


def predict(
    run: str | Path, files: Sequence[str | Path] | str | Path, *, step: Step = "last"
) -> list[Scores]:
    """A result for each file, in order. A folder stands for the files in it."""
    return load(run, step=step).predict(files)
