"""A run's model in a file that other programs read."""

import logging
from pathlib import Path

from seedbed.errors import InputError, did_you_mean, require_extra
from seedbed.exports import files
from seedbed.exports.hub import earlier_files, write_hub_folder
from seedbed.exports.served import Served
from seedbed.exports.stablehlo import write_stablehlo
from seedbed.exports.weights_only import write_safetensors, write_weights
from seedbed.scores import Scores
from seedbed.storage import Location, locate
from seedbed.storage.outputs import OutputFile

__all__ = ["FORMATS", "Served", "export", "format_for", "write_safetensors"]

logger = logging.getLogger(__name__)

_KINDS = {"safetensors": files.SAFETENSORS, "stablehlo": files.STABLEHLO, "onnx": files.ONNX}
FORMATS = (*_KINDS, "hf")


def format_for(target: str | Location, stated: str | None) -> str:
    """Returns the stated format, or else the name's ending. It refuses a file that must stay."""
    file = locate(target)
    if stated and stated not in FORMATS:
        raise InputError(f"--format {stated} is not supported. {did_you_mean(stated, FORMATS)}")
    if stated == "hf":
        earlier_files(file)
        return stated
    format = stated or file.suffix.lower().removeprefix(".")
    if file.is_dir():
        raise InputError(
            f"{file}: is a folder. Name a file, such as model.safetensors, or add --format hf."
        )
    if format not in _KINDS:
        raise InputError(
            f"{file}: the name does not say which format to write. End it in .safetensors, "
            ".stablehlo or .onnx, or add --format."
        )
    if format == "onnx":
        require_extra("onnx", "--format onnx", "onnx", "onnxruntime")
    OutputFile(file, _KINDS[format])
    if format == "stablehlo":
        OutputFile(files.description_beside(file), files.DESCRIPTION)
    return format


def export(model: Served, target: str | Location, format: str | None, about: Scores) -> Location:
    """Writes the model to `target`, with `about` as its metadata, and returns its path."""
    format, file = format_for(target, format), locate(target)
    model.options.refuse_for(format)
    if format == "safetensors":
        return write_weights(file, model, about)
    model.accept_real_inputs()
    if model.run_precision != "float32":
        logger.info("The export computes in float32, and the run in %s.", model.run_precision)
    if format == "hf":
        return write_hub_folder(file, model, about)
    if format == "stablehlo":
        return write_stablehlo(file, model, about)
    from seedbed.exports.onnx import write_onnx

    if isinstance(file, Path):
        file.parent.mkdir(parents=True, exist_ok=True)
    return write_onnx(file, model, about)
