"""Imports the ViT configs of Uncertainty Baselines, from its `baselines/jft/experiments`."""

from seedbed.importers.baselines.heads import read_head
from seedbed.importers.baselines.inputs import read_data
from seedbed.importers.baselines.methods import choose_method
from seedbed.importers.baselines.model import read_initial_weights, read_vit
from seedbed.importers.baselines.optimizer import read_optimizer, read_schedule
from seedbed.importers.baselines.parse import owns, parse, recognises
from seedbed.importers.baselines.preprocessing import read_preprocessing
from seedbed.importers.baselines.protocol import read_protocol
from seedbed.importers.baselines.trainer import read_trainer
from seedbed.importers.ledger import Ledger

NAME = "uncertainty_baselines"

__all__ = ["NAME", "owns", "parse", "read", "recognises"]


def read(ledger: Ledger, base: str | None, text: str) -> str:
    """Translates the ledger's keys, and returns the name of the trainer that they are for."""
    method = choose_method(ledger, base)
    for step in (
        read_vit,
        read_head,
        read_initial_weights,
        read_preprocessing,
        read_data,
        read_trainer,
        read_optimizer,
        read_schedule,
        read_protocol,
    ):
        with ledger.collecting_errors():
            step(ledger[""], method)
    return method.name
