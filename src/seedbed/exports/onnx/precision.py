"""Lowers a checked graph to float16 or INT8, and says how far its outputs then move."""

import copy
import logging
from collections.abc import Iterable

import jax
import numpy as np

from seedbed.data import Batch
from seedbed.errors import InputError, RunError
from seedbed.exports.onnx.float16 import to_float16
from seedbed.exports.onnx.graph import Graph
from seedbed.exports.onnx.int8 import Quantiser
from seedbed.exports.onnx.layers import has_weights
from seedbed.exports.onnx.model import Model
from seedbed.exports.real_data import DataSample
from seedbed.exports.served import Runner, Served

logger = logging.getLogger(__name__)

_EXAMPLES_TO_CALIBRATE = 256
_EXAMPLES_TO_COMPARE = 64
_BATCH_SIZE = 2
_COMPARED = ("probabilities", "score", "scores", "logits")
_POOR_AGREEMENT = 0.9
_POOR_DIFFERENCE = 0.1


def calibration_sample(served: Served) -> DataSample:
    """Returns the examples that INT8 takes its ranges from, or raises InputError without data."""
    sample = served.data.sample("calibrate", _EXAMPLES_TO_CALIBRATE)
    if sample is None:
        raise InputError(
            "--precision int8 needs examples to calibrate on, and the training data is not at "
            "hand. Add --data PATH with examples like those that the model will see."
        )
    return sample


def lower_precision(graph: Graph, served: Served) -> None:
    """Changes the graph in place to the precision that the options ask for."""
    precision, weights = served.options.precision, jax.tree.leaves(served.weights)
    if not any(map(has_weights, graph.nodes)):
        raise InputError(f"--precision {precision} applies to layers, and this model has none.")
    if precision == "float16":
        to_float16(graph, weights)
        return
    sample, quantiser = calibration_sample(served), Quantiser(graph)
    logger.info("Calibrating on %s.", sample.describe())
    observed = copy.copy(graph)
    observed.outputs = {name: name for name in quantiser.histograms}
    observed.prune()
    dtypes = dict.fromkeys(observed.outputs, np.float32)
    run = Model(observed, dtypes | {name: x.dtype for name, x in served.inputs.items()}).runner()
    is_calibrated = False
    for inputs in served.batches(sample.source, _BATCH_SIZE):
        quantiser.observe(run(inputs))
        is_calibrated = True
    if not is_calibrated:
        raise InputError(f"None of the examples of the {sample.split} split can be read.")
    quantiser.rewrite(weights)


def compare(served: Served, exact: Runner, lowered: Runner) -> None:
    """Logs what the lower precision costs, and raises RunError if it has overflowed."""
    precision = served.options.precision
    batches: Iterable[Batch]
    batches, where = served.inputs_to_check
    if sample := served.data.sample("check", _EXAMPLES_TO_COMPARE):
        batches = served.batches(sample.source, _BATCH_SIZE)
        where = sample.describe()
    difference = size = 0.0
    agrees: list[bool] = []
    for inputs in batches:
        expected, found = exact(inputs), lowered(inputs)
        for name, x in found.items():
            if (np.isfinite(expected[name]) & ~np.isfinite(x)).any():
                raise RunError(
                    f"On {where}, the {name} are not finite in {precision}, so nothing was "
                    "written. Export without --precision."
                )
        name = _main_output(expected)
        difference += np.nansum(np.abs(found[name] - expected[name]))
        size += np.nansum(np.abs(expected[name]))
        if name in ("probabilities", "logits"):
            agrees += (found[name].argmax(-1) == expected[name].argmax(-1)).ravel().tolist()
    change = difference / (size or 1)
    message = f"On {where}, {precision} changes the {name} by {change:.2%} on average"
    is_poor = change > _POOR_DIFFERENCE
    if agrees:
        is_poor = float(np.mean(agrees)) < _POOR_AGREEMENT
        message += f", and keeps the top class in {np.mean(agrees):.1%} of cases"
    if is_poor:
        logger.warning("%s. Score this file on your own data before you rely on it.", message)
    else:
        logger.info("%s.", message)


def _main_output(outputs: Batch) -> str:
    floats = [name for name, x in outputs.items() if x.dtype.kind == "f"]
    return next(name for name in (*_COMPARED, *floats, *outputs) if name in outputs)
