"""Converts the Darknet of the TensorFlow Model Garden.

Its layers have no names, only numbers. A layer's tensors reveal its kind, except for the end of a
CSP stage, which looks like a block and is the last layer before the next stage.
"""

from collections.abc import Iterator

import numpy as np

from seedbed.pretrained.converter import TensorFlowConverter
from seedbed.pretrained.formats.tensor_bundle import TensorBundle
from seedbed.pretrained.models.garden_layers import layers_in

_STAGE_START = {"conv1": "down", "conv2": "bypass", "conv3": "enter"}
_STAGE_END = {"conv1": "leave", "conv2": "join"}
_TINY_STAGE = {
    "convlayer1": "enter",
    "convlayer2": "block0",
    "convlayer3": "block1",
    "convlayer4": "join",
}


class GardenDarknet(TensorFlowConverter):
    """Converts a Model Garden Darknet: plain, CSP or tiny."""

    def recognises(self, bundle: TensorBundle) -> bool:
        return any("layer_with_weights-0/bn/gamma/" in key for key in bundle.keys)

    def convert(self, bundle: TensorBundle) -> dict[str, np.ndarray]:
        layers, arrays = layers_in(bundle)
        sublayers = [{name.partition("/")[0] for name in layer} for layer in layers]
        for layer, paths in zip(layers, _name_tables(sublayers), strict=True):
            for name, tensor in layer.items():
                sublayer, _, rest = name.partition("/")
                path = paths.get(sublayer, sublayer)
                arrays[f"backbone/{path}/{rest.replace('bn/', 'norm/')}"] = tensor
        return arrays


def _name_tables(layers: list[set[str]]) -> Iterator[dict[str, str]]:
    """Yields, for each layer, the path in the backbone of each of its sublayers."""
    is_tiny = any("convlayer1" in layer for layer in layers)
    is_csp = any("conv3" in layer for layer in layers)
    stage, block = -1, 0
    for number, layer in enumerate(layers):
        if layer & {"dconv", "conv3", "convlayer1"}:
            stage += 1
            block = 0
        if "conv" in layer:
            if stage >= 0:
                unit = "top"
            elif is_tiny:
                unit = f"stem{number}"
            else:
                unit = "stem"
            yield {"conv": f"{unit}/conv", "bn": f"{unit}/norm"}
            continue
        if is_tiny:
            names = _TINY_STAGE
        elif "conv3" in layer:
            names = _STAGE_START
        elif is_csp and (number + 1 == len(layers) or "conv3" in layers[number + 1]):
            names = _STAGE_END
        else:
            names = {
                "dconv": "down",
                "conv1": f"block{block}/reduce",
                "conv2": f"block{block}/expand",
            }
            block += 1
        yield {theirs: f"stage{stage}/{ours}" for theirs, ours in names.items()}
