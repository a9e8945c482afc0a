"""ONNX, translated from the traced model. docs/onnx.md says why no library does this for us."""

import logging

from onnx import helper

from seedbed.errors import UnsupportedError
from seedbed.exports.checking import check
from seedbed.exports.files import as_metadata
from seedbed.exports.onnx.external import write_model
from seedbed.exports.onnx.graph import Graph
from seedbed.exports.onnx.model import Model
from seedbed.exports.onnx.precision import calibration_sample, compare, lower_precision
from seedbed.exports.onnx.translate import translated
from seedbed.exports.served import Served
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.task.embedding import EMBEDDING

logger = logging.getLogger(__name__)


def write_onnx(file: Location, served: Served, about: Scores) -> Location:
    """Translates the model, checks it with onnxruntime, and only then writes the file."""
    precision = served.options.precision
    if precision == "int8":
        calibration_sample(served)  # It refuses a run without data before the long work starts.
    graph = _graph_of(served)
    dtypes = {name: x.dtype for name, x in (served.outputs | served.inputs).items()}
    model = Model(graph, dtypes)
    run = model.runner()
    check(served, run, "onnxruntime")
    if precision != "float32":
        lower_precision(graph, served)
        model = Model(graph, dtypes)
        exact, run = run, model.runner()
        compare(served, exact, run)
    about = about | {"precision": precision} | served.describe(run)
    helper.set_model_props(model.proto, as_metadata(about))
    write_model(file, model.proto, model.external)
    if model.external.arrays:
        logger.info("The model is too large for one file. %s", model.proto.doc_string)
    return file


def _graph_of(served: Served) -> Graph:
    try:
        graph = translated(served.predict, served.weights, served.inputs)
    except NotImplementedError as error:
        raise UnsupportedError(
            f"This model has {error}, which Seedbed cannot write as ONNX. Use --format stablehlo."
        ) from None
    # The embedding comes last, so that it moves no other output for those who read by position.
    graph.outputs = dict(sorted(graph.outputs.items(), key=lambda output: output[0] == EMBEDDING))
    return graph
