"""The functions that read a config without training it."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from seedbed.api.preparing import fitted_to_images, imported_for_training
from seedbed.config.python_values import Override, override_texts
from seedbed.config.trust import trusting
from seedbed.config.validation import overridden
from seedbed.data.python_data import Data, data_path
from seedbed.devices import runtime
from seedbed.devices.chips import Machine
from seedbed.errors import DataError, InputError
from seedbed.experiment.config import Experiment
from seedbed.importers.report import ImportReport
from seedbed.importers.translate import ImportOptions
from seedbed.logs import quiet_libraries
from seedbed.resolve.experiment import load_config, resolve
from seedbed.resolve.reading import ConfigLike, foreign_file, import_if_foreign
from seedbed.training import check as checking
from seedbed.training.check import CheckReport
from seedbed.training.job import fill_in_from_data, refuse_sets_without_a_split

logger = logging.getLogger(__name__)


@quiet_libraries()
def show(
    config: ConfigLike,
    *overrides: Override,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
) -> str:
    """Returns the resolved config as YAML that runs on its own. Credentials are masked."""
    options = ImportOptions(base, allow, as_upstream)
    with trusting(trust_code):
        return load_config(*import_if_foreign(config, override_texts(overrides), options)).to_yaml()


def import_config(
    file: str | Path,
    *overrides: Override,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
) -> ImportReport:
    """Imports another framework's config, and reports what became of every key.

    If the import is refused, the error is raised when `report.experiment` is read.
    """
    options = ImportOptions(base, allow, as_upstream)
    imported = foreign_file(Path(file), override_texts(overrides), options)
    if not imported:
        fault = "is not a file"
        if os.path.isfile(file):
            fault = "is not a config of AXLearn, Model Garden, Trax or Uncertainty Baselines"
        raise InputError(f"{file}: {fault}. For Seedbed's own configs, use `seedbed show`.")
    report = imported.report
    if isinstance(report.result, Experiment):
        return dataclasses.replace(report, result=overridden(report.result, imported.overrides))
    return report


@quiet_libraries()
def check(
    config: ConfigLike,
    *overrides: Override,
    data: Data = None,
    lr_at: Sequence[int] = (),
    on: str | None = None,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
) -> CheckReport:
    """Compiles a train step from shapes alone, and reports its size. Data is optional.

    `on` names GPUs to compile for in place of this machine's devices, such as `h100:64`. The report
    then has a `plan`.
    """
    machine = None if on is None else Machine.parse(on)
    texts, path = override_texts(overrides), data_path(data)
    runtime.configure()
    if any(step < 0 for step in lr_at):
        raise InputError("--lr-at counts the updates that are done, from 0.")
    options = ImportOptions(base, allow, as_upstream, min_devices=machine.devices if machine else 1)
    with trusting(trust_code):
        experiment, splits = resolve(*imported_for_training(config, texts, options), path)
    if experiment.data.train:
        refuse_sets_without_a_split(experiment)
        try:
            splits["train"]
        except DataError as error:
            logger.warning("Checking without the data. %s", error)
        else:
            experiment = fill_in_from_data(fitted_to_images(experiment, splits), splits)
            task = experiment.task.build()
            for name in experiment.data.split_names if path else ():
                task.check_split(splits[name])
    return checking.check(experiment, lr_at, machine)
