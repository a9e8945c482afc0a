"""Imports Trax's gin files, with the meaning that Trax 1.4.1 gives them."""

from seedbed.errors import InputError
from seedbed.importers.ledger import Ledger
from seedbed.importers.trax.bindings import record_unread_bindings
from seedbed.importers.trax.inputs import read_inputs
from seedbed.importers.trax.model import read_model, reject_other_models
from seedbed.importers.trax.optimizer import read_optimizer
from seedbed.importers.trax.parse import owns, parse, recognises
from seedbed.importers.trax.schedule import read_schedule
from seedbed.importers.trax.trainer import read_trainer

NAME = "trax"

__all__ = ["NAME", "owns", "parse", "read", "recognises"]


def read(ledger: Ledger, base: str | None, text: str) -> None:
    """Translates the ledger's bindings into Seedbed settings. Trax has no base experiments."""
    reject_other_models(ledger)
    if base is not None:
        raise InputError("--base names a Model Garden experiment, and this config is Trax's.")
    if ledger.errors:  # A missing include or macro would cause misleading follow-up errors.
        return
    for step in (read_model, read_inputs, read_optimizer, read_schedule, read_trainer):
        with ledger.collecting_errors():
            step(ledger)
    record_unread_bindings(ledger)
