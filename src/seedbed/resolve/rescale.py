"""`--rescale`: adapts a config to another batch size, length or data set."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from seedbed.config import Config
from seedbed.config.duration import holds_durations, scaled
from seedbed.config.inspection import differences
from seedbed.config.overrides import is_affected, key_of
from seedbed.experiment.config import Experiment
from seedbed.optim import Schedule

logger = logging.getLogger(__name__)

Key = tuple[str, ...]


def rescaled(written: Experiment, given: Experiment, overrides: Sequence[str]) -> Experiment:
    """Adapts the schedule of `given`, which is `written` with the overrides and the data applied.

    A setting that an override states is left alone.
    """
    stated = [key_of(override) for override in overrides]

    def is_free(*key: str) -> bool:
        return not is_affected(key, stated)

    def at_rates(schedule: Schedule, factor: float, *key: str) -> Schedule:
        rates = {
            name: float(f"{getattr(schedule, name) * factor:.12g}")
            for name in ("learning_rate", "warmup_from")
            if factor != 1 and is_free(*key, name)
        }
        return schedule.replace(**rates)

    result = given
    examples = written.data.train_examples or given.data.train_examples
    written = written.with_train_examples(examples or 1)
    batch_ratio = given.train.batch_size / written.train.batch_size
    if given.train.steps and is_free("train", "steps"):
        data_ratio = (given.data.train_examples or 1) / (examples or 1)
        steps = max(round(given.train.steps * data_ratio / batch_ratio), 1)
        result = result.replace(train=given.train.replace(steps=steps))

    factor = given.optimizer.rate_factor(batch_ratio)
    result = result.replace(schedule=at_rates(given.schedule, factor, "schedule"))
    if (tables := given.embeddings) and tables.schedule:
        faster = at_rates(
            tables.schedule, tables.rate_factor(batch_ratio), "embeddings", "schedule"
        )
        result = result.replace(embeddings=tables.replace(schedule=faster))

    old, new = written.clock(), result.clock()
    result = _map_durations(result, (), lambda key, x: scaled(x, old, new) if is_free(*key) else x)
    changes = differences(given, result)
    for change in changes:
        logger.info("Rescaled: %s", change)
    if not changes:
        logger.info("--rescale finds nothing to change.")
    return result


def _map_durations(
    node: Any, key: Key, change: Callable[[Key, Any], Any], inside: bool = False
) -> Any:
    if isinstance(node, Config):
        fields = type(node).model_fields
        return node.replace(
            **{
                name: _map_durations(value, (*key, name), change, holds_durations(fields[name]))
                for name, value in node
            }
        )
    if isinstance(node, tuple):
        return tuple(_map_durations(x, (*key, str(n)), change, inside) for n, x in enumerate(node))
    if isinstance(node, dict):
        return {name: _map_durations(x, (*key, name), change, inside) for name, x in node.items()}
    return change(key, node) if inside and node is not None else node
