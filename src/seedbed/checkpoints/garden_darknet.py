"""A Model Garden Darknet's tensors, under Seedbed's paths.

Its layers have no names, only numbers. What each holds tells its kind, but for the end of a CSP
stage, which looks like a block and is the last layer before the next stage.
"""

import numpy as np

from seedbed.checkpoints.garden_layers import layers_in
from seedbed.checkpoints.tensor_bundle import TensorBundle

_STAGE_START = {"conv1": "down", "conv2": "bypass", "conv3": "enter"}
_STAGE_END = {"conv1": "leave", "conv2": "join"}
_TINY_STAGE = {
    "convlayer1": "enter",
    "convlayer2": "block0",
    "convlayer3": "block1",
    "convlayer4": "join",
}


def is_garden_darknet(bundle: TensorBundle) -> bool:
    return any("layer_with_weights-0/bn/gamma/" in key for key in bundle.keys)


def read_garden_darknet(bundle: TensorBundle) -> dict[str, np.ndarray]:
    layers, arrays = layers_in(bundle)
    units = [{name.partition("/")[0] for name in layer} for layer in layers]
    is_tiny = any("convlayer1" in each for each in units)
    is_csp = any("conv3" in each for each in units)
    stage, block = -1, 0
    for number, (layer, own) in enumerate(zip(layers, units, strict=True)):
        if own & {"dconv", "conv3", "convlayer1"}:
            stage, block = stage + 1, 0
        if "conv" in own:
            unit = "top" if stage >= 0 else f"stem{number}" if is_tiny else "stem"
            names = {"conv": f"{unit}/conv", "bn": f"{unit}/norm"}
        else:
            if is_tiny or "conv3" in own:
                names = _TINY_STAGE if is_tiny else _STAGE_START
            elif is_csp and (number + 1 == len(layers) or "conv3" in units[number + 1]):
                names = _STAGE_END
            else:
                names = {"conv1": f"block{block}/reduce", "conv2": f"block{block}/expand"}
                names, block = names | {"dconv": "down"}, block + 1
            names = {theirs: f"stage{stage}/{ours}" for theirs, ours in names.items()}
        for name, tensor in layer.items():
            first, _, rest = name.partition("/")
            arrays[f"backbone/{names.get(first, first)}/{rest.replace('bn/', 'norm/')}"] = tensor
    return arrays
