"""ONNX, translated from the traced model. jax2onnx would do it, but needs an older Orbax."""

import onnx
import onnxruntime

from seedbed.exports.checking import check
from seedbed.exports.files import ONNX, as_metadata
from seedbed.exports.onnx.translate import translated
from seedbed.exports.served import Runner, Served
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile


def write_onnx(file: Location, model: Served, about: Scores) -> Location:
    """Translates the model, checks it with onnxruntime, and only then writes the file."""
    model.refuse_past_the_limit("onnx")
    graph = translated(model)
    run = _runner(graph.SerializeToString())
    check(model, run, "onnxruntime")
    onnx.helper.set_model_props(graph, as_metadata(about | model.describe(run)))
    return OutputFile(file, ONNX).write(graph.SerializeToString())


def _runner(content: bytes) -> Runner:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Only errors.
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
