"""The steps between a config and a model that `check`, `train` and `convert` share."""

from collections.abc import Sequence

from seedbed.data.splits import Splits
from seedbed.errors import InputError
from seedbed.experiment.config import Experiment
from seedbed.experiment.stored_config import with_all_types
from seedbed.importers.translate import ImportOptions
from seedbed.resolve.reading import ConfigLike, import_if_foreign
from seedbed.task.decoding import with_decoding_for


def imported_for_training(
    config: ConfigLike, overrides: Sequence[str], options: ImportOptions, rescale: bool = False
) -> tuple[ConfigLike, Sequence[str]]:
    """Returns a config that can train, and the overrides that are left, in Seedbed's spelling."""
    if isinstance(config, Experiment):  # An opened run has placeholders for training-only types.
        config = with_all_types(config)
    config, ours = import_if_foreign(config, overrides, options)
    if rescale and not set(overrides) <= set(ours):
        raise InputError(
            "--rescale needs overrides in Seedbed's spelling, such as train.batch_size."
        )
    return config, ours


def fitted_to_images(
    experiment: Experiment, splits: Splits, continued: Experiment | None = None
) -> Experiment:
    """Adds how images are decoded, which a run learns from its training split."""
    earlier = continued.task if continued else None
    return experiment.replace(task=with_decoding_for(experiment.task, splits["train"], earlier))
