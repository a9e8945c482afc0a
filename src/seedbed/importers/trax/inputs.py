"""Reads `train.inputs`, which is a batcher, a list of steps, a generated task or nothing."""

from collections.abc import Callable

from seedbed.importers.ledger import Ledger
from seedbed.importers.trax.batches import read_batcher, read_batches_without_data
from seedbed.importers.trax.bindings import Call, configured
from seedbed.importers.trax.choosing import choose, names_data
from seedbed.importers.trax.data_sets import DATA_SET_KEY, read_data_set
from seedbed.importers.trax.generated import read_addition_inputs, read_copy_inputs
from seedbed.importers.trax.model import longest_sequence
from seedbed.importers.trax.names import PIPELINE_STEPS
from seedbed.importers.trax.pipeline import read_pipelines

_BYTES = 256


def read_inputs(ledger: Ledger) -> None:
    """Translates the data, its preprocessing and the batch sizes."""
    readers: dict[str, Callable[[Call], None]] = {
        "batcher": _read_batched_data_set,
        "data_streams": _read_batched_data_set,  # It was once called inputs, and made batches too.
        "make_inputs": _read_made_inputs,
        "sequence_copy_inputs": read_copy_inputs,
        "addition_inputs": read_addition_inputs,
    }
    if names_data(ledger) or DATA_SET_KEY in ledger.allowed:
        inputs = Call(ledger, "train").follow("inputs", "data", readers, "batcher")
    elif others := configured(ledger, ("make_inputs", "sequence_copy_inputs", "addition_inputs")):
        inputs = choose(ledger, "inputs", "data", others, "batcher")
    else:
        _read_without_data(ledger)
        return
    readers[inputs.name](inputs)


def _read_batched_data_set(inputs: Call) -> None:
    batcher = Call(inputs.ledger, "batcher", inputs.scopes)
    streams = batcher.follow("data_streams", "data", ("data_streams",), "data_streams")
    read_batcher(batcher, read_data_set(streams))


def _read_made_inputs(inputs: Call) -> None:
    if inputs.stated("train_stream") or DATA_SET_KEY not in inputs.ledger.entries:
        read_pipelines(inputs)
        return
    Call(inputs.ledger, "train").changed(
        "inputs",
        "Upstream fails, as make_inputs has no train_stream. Seedbed reads the data set that "
        "data_streams names.",
    )
    _read_batched_data_set(inputs)


def _read_without_data(ledger: Ledger) -> None:
    """Prepares for the data that `--data` will give, in sequences as long as the model takes."""
    train = Call(ledger, "train")
    length = longest_sequence(ledger)
    train.put("task.tokens", {"type": "ids", "length": length})
    # The vocabulary was not chosen for some other data set, so text that fits it keeps it.
    if (ledger.draft.tree["task"].get("vocabulary") or 0) >= _BYTES:
        ledger.kept_with_new_data.add("task.vocabulary")
    read_batches_without_data(Call(ledger, "batcher"), length)
    for step in configured(ledger, PIPELINE_STEPS):
        ledger[step].changed("", "It belongs to a pipeline in Python, which --data replaces.")
