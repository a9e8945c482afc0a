"""A finished graph as ONNX's protocol buffer, which onnxruntime runs and a file stores."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from seedbed.data import Batch
from seedbed.errors import UnsupportedError
from seedbed.exports.onnx.external import ExternalData
from seedbed.exports.onnx.graph import BATCH, Graph, Node
from seedbed.exports.served import Runner

OPSET, IR_VERSION = 18, 8
MAX_INLINE_BYTES = 2_000_000_000
"""A protocol buffer ends at 2 GiB."""

_MIN_EXTERNAL_BYTES = 1024  # Runtimes need shapes and axes inside the model.
_CANNOT_LOAD = (runtime_errors.Fail, runtime_errors.InvalidGraph, runtime_errors.NotImplemented)
_PARAMETERS = {1: "weight", 2: "bias"}
_WITH_PARAMETERS = ("Conv", "Gemm", "MatMul", "LayerNormalization")


class Model:
    """A graph in ONNX's form, with any weights that are stored outside it.

    `dtypes` has those of the graph's inputs and outputs, and `graph.shapes` their shapes.
    """

    def __init__(self, graph: Graph, dtypes: Mapping[str, Any]) -> None:
        self._constants: dict[str, np.ndarray] = {}
        self._names: dict[Any, str] = {}
        nodes = self._nodes(graph)
        self.external = ExternalData()
        is_large = sum(x.nbytes for x in self._constants.values()) > MAX_INLINE_BYTES
        initializers = []
        for name, x in self._constants.items():
            if is_large and x.nbytes >= _MIN_EXTERNAL_BYTES:
                initializers.append(self.external.add(name, x))
            else:
                initializers.append(numpy_helper.from_array(x, name))
        inputs = [_declared(name, dtypes[name], x) for name, x in graph.inputs.items()]
        outputs = [_declared(k, dtypes[k], graph.shapes.get(x)) for k, x in graph.outputs.items()]
        self.proto = helper.make_model(
            helper.make_graph(nodes, "model", inputs, outputs, initializers),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="seedbed",
        )

    def runner(self) -> Runner:
        """Returns a function that runs the model in onnxruntime, on the CPU."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # Only errors.
        arrays = self.external.arrays
        values = [*map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays.values())]
        if arrays:
            options.add_external_initializers(list(arrays), values)
        content = self.proto.SerializeToString()
        try:
            session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except _CANNOT_LOAD as error:  # An operator may not exist for one of the model's dtypes.
            raise UnsupportedError(
                f"onnxruntime cannot load this model's graph ({error}). Use --format stablehlo."
            ) from None
        names = [each.name for each in session.get_outputs()]

        def run(inputs: Batch, _borrowed: object = (arrays, values)) -> Batch:
            # The session may read the external arrays in place, so they must live as long.
            return dict(zip(names, session.run(names, inputs), strict=True))

        return run

    def _nodes(self, graph: Graph) -> list[onnx.NodeProto]:
        """Gives each output's name to the value that it is, or else to a copy."""
        renamed: dict[str, str] = {}
        copies = []
        for name, x in graph.outputs.items():
            if x == name:  # A name has one value, so a detector's `size` is its input.
                continue
            if x in renamed or x in graph.inputs:
                copies.append(Node("Identity", [x], [name], {}))
            else:
                renamed[x] = name
        protos = []
        for node in (*graph.nodes, *copies):
            inputs = [
                renamed.get(x, x) if isinstance(x, str) else self._constant(x, node, position)
                for position, x in enumerate(node.inputs)
            ]
            outputs = [renamed.get(x, x) for x in node.outputs]
            name = node.outputs[0]
            protos.append(helper.make_node(node.operator, inputs, outputs, name, **node.attributes))
        return protos

    def _constant(self, array: np.ndarray, node: Node, position: int) -> str:
        """Names a constant after its first reader, and stores it once however often it is read."""
        array = np.asarray(array, order="C")
        content = array.reshape(-1).view(np.uint8).data
        key = (array.dtype, array.shape, hashlib.sha256(content).digest())
        if key not in self._names:
            role = _PARAMETERS.get(position) if node.operator in _WITH_PARAMETERS else None
            self._names[key] = f"{node.outputs[0]}.{role or f'input_{position}'}"
            self._constants[self._names[key]] = array
        return self._names[key]


def _declared(name: str, dtype: Any, shape: tuple[int, ...] | None) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    if shape is None:
        return helper.make_tensor_value_info(name, kind, None)
    sizes = ["batch" if size >= BATCH else size for size in shape]
    return helper.make_tensor_value_info(name, kind, sizes)
