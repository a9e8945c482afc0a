"""Weights that are too large for a protocol buffer, in a file beside the model.

Two files cannot be replaced at once. So the weights get a name from their content, and are written
before the model that points to them. Whenever a write stops, the model on disk has its own weights.
"""

import hashlib
import re
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper

from seedbed.exports.files import ONNX
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile, OutputKind, read_start

_ALIGNMENT = 2**16  # A runtime can then map the weights into memory, on Windows too.
_MIN_ALIGNED_BYTES = 2**20
_NOTE = "Its weights are in {}, which must stay beside it."
_NOTED = re.compile(rb"Its weights are in ([^/\\\0]+\.[0-9a-f]{16}\.data), which")
_NOTE_ENDS_WITHIN = 512  # It is stored ahead of the graph.
_WEIGHTS = OutputKind("the weights of an ONNX export", lambda file: True)
"""A file whose name has the hash of these weights holds them, or is a damaged copy."""


class ExternalData:
    """The arrays of one model that are stored outside it."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._offsets: dict[str, int] = {}
        self._size = 0

    def add(self, name: str, array: np.ndarray) -> onnx.TensorProto:
        """Gives a contiguous array its place, and returns the initializer that refers to it."""
        if array.nbytes >= _MIN_ALIGNED_BYTES:
            self._size += -self._size % _ALIGNMENT
        self._size += -self._size % array.itemsize
        self.arrays[name], self._offsets[name] = array, self._size
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(name=name, data_type=kind, dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        fields = {"location": "weights", "offset": self._size, "length": array.nbytes}
        for key, value in fields.items():
            tensor.external_data.add(key=key, value=str(value))
        self._size += array.nbytes
        return tensor

    def write_beside(self, file: Location, model: onnx.ModelProto) -> Location:
        """Writes the arrays, and makes the model refer to their file, which it returns."""
        digest = hashlib.sha256()
        for chunk in self._chunks():
            digest.update(chunk)
        weights = file.with_name(f"{file.name}.{digest.hexdigest()[:16]}.data")
        with OutputFile(weights, _WEIGHTS).writing() as stream:
            for chunk in self._chunks():
                stream.write(chunk)
        model.doc_string = _NOTE.format(weights.name)
        for tensor in model.graph.initializer:
            if tensor.external_data:
                tensor.external_data[0].value = weights.name
        return weights

    def _chunks(self) -> Iterator[memoryview]:
        end = 0
        for name, array in self.arrays.items():
            yield memoryview(bytes(self._offsets[name] - end))
            yield array.reshape(-1).view(np.uint8).data
            end = self._offsets[name] + array.nbytes


def write_model(file: Location, model: onnx.ModelProto, external: ExternalData) -> None:
    """Writes a model with its external data, and removes that of the export which it replaces."""
    output, written = OutputFile(file, ONNX), [_weights_of(file)]
    try:
        if external.arrays:
            written.append(external.write_beside(file, model))
        output.write(model.SerializeToString())
    finally:
        for weights in filter(None, written):
            # A copy of the earlier export, under another name, still needs its weights.
            if weights not in map(_weights_of, file.parent.iterdir()):
                weights.unlink(missing_ok=True)


def _weights_of(file: Location) -> Location | None:
    """Returns the file of an export's external data, or None for any other file."""
    try:
        is_export = file.is_file() and ONNX.recognises(file)
        noted = _NOTED.search(read_start(file, _NOTE_ENDS_WITHIN)) if is_export else None
    except PermissionError:  # Someone else's file in the same folder.
        return None
    return file.with_name(noted[1].decode(errors="replace")) if noted else None
