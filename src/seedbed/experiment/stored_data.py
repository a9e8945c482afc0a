"""Keeps a run's knowledge of its data in its folder, and works it out for runs that have none."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from seedbed.data import Source, SourceConfig
from seedbed.data.holdout import hold_out_by_name
from seedbed.data.membership import MAX_TRAINED, NO_DIGESTS, Membership, union
from seedbed.data.records.shards import allowing_missing_shards
from seedbed.data.splits import Splits, names_and_content
from seedbed.errors import InputError
from seedbed.experiment.config import Experiment
from seedbed.experiment.folder import RunFolder
from seedbed.storage import read_bytes, write_bytes

_FILE = "examples.hashes"


def write_membership(folder: RunFolder, membership: Membership) -> None:
    """Stores what the run is about to train on, before any checkpoint can depend on it."""
    file, content = folder.path / _FILE, membership.to_bytes()
    if not (file.exists() and read_bytes(file) == content):
        write_bytes(file, content)


def read_membership(
    folder: RunFolder, stored: Experiment, moved_to: Iterable[SourceConfig | None] = ()
) -> Membership:
    """Returns what a run with a checkpoint has trained on and held out.

    If it stored no such list, its training data is looked for where `stored` says and at
    `moved_to`, and is accepted only if it has the fingerprint that the checkpoint noted.
    """
    if (file := folder.path / _FILE).exists():
        try:
            return Membership.from_bytes(read_bytes(file))
        except ValueError as error:
            raise InputError(f"{file}: {error}") from None
    return recognise_membership(folder.read_checkpoint("last").notes, stored, moved_to)


def recognise_membership(
    notes: Mapping[str, Any], stored: Experiment, moved_to: Iterable[SourceConfig | None]
) -> Membership:
    """Works it out again from data that has the fingerprint in a checkpoint's notes."""
    for splits in _candidates(stored, moved_to):
        with contextlib.suppress(InputError), allowing_missing_shards():
            if "content" not in notes:
                found = _chosen_by_name(splits, notes["records"])
            elif splits["train"].content_fingerprint() == notes["content"]:
                found = splits.membership
            else:
                found = None
            if found:
                return found
    return _unknown(stored)


def holdout_by_name(stored: Experiment, moved_to: Iterable[SourceConfig | None]) -> Membership:
    """Returns the holdout of an export of Seedbed 0.1, which names its data and has no fingerprint.

    The number of training examples is all that can tell whether data is the same.
    """
    for splits in _candidates(stored, moved_to):
        with contextlib.suppress(InputError), allowing_missing_shards():
            train, _ = hold_out_by_name(splits.stored("train"), stored.data.held_out_share)
            if len(train) == stored.data.train_examples:
                return _chosen_by_name(splits, train.fingerprint()) or _unknown(stored)
    return _unknown(stored)


def is_migrated(folder: RunFolder, stored: Experiment) -> bool:
    """Says, without opening its data, whether a run began under a release that stored no list."""
    return not (folder.path / _FILE).exists() or read_membership(folder, stored).is_migrated


def _candidates(stored: Experiment, moved_to: Iterable[SourceConfig | None]) -> Iterator[Splits]:
    for source in filter(None, [*moved_to, stored.data.train]):
        yield stored.replace(data=stored.data.replace(train=source)).splits()


def _unknown(stored: Experiment) -> Membership:
    data = stored.data
    return Membership(
        share=data.held_out_share, fold=data.fold, group_by=data.group_by, is_migrated=True
    )


def _chosen_by_name(splits: Splits, fingerprint: str) -> Membership | None:
    whole, share = splits.stored("train"), splits.config.holdout
    if not share:
        units = whole.units()
        if whole.fingerprint() != fingerprint:
            return None
        trained = units.digests() if len(units) <= MAX_TRAINED else None
        return Membership(None if trained is None else union(trained), NO_DIGESTS, is_migrated=True)
    train, validation = hold_out_by_name(whole, share)
    if train.fingerprint() != fingerprint:
        return None
    return Membership(
        trained=_sorted_digests(train),
        held_out=_sorted_digests(validation),
        share=share,
        by_name=names_and_content(whole),
        by_record=True,
        is_migrated=True,
    )


def _sorted_digests(source: Source) -> np.ndarray | None:
    digests = source.digests()
    return None if digests is None else union(digests)
