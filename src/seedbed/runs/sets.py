"""Which data `eval` scores."""

from collections.abc import Sequence
from pathlib import Path

from seedbed.config.overrides import key_of
from seedbed.config.validation import overridden
from seedbed.data.discovery import discover
from seedbed.data.source import split_named
from seedbed.data.splits import settings_for
from seedbed.errors import InputError, did_you_mean
from seedbed.training.experiment import Experiment


def with_data(
    config: Experiment, path: str | Path | None, split: str | None, overrides: Sequence[str]
) -> Experiment:
    """`split` names what `path` holds, if that is one unnamed split."""
    if path is None:
        return config
    found, own = discover(path, config.task.formats), config.data
    if lone := found.pop("", None):
        stem = Path(path).resolve().stem
        found["train" if lone == own.train else split or split_named(stem) or stem] = lone
    data = own.replace(**settings_for(found))
    if data.train == own.train and not data.validation:
        data = data.replace(holdout=own.holdout)  # Or training images would be scored.
    return overridden(config.replace(data=data), [x for x in overrides if key_of(x)[0] == "data"])


def sets_to_score(config: Experiment, split: str | None) -> list[str]:
    """`split`, or else every evaluation set and every split but train."""
    splits = config.data.split_names
    sets = {name: each.split for name, each in config.eval_sets().items()}
    available = [name for name in sets if sets[name] in splits]
    available += [name for name in splits if name not in sets]
    if not available:
        raise InputError("The model has no data of its own. Add --data PATH.")
    if split is not None and split not in available:
        if split_named(split) not in available:
            raise InputError(f"There is no split {split}. {did_you_mean(split, available)}")
        split = split_named(split)
    return [split] if split else [name for name in available if name != "train"] or available
