"""The steps between a config and a model that `check`, `train` and `convert` share."""

from seedbed.data.splits import Splits
from seedbed.experiment.config import Experiment
from seedbed.experiment.stored_config import with_all_types
from seedbed.resolve.reading import ConfigLike
from seedbed.task.decoding import with_decoding_for


def trainable(config: ConfigLike) -> ConfigLike:
    """Imports the training-only types, which are placeholders in the config of an opened run."""
    return with_all_types(config) if isinstance(config, Experiment) else config


def fitted_to_images(
    experiment: Experiment, splits: Splits, continued: Experiment | None = None
) -> Experiment:
    """Adds how images are decoded, which a run learns from its training split."""
    earlier = continued.task if continued else None
    return experiment.replace(task=with_decoding_for(experiment.task, splits["train"], earlier))
