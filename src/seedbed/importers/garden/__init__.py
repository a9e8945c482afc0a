"""TensorFlow Model Garden's YAML: a full dump, or the overrides of a named experiment."""

from seedbed.importers.garden.bases import BASES
from seedbed.importers.garden.classification import read_classification
from seedbed.importers.garden.experiments import choose_base
from seedbed.importers.garden.inputs import read_inputs
from seedbed.importers.garden.optimizers import read_optimizer
from seedbed.importers.garden.parse import leaves, owns, parse, recognises
from seedbed.importers.garden.restrictions import check_restrictions
from seedbed.importers.garden.schedules import read_schedule
from seedbed.importers.garden.trainer import read_runtime, read_trainer
from seedbed.importers.ledger import Ledger

NAME = "model_garden"

__all__ = ["NAME", "owns", "parse", "read", "recognises"]


def read(ledger: Ledger, base: str | None, text: str) -> str:
    """Returns the experiment that the file was read over."""
    base = choose_base(ledger, base, text)
    ledger.defaults = {".".join(path): value for path, value in leaves(BASES[base])}
    steps = (read_runtime, read_classification, read_inputs, read_trainer, read_schedule)
    for step in (*steps, read_optimizer, check_restrictions):
        with ledger.collecting_mistakes():
            step(ledger[""])
    return base
