"""Imports AXLearn's golden configs, which are the text that a trainer's `debug_string()` prints."""

from seedbed.errors import InputError
from seedbed.importers.axlearn.classifier import read_classifier
from seedbed.importers.axlearn.families import is_language_model, reject_other_models
from seedbed.importers.axlearn.image_inputs import read_image_inputs
from seedbed.importers.axlearn.language_model import read_language_model
from seedbed.importers.axlearn.learner import read_learner
from seedbed.importers.axlearn.mesh import read_mesh
from seedbed.importers.axlearn.parse import owns, parse, recognises
from seedbed.importers.axlearn.text_inputs import read_text_inputs
from seedbed.importers.axlearn.trainer import read_trainer
from seedbed.importers.ledger import Ledger

NAME = "axlearn"

__all__ = ["NAME", "owns", "parse", "read", "recognises"]


def read(ledger: Ledger, base: str | None, text: str) -> None:
    """Translates the ledger's keys into Seedbed settings. AXLearn has no base experiments."""
    reject_other_models(ledger)
    if base is not None:
        raise InputError("--base names a Model Garden experiment, and this config is AXLearn's.")
    family = (read_classifier, read_image_inputs)
    if is_language_model(ledger):
        family = (read_language_model, read_text_inputs)
    for step in (*family, read_trainer, read_mesh, read_learner):
        with ledger.collecting_errors():
            step(ledger[""])
