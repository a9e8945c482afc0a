"""The function behind `seedbed sweep`."""

import dataclasses
import logging
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from seedbed.config.python_values import Override
from seedbed.data.python_data import Data, data_path
from seedbed.devices import runtime
from seedbed.devices.cluster import membership
from seedbed.devices.hosts import join
from seedbed.errors import ConfigError, InputError, require_extra
from seedbed.importers.translate import ImportOptions
from seedbed.logs import quiet_libraries
from seedbed.reports.groups import rows_of_groups
from seedbed.resolve.reading import ConfigLike
from seedbed.scores import Scores
from seedbed.storage import Location, locate
from seedbed.sweeps.axes import MAX_TRIALS, Arguments, Range, examples_of, parse_arguments
from seedbed.sweeps.objective import Objective, overrides_for_validation
from seedbed.sweeps.record import Record, SweepFolder
from seedbed.sweeps.results import groups_of
from seedbed.sweeps.template import Template, quietly
from seedbed.sweeps.trials import Grid, Outcomes, Plan, combinations
from seedbed.sweeps.worker import Worker
from seedbed.training.job import Job
from seedbed.training.loop import OnStep
from seedbed.training.notebook import with_notebook_progress

logger = logging.getLogger(__name__)

DEFAULT_PARALLEL = 4


@quiet_libraries()
def sweep(
    config: ConfigLike,
    *overrides: Override,
    out: str | Location,
    data: Data = None,
    trials: int | None = None,
    sort: str | None = None,
    parallel: int | None = None,
    stop_early: bool = True,
    fit: bool = False,
    rescale: bool = False,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
    on_step: OnStep | None = None,
) -> list[Scores]:
    """Trains the trials that `out` still lacks, and returns a row for each setting, best first.

    An override is `key=a,b,c` or `{key: [a, b, c]}`, and with `trials` also `key=LOW..HIGH`.

    Args:
        trials: Search for this many settings with Optuna, instead of training a grid.
        sort: The validation score to select by. The default depends on the task.
        parallel: How many settings of a search may train at once.
        stop_early: Stop the trials of a search that are behind.
        fit: Choose each trial's microbatches and rematerialisation.
        rescale: Adapt each trial's schedule to its batch size.
    """
    folder = SweepFolder(locate(out))
    stored = folder.read()
    arguments = parse_arguments(overrides, stored.first if stored else ())
    _check_flags(arguments, trials, parallel, stop_early)
    _start_alone()

    options = ImportOptions(base, allow, as_upstream)
    path = data_path(data)
    template = Template(config, arguments.fixed, path, options, fit, rescale, trust_code)
    template.imported(arguments.first())  # Says once what an import changes.
    arguments = _checked(arguments, template, is_grid=trials is None)

    # Every worker prepares the same trial, to see that all have one config and the same data.
    first = _first_values(arguments, stored, folder)
    template, job = _with_validation(template, first, folder)
    objective = Objective.of(job, sort)
    arguments.repeats.setdefault("seed", (str(job.experiment.seed),))
    search = None
    if trials is not None:
        search = _describe_search(arguments, objective, parallel, stop_early, stored)
    record = Record.of(job, first, search)
    stored = folder.begin(record, job)
    if stored.first != first:  # Another worker began the sweep with other values.
        _first_values(arguments, stored, folder)
        job = _first_job(template, stored.first, folder)
        record = Record.of(job, stored.first, search)
    folder.refuse_changes(stored, record, job)
    del job

    outcomes = Outcomes(folder.path)
    plan: Plan
    if trials is None or search is None:
        plan = Grid({key: examples_of(x) for key, x in arguments.axes.items()}, arguments.repeats)
    else:
        from seedbed.sweeps.search import Search  # Optuna is an extra.

        at_once = search["--parallel"]
        plan = Search(arguments, trials, at_once, stop_early, objective, folder.path, outcomes)
        logger.info("Searching %s.", " ".join(f"{key}={search[key]}" for key in arguments.axes))
    logger.info("Selecting by the %s %s.", objective.direction, objective.metric)
    worker = Worker(template, plan, folder.path, outcomes, objective.sort)
    # A task of a Slurm array gives its machine back, rather than wait for the others.
    with with_notebook_progress(on_step) as advance:
        worker.run(advance, waits_for_the_last="SLURM_ARRAY_TASK_ID" not in os.environ)
    return rows_of_groups(groups_of(plan, folder.path, outcomes, objective), objective.sort)


def _check_flags(
    arguments: Arguments, trials: int | None, parallel: int | None, stop_early: bool
) -> None:
    """Refuses flags that do not fit the arguments, and a sweep that is too large."""
    if not arguments.axes and not arguments.repeats:
        raise InputError(
            "Nothing is swept. Give a key several values, as in schedule.learning_rate=0.01,0.1 "
            "or seed=0,1,2."
        )
    if trials is None:
        if ranges := [key for key, axis in arguments.axes.items() if isinstance(axis, Range)]:
            raise InputError(
                f"{ranges[0]} is a range. Add --trials N to search it, or list values as a,b,c."
            )
        if parallel is not None or not stop_early:
            raise InputError("--parallel and --no-stop-early are for a search. Add --trials N.")
    elif not arguments.axes:
        raise InputError("--trials needs a key to search, as in schedule.learning_rate=0.001..1.")
    elif trials < 1 or (parallel is not None and parallel < 1):
        raise InputError("--trials and --parallel must be 1 or more.")
    else:
        require_extra("search", "--trials", "optuna")
    settings = trials or math.prod(map(len, arguments.axes.values()))
    if (count := settings * math.prod(map(len, arguments.repeats.values()))) > MAX_TRIALS:
        raise InputError(
            f"The sweep has {count:,} runs, and the limit is {MAX_TRIALS:,}. Give fewer values, "
            "or search among them with fewer --trials."
        )


def _start_alone() -> None:
    runtime.expect_training()
    if membership(os.environ) or join().count > 1:
        raise InputError(
            "This process is one of a cluster's, but each trial of a sweep trains in one process. "
            "Start workers that are independent, such as the tasks of a Slurm array."
        )


def _checked(arguments: Arguments, template: Template, is_grid: bool) -> Arguments:
    """Validates the values before anything trains, and finds out which ranges are of integers."""
    first = arguments.first()
    values = {key: examples_of(axis) for key, axis in arguments.axes.items()}
    alone = arguments.repeats if is_grid else values | arguments.repeats
    changes = [{key: text} for key, texts in alone.items() for text in texts]
    seed = template.check(first).seed
    for change in (*(combinations(values) if is_grid else ()), *changes):
        if template.check(first | change).seed != seed and "seed" not in change:
            raise ConfigError(
                f"{' or '.join(change)} sets the seed. Write seed=0,1,2 instead, so that the "
                "seeds are averaged and not compared."
            )

    axes = dict(arguments.axes)
    for key, axis in axes.items():
        if isinstance(axis, Range) and axis.is_whole:
            try:
                template.check(first | {key: str(axis.high - 0.5)})
            except ConfigError:
                continue
            axes[key] = axis._replace(is_whole=False)
    return arguments._replace(axes=axes)


def _first_values(
    arguments: Arguments, stored: Record | None, folder: SweepFolder
) -> dict[str, str]:
    """Returns the values of the trial that stands for the whole sweep, without a seed."""
    first = {key: text for key, text in arguments.first().items() if key != "seed"}
    if stored and stored.first.keys() != first.keys():
        raise InputError(
            f"{folder.path}: holds a sweep over {', '.join(stored.first) or 'seed'}, not over "
            f"{', '.join(first) or 'seed'}. Sweep the same keys, or choose another --out."
        )
    return stored.first if stored else first


def _first_job(template: Template, first: Mapping[str, str], folder: SweepFolder) -> Job:
    with quietly():  # What --fit chooses depends on the machine.
        return dataclasses.replace(template, fit=False).job(first, folder.first, None)


def _with_validation(
    template: Template, first: Mapping[str, str], folder: SweepFolder
) -> tuple[Template, Job]:
    """Returns the template with a validation set, and its job for the `first` values."""
    job = _first_job(template, first, folder)
    if added := overrides_for_validation(job.experiment, template.overrides):
        logger.info("A sweep needs a validation split, so it adds: %s", " ".join(added))
        template = dataclasses.replace(template, overrides=[*template.overrides, *added])
        job = _first_job(template, first, folder)
    return template, job


def _describe_search(
    arguments: Arguments,
    objective: Objective,
    parallel: int | None,
    stop_early: bool,
    stored: Record | None,
) -> dict[str, Any]:
    """Returns all that decides a search's settings, by the names of the command line."""
    if parallel is None and stored and stored.search:
        parallel = stored.search["--parallel"]
    tasks = os.environ.get("SLURM_ARRAY_TASK_COUNT", "")
    described: dict[str, Any] = {
        key: str(axis) if isinstance(axis, Range) else ",".join(axis)
        for key, axis in {**arguments.axes, **arguments.repeats}.items()
    }
    return described | {
        "--sort": objective.sort,
        "--parallel": parallel or max(DEFAULT_PARALLEL, int(tasks) if tasks.isdecimal() else 0),
        "--stop-early": stop_early,
    }
