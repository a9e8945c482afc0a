"""A run's model in a file that other programs read."""

import importlib.util
import logging

from seedbed.errors import InputError, did_you_mean
from seedbed.runs.export.files import writable, write_safetensors
from seedbed.runs.export.served import Served
from seedbed.runs.export.stablehlo import write_stablehlo
from seedbed.scores import Scores
from seedbed.storage import Location

__all__ = ["FORMATS", "Served", "export", "format_for", "write_safetensors"]

logger = logging.getLogger(__name__)

FORMATS = ("safetensors", "stablehlo", "onnx")


def format_for(target: str | Location, stated: str | None) -> str:
    """`stated`, or else what the name ends in, or else safetensors."""
    suffix = str(target).rpartition(".")[2].lower()
    format = stated or (suffix if suffix in FORMATS else "safetensors")
    if format not in FORMATS:
        raise InputError(f"--format {format} is not supported. {did_you_mean(format, FORMATS)}")
    if format == "onnx" and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise InputError("--format onnx needs: pip install 'seedbed[onnx]'")
    return format


def export(model: Served, target: str | Location, format: str | None, about: Scores) -> Location:
    format, file = format_for(target, format), writable(target)
    about = about | {"preprocessing": model.preprocessing}
    if format == "safetensors":
        return write_safetensors(file, model.unpadded_weights(), about)
    model.refuse_past_the_limit(format)
    if model.run_precision != "float32":
        logger.info("The export computes in float32, and the run in %s.", model.run_precision)
    if format == "stablehlo":
        return write_stablehlo(file, model, about | model.signature())
    from seedbed.runs.export.onnx import write_onnx

    return write_onnx(file, model, about | model.signature())
