"""Decides which data `eval` scores, and opens it."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from seedbed.config.overrides import is_overridden, key_of, overrides_of
from seedbed.config.validation import overridden
from seedbed.data.digests import is_among
from seedbed.data.discovery import discover
from seedbed.data.membership import Membership, union
from seedbed.data.snapshots import is_snapshot, shown
from seedbed.data.source import Source, SourceConfig
from seedbed.data.split_names import split_named
from seedbed.data.splits import DataConfig, Splits
from seedbed.errors import InputError, did_you_mean
from seedbed.experiment.config import Experiment
from seedbed.experiment.given_data import apply_data

logger = logging.getLogger(__name__)

MembershipLookup = Callable[[Sequence[SourceConfig | None]], Membership]
"""Returns a model's trained and held-out examples, given the places where its data may now be."""


def open_for_evaluation(
    config: Experiment,
    path: str | Path | None,
    split: str | None,
    overrides: Sequence[str],
    membership_of: MembershipLookup,
) -> tuple[Experiment, Splits]:
    """Returns the config and the splits for scoring the run's own data, or the data at `path`.

    `split` names what `path` holds, if that is one unnamed split. A run knows its own data by
    content, so it keeps its holdout wherever that data has moved.
    """
    config = without_stored_limits(config, overrides)
    if path is None:
        return config, config.splits(membership_of([config.data.train]), "evaluate")

    found = discover(path, config.task.formats)
    own = config.data
    candidate = found.get("train") or found.get("")
    known = membership_of([candidate])
    reader = config.task.reader(own.train or candidate)
    opened = {}
    rule: dict[str, float | None] = {"holdout": 0.0, "fold": None}
    may_hold_out = own.fold is not None or (own.holdout and "validation" not in found)
    if candidate and ("" in found or may_hold_out):
        source = reader(candidate.open())
        is_own, has_held_out = _compare(source, known, is_for_validation=_is_validation(split))
        if known.trained is None and candidate == own.train:
            is_own = has_held_out = True
        name = "train"
        is_unnamed = found.pop("", None) is not None
        counts_as_train = is_own and (own.held_out_share or split is None)
        if is_unnamed and not counts_as_train:
            stem = "data" if is_snapshot(path) else Path(path).resolve().stem
            name = split or split_named(stem) or stem
        found[name] = candidate
        opened[name] = source
        if name == "train" and has_held_out and may_hold_out:
            rule = {"holdout": own.holdout, "fold": own.fold}
            found.pop("validation", None)
        if is_own and candidate != own.train:
            logger.info("The run's training data is in %s, and is split as that was.", shown(path))
    tree = {"data": own.to_tree()}
    apply_data(tree, found)
    stated = config.replace(data=DataConfig.model_validate(tree["data"] | rule))
    config = overridden(stated, overrides_of("data", overrides))
    opened = {name: x for name, x in opened.items() if config.data.sources.get(name) == candidate}
    reader = config.task.reader(config.data.train)
    return config, Splits(config.data, reader, known, "evaluate", opened, config.task.examples_of)


def sets_to_score(config: Experiment, split: str | None) -> list[str]:
    """Returns `split`, or else every evaluation set and every split but train."""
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
    if split:
        return [split]
    return [name for name in available if name != "train"] or available


def _compare(source: Source, known: Membership, is_for_validation: bool) -> tuple[bool, bool]:
    """Returns whether the source is the run's training data, and whether it has held-out examples.

    A few trained examples in other data do not make it so: they are counted as overlap. Under the
    name of the run's holdout, though, even one would be a trained example scored as held out.
    """
    if known.trained is None:
        return False, False
    units = source if known.by_record else source.units()
    digests = units.digests()
    if digests is None:
        return False, False
    digests = union(digests)
    held_out = union(known.held_out)
    trained = int(is_among(digests, known.trained).sum())
    held = int(is_among(digests, held_out).sum())
    smaller = min(len(digests), len(known.trained) + len(held_out))
    is_own = 2 * (trained + held) > smaller or (is_for_validation and len(held_out) > 0)
    return trained > 0 and is_own, held > 0


def _is_validation(split: str | None) -> bool:
    return split is not None and split_named(split) == "validation"


def without_stored_limits(config: Experiment, overrides: Sequence[str]) -> Experiment:
    """Removes the limits that keep training's evaluations short, unless they are overridden.

    A set on the training split keeps its limit, since it is meant as a sample.
    """
    stated = [key_of(each) for each in overrides]

    def is_stated(*key: str) -> bool:
        return is_overridden(key, stated)

    settings = config.eval
    sets = None
    if settings.sets is not None:
        sets = dict(settings.sets)
        for name, each in settings.sets.items():
            if each.split != "train" and not is_stated("eval", "sets", name, "max_examples"):
                sets[name] = each.replace(max_examples=None)
    limit = settings.max_examples if is_stated("eval", "max_examples") else None
    return config.replace(eval=settings.replace(sets=sets, max_examples=limit))
