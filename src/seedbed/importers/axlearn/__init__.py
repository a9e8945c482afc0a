"""Imports AXLearn's golden configs, which are the text that a trainer's `debug_string()` prints."""

from seedbed.errors import InputError
from seedbed.importers.axlearn.inputs import read_inputs
from seedbed.importers.axlearn.learner import read_learner
from seedbed.importers.axlearn.model import read_model, reject_other_models
from seedbed.importers.axlearn.parse import owns, parse, recognises
from seedbed.importers.axlearn.trainer import read_trainer
from seedbed.importers.ledger import Ledger

NAME = "axlearn"

__all__ = ["NAME", "owns", "parse", "read", "recognises"]


def read(ledger: Ledger, base: str | None, text: str) -> None:
    """Translates the ledger's keys into Seedbed settings. AXLearn has no base experiments."""
    reject_other_models(ledger)
    if base is not None:
        raise InputError("--base names a Model Garden experiment, and this config is AXLearn's.")
    for step in (read_model, read_inputs, read_trainer, read_learner):
        with ledger.collecting_errors():
            step(ledger[""])
