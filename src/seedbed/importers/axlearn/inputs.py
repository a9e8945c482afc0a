"""Reads what all inputs share: their batching, and the evalers that score them."""

import re
from collections.abc import Callable
from typing import Any

from seedbed.importers.axlearn.sections import expect
from seedbed.importers.axlearn.trainer import PRECISIONS, read_interval
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ANY_ORDER, INPUT_SPEED, NO_DOWNLOADS, SHARDING

SHUFFLING = (
    "train_shuffle_buffer_size",
    "train_shuffle_files",
    "shuffle_buffer_size",
    "shuffle_files",
)
_INERT_KEYS = {
    INPUT_SPEED: "processor.num_parallel_calls source.read_config "
    "batcher.prefetch_buffer_size source.autotune_ram_budget_gb",
    NO_DOWNLOADS: "source.download",
    "Whether an input is used for training follows from where it appears "
    "in the config.": "is_training source.is_training processor.is_training batcher.is_training",
    "Seedbed masks the padding of the last batch itself.": "batcher.pad_example_fn",
    SHARDING: "partition_spec input_dispatcher.klass input_dispatcher.partition_spec "
    "input_partitioner",
}


def read_batching(section: Section, target: str) -> int:
    """Reads the keys that every input has, and returns its batch size."""
    expect(section, "ImagenetInput", "Input")
    expect(section["batcher"], "batch", "per_feed_batch")
    section.inert_by_table(_INERT_KEYS)
    size: int = section.map(_batch_size_key(section), target, int)
    return size


def read_training_batches(train: Section) -> None:
    """Translates the training input's batch size."""
    train.put("train.batch_size", read_batching(train, "train.batch_size"), _batch_size_key(train))


def evalers_of(root: Section) -> dict[str, Section]:
    """Returns each evaler by its name."""
    prefixes = (re.match(r"evalers\['([^']*)'\]", key) for key in root.ledger.entries)
    return {match[1]: root[match[0]] for match in prefixes if match}


def read_evalers(root: Section, read_source: Callable[[Section], dict[str, Any]]) -> None:
    """Translates every evaler. `read_source` turns its input into the settings of a data source."""
    evalers = evalers_of(root)
    sets = {}
    data = root.ledger.draft.tree.setdefault("data", {})
    for name, evaler in evalers.items():
        source = read_source(evaler["input"])
        if source["split"] in ("validation", "test") and source["split"] not in data:
            name = source["split"]
            evaler.put(f"data.{name}", source)
        else:
            name = f"eval_{name}" if name in ("train", "validation", "test") else name
            data.setdefault("extra", {})[name] = source
        sets[name] = _read_evaler(evaler)
    _put_sets(root, sets, list(evalers.values()))


def _batch_size_key(section: Section) -> str:
    newer = "input_dispatcher.global_logical_batch_size"
    return newer if section.stated(newer) else "batcher.global_batch_size"


def _read_evaler(evaler: Section) -> dict[str, Any]:
    expect(evaler, "SpmdEvaler")
    expect(evaler["metric_calculator"], "ModelSummaryAccumulator")
    expect(evaler["metric_calculator.metric_accumulator"], "MetricAccumulator")
    evaler["metric_calculator"].require("model_method", "forward")
    evaler.inert("Every evaluation is logged.", "summary_writer")
    evaler.inert("It only affects profiling.", "trace_at_iters")
    evaler["input.source"].inert(ANY_ORDER, *SHUFFLING)
    size = read_batching(evaler["input"], "eval.batch_size")
    return {"every": read_interval(evaler["eval_policy"], "eval.every"), "batch_size": size}


def _put_sets(root: Section, sets: dict[str, dict[str, Any]], evalers: list[Section]) -> None:
    """Writes the evaluation sets.

    Settings that all of them share are written once, so that one override changes them.
    """
    for setting in ("every", "batch_size"):
        values = {each[setting] for each in sets.values()}
        if len(values) == 1:
            root.put(f"eval.{setting}", values.pop())
            for each in sets.values():
                del each[setting]
    root.put("eval.sets", sets)
    precisions = [each.choose("eval_dtype", "eval.precision", PRECISIONS) for each in evalers]
    for evaler, precision in zip(evalers, precisions, strict=True):
        root.put("eval.precision", precisions[0])
        if precision != precisions[0]:
            evaler.unsupported("eval_dtype", "Seedbed evaluates all sets in one precision.")
