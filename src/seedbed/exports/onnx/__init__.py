"""ONNX, translated from the traced model. jax2onnx would do it, but needs an older Orbax."""

import logging

import jax
import numpy as np
import onnx
import onnxruntime

from seedbed.data import Batch
from seedbed.errors import RunError
from seedbed.exports.files import ONNX, as_metadata
from seedbed.exports.onnx.translate import translated
from seedbed.exports.served import Served
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile

logger = logging.getLogger(__name__)

_TOLERANCE = 1e-4
_TIE = 1e-6


def write_onnx(file: Location, model: Served, about: Scores) -> Location:
    """Translates the model, checks it with onnxruntime, and only then writes the file."""
    graph = translated(model)
    onnx.helper.set_model_props(graph, as_metadata(about))
    _verify(content := graph.SerializeToString(), model)
    return OutputFile(file, ONNX).write(content)


def _verify(content: bytes, model: Served) -> None:
    inputs, options = model.made_up_inputs(2), onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Only errors.
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(model.predict(model.weights, inputs))
    worst, tied = 0.0, _tied_detections(expected)
    for name, found in zip(expected, session.run(list(expected), inputs), strict=True):
        ours = expected[name].astype(np.float64)
        if not np.isfinite(ours).all():
            raise RunError(f"The model's {name} are not finite. Export an earlier --step.")
        if tied is not None and name in ("boxes", "classes", "masks"):
            found[tied] = ours[tied]
        rounding = found.dtype == np.uint8  # A mask's byte may fall on either side.
        error = max(np.abs(found - ours).max() - rounding, 0) / max(np.abs(ours).max(), 1)
        if not error <= _TOLERANCE:
            raise RunError(
                f"onnxruntime's {name} differ from the run's by {error:.1e}, so nothing was "
                "written. Use --format stablehlo."
            )
        worst = max(worst, error)
    if tied is not None and tied.all():
        logger.warning(
            "The model found nothing distinct in two made-up images, so onnxruntime's boxes "
            "were not compared with the run's. Compare them on one of yours."
        )
    else:
        logger.info("onnxruntime agrees with the run within %.0e, on two made-up inputs.", worst)


def _tied_detections(outputs: Batch) -> np.ndarray | None:
    """Marks the detections whose order rounding decides, so only their scores can be compared."""
    if not {"boxes", "scores"} <= outputs.keys():
        return None
    scores = outputs["scores"]
    return (np.abs(scores[:, :, None] - scores[:, None]) < _TIE).sum(2) > 1
