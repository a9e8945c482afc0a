"""Recognises the files of each format of export, and reads and writes their metadata."""

import json
import re
from collections.abc import Mapping
from typing import Any

import jax

from seedbed.scores import to_json
from seedbed.storage import Location, read_bytes
from seedbed.storage.outputs import OutputKind, read_start

STABLEHLO_FUNCTION = "seedbed_model"
_DESCRIPTION_KEYS = {"config", "step", "weights", "preprocessing"}
_MAX_HEADER_BYTES = 100_000_000  # The limit of the safetensors format.
_MAX_FLATBUFFER_BYTES = 2**31


def as_metadata(about: Mapping[str, Any]) -> dict[str, str]:
    """Converts each value to text, which is all that safetensors and ONNX can store."""
    return {name: x if isinstance(x, str) else to_json(x) for name, x in about.items()}


def description_beside(file: Location) -> Location:
    """Returns the file for a StableHLO export's metadata, which the format cannot hold."""
    return file.with_name(f"{file.name}.json")


def safetensors_metadata(file: Location) -> dict[str, Any]:
    """Returns a file's metadata, which is empty for a file of any other kind."""
    size = int.from_bytes(read_start(file, 8), "little")
    if size > _MAX_HEADER_BYTES:
        return {}
    metadata = _json_object(read_start(file, 8 + size)[8:]).get("__metadata__")
    return metadata if isinstance(metadata, dict) else {}


def _is_safetensors_export(file: Location) -> bool:
    return safetensors_metadata(file).keys() >= _DESCRIPTION_KEYS


def _is_onnx_export(file: Location) -> bool:
    """A serialised model starts with its IR version (field 1) and its producer (field 2)."""
    return re.match(rb"\x08.\x12\x07seedbed", read_start(file, 16), re.DOTALL) is not None


def _is_stablehlo_export(file: Location) -> bool:
    if file.stat().st_size > _MAX_FLATBUFFER_BYTES:
        return False
    content = read_bytes(file)
    if b"StableHLO" not in content:
        return False
    try:
        name = jax.export.deserialize(bytearray(content)).fun_name
    except Exception:  # A FlatBuffer has no signature, so other bytes can fail in any way.
        return False
    if name == "<lambda>":  # Seedbed 0.1 did not name the function.
        description = description_beside(file)
        return description.is_file() and _is_description(description)
    return name == STABLEHLO_FUNCTION


def _is_description(file: Location) -> bool:
    return _json_object(read_start(file, _MAX_HEADER_BYTES)).keys() >= _DESCRIPTION_KEYS


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


SAFETENSORS = OutputKind("a safetensors export", _is_safetensors_export)
ONNX = OutputKind("an ONNX export", _is_onnx_export)
STABLEHLO = OutputKind("a StableHLO export", _is_stablehlo_export)
DESCRIPTION = OutputKind("the description of a StableHLO export", _is_description)
