"""Chooses the model, optimizer, schedule and inputs where a file configures one but names none.

Trax's notebooks pass these to a trainer in Python, and keep only their arguments in gin. Most
users' files descend from those, and so does the `config.gin` that a `Loop` writes.
"""

from collections.abc import Collection

from seedbed.errors import ConfigError
from seedbed.importers.ledger import Ledger
from seedbed.importers.trax.bindings import Call, configured

_NAME_THE_DATA = ("train.inputs", "batcher.data_streams", "data_streams.dataset_name")


def is_complete(ledger: Ledger) -> bool:
    """Returns whether `trax.trainer` can run the file, which needs it to name a model and data."""
    return "train.model" in ledger.entries and names_data(ledger)


def names_data(ledger: Ledger) -> bool:
    """Returns whether the file chooses an input pipeline or a data set."""
    return any(key in ledger.entries for key in _NAME_THE_DATA)


def choose(ledger: Ledger, name: str, target: str, known: Collection[str], default: str) -> Call:
    """Returns the call that `train.NAME` refers to, or else the one that the file configures."""
    train = Call(ledger, "train")
    candidates = configured(ledger, known)
    is_upstreams = is_complete(ledger) and (default in candidates or ledger.as_upstream)
    if train.stated(name) or is_upstreams or candidates in ([], [default]):
        return train.follow(name, target, known, default)
    if len(candidates) > 1:
        raise ConfigError(
            f"{ledger.source}: configures {' and '.join(candidates)}, and does not say which to "
            f"use. Add train.{name}=@{candidates[0]}, or another, to the file or to the command."
        )
    (chosen,) = candidates
    ledger.record(train.key(name), "mapped", f"{target}, as the file configures it", f"@{chosen}")
    if is_complete(ledger):
        note = f"Upstream uses {default}, as train.{name} is not set. Seedbed uses {chosen}."
        ledger.override_mapped(chosen, "changed", note)
    return Call(ledger, chosen)
