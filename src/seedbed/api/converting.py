"""`convert`, which makes a run of another trainer's checkpoint."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from seedbed.api.preparing import imported_for_training
from seedbed.checkpoints import Checkpoint
from seedbed.config.inspection import differences
from seedbed.config.python_values import Override, override_texts
from seedbed.config.trust import trusting
from seedbed.config.user_code import remember_user_modules
from seedbed.data.membership import Membership
from seedbed.data.python_data import Data, data_path
from seedbed.data.splits import Splits
from seedbed.devices import runtime
from seedbed.errors import DataError, InputError, some_of
from seedbed.experiment.config import Experiment
from seedbed.experiment.conversion import Conversion, with_classes_of
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.stored_config import refuse_masked_credentials
from seedbed.experiment.stored_data import write_membership
from seedbed.importers.translate import ImportOptions
from seedbed.logs import quiet_libraries
from seedbed.pretrained.opening import open_checkpoint
from seedbed.resolve.experiment import resolve
from seedbed.resolve.reading import ConfigLike, foreign_file
from seedbed.runs.run import Run
from seedbed.storage import Location, write_text
from seedbed.training.conversion import converted
from seedbed.training.job import fill_in_from_data

logger = logging.getLogger(__name__)

_DATA_ORDER = "Further training draws its own batches and random numbers."
_NO_NAMES = "It names no classes. Convert with --data, and predictions will have the data's names."


@quiet_libraries()
def convert(
    config: ConfigLike,
    checkpoint: str | Path,
    *overrides: Override,
    out: str | Location,
    data: Data = None,
    base: str | None = None,
    allow: Sequence[str] = (),
    as_upstream: bool = False,
    trust_code: bool = False,
) -> Run:
    """Makes the run `out` of another framework's checkpoint, whose model `config` describes.

    The run is at the checkpoint's step, with its optimizer state and moving average if it has them.
    `data` is the training data, which supplies what no checkpoint holds, such as the class names.
    """
    options = ImportOptions(base, allow, as_upstream)
    conversion = convert_without_loading(
        config, checkpoint, override_texts(overrides), out, data_path(data), options, trust_code
    )
    logger.info("%s", conversion.summary(str(out)))
    return Run(out, trust_code=trust_code)


def convert_without_loading(
    config: ConfigLike,
    checkpoint: str | Path,
    overrides: Sequence[str],
    out: str | Location,
    data: str | None,
    options: ImportOptions,
    trust_code: bool,
) -> Conversion:
    """Does what `convert` does, but puts no weights on a device, since they may not fit one."""
    runtime.configure()
    folder = RunFolder(out)
    folder.check_access()
    _refuse_a_run(folder)
    source = open_checkpoint(os.path.expanduser(checkpoint))
    with trusting(trust_code):
        imported = imported_for_training(config, overrides, options)
        experiment, splits = resolve(*imported, data, converts=True)
    refuse_masked_credentials(experiment.to_tree())
    membership = Membership()  # What the other trainer has trained on is not known.
    if data is not None or experiment.data.held_out_share or _is_shaped_by_data(experiment):
        experiment = _with_data(experiment, splits)
        if experiment.data.held_out_share:
            membership = splits.membership

    model = experiment.replace(task=experiment.task.for_fake_data())
    step, arrays, carried, not_carried = converted(model, source)
    not_carried.append(_DATA_ORDER)
    not_carried += _departures_from_upstream(config, overrides, options)
    if model.task.build().labels and model.task != experiment.task:
        not_carried.append(_NO_NAMES)
    location = os.path.abspath(source.location)
    conversion = Conversion(location, source.stack, step, carried, not_carried)

    # Everything has been read and verified by now, so a bad checkpoint has left no folder.
    _write_run(folder, experiment, Checkpoint(step, arrays, {}), conversion, membership)
    return conversion


def _write_run(
    folder: RunFolder,
    experiment: Experiment,
    checkpoint: Checkpoint,
    conversion: Conversion,
    membership: Membership,
) -> None:
    remember_user_modules(experiment)
    with folder.locked():
        _refuse_a_run(folder)
        folder.checkpoints.save(checkpoint)
        folder.write_status("stopped", step=checkpoint.step, reason="converted")
        folder.write_conversion(conversion)
        write_membership(folder, membership)
        write_text(folder.metrics_file, "")
        folder.write_config(experiment)  # Only this makes the folder a run.


def _departures_from_upstream(
    config: ConfigLike, overrides: Sequence[str], options: ImportOptions
) -> list[str]:
    """Says so if the import has corrected the model or its scores, which upstream had otherwise."""
    imports = [
        foreign_file(config, overrides, each)
        for each in (options, options._replace(as_upstream=True))
    ]
    ours, theirs = (each and each.report.result for each in imports)
    if not (isinstance(ours, Experiment) and isinstance(theirs, Experiment)):
        return []
    training_only = [f"task.{key}" for key in ours.task.training_only]
    keys = [
        change.key
        for change in differences(theirs, ours)
        if change.is_under("task") and not change.is_under(*training_only)
    ]
    if not keys:
        return []
    return [f"The scores may differ from upstream's by {some_of(keys)}. --as-upstream keeps those."]


def _refuse_a_run(folder: RunFolder) -> None:
    if folder.checkpoints.steps() or folder.config_file.exists():
        raise InputError(
            f"{folder.path}: already holds a run or a config. Choose another --out, or delete it."
        )


def _is_shaped_by_data(experiment: Experiment) -> bool:
    """Returns whether the task reads its inputs by what it learns from data, as a table's are."""
    task = experiment.task
    return any(getattr(task, name) is None for name in task.warm_start.learned)


def _with_data(experiment: Experiment, splits: Splits) -> Experiment:
    try:
        train = splits["train"]
    except DataError as error:
        raise DataError(f"The conversion needs the training data, or a sample. {error}") from error
    experiment = experiment.replace(task=with_classes_of(experiment.task, train))
    # The weights come from the checkpoint, so `init.weights` has nothing to pass on.
    return fill_in_from_data(experiment, splits, continued=experiment)
