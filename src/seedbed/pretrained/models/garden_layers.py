"""Groups into layers the tensors of a Model Garden checkpoint.

Its keys follow the Python objects: `backbone/layer_with_weights-2/_conv1/kernel/...`.
"""

import collections
import re

import numpy as np

from seedbed.pretrained.formats.tensor_bundle import TensorBundle

Layer = dict[str, np.ndarray]

_KEY = re.compile(r"(.*)layer_with_weights-([0-9]+)/(.*)/\.ATTRIBUTES/VARIABLE_VALUE")
_BACKBONES = ("backbone/", "model/layer_with_weights-0/", "model/_backbone/", "model/backbone/")
_RENAMED = {
    "gamma": "scale",
    "beta": "bias",
    "moving_mean": "mean",
    "moving_variance": "variance",
    "_shortcut": "shortcut/conv",
    "_shortcut1": "shortcut/conv",
    "_norm0": "shortcut/norm",
    "_squeeze_excitation": "gate",
    "_se_reduce": "reduce",
    "_se_expand": "expand",
}


def layers_in(bundle: TensorBundle) -> tuple[list[Layer], Layer]:
    """Returns the backbone's layers in order, and a classifier's head under Seedbed's paths."""
    backbone: dict[int, Layer] = collections.defaultdict(dict)
    rest: dict[int, Layer] = collections.defaultdict(dict)
    for match in filter(None, map(_KEY.fullmatch, bundle.keys)):
        owner, number, inner = match.groups()
        if owner in (*_BACKBONES, "model/") and ".OPTIMIZER_SLOT" not in inner:
            name = "/".join(_RENAMED.get(part, part.lstrip("_")) for part in inner.split("/"))
            tensor = bundle.read(match[0])
            # The gate's 1x1 convolutions are dense layers here.
            if name.startswith("gate/") and tensor.ndim == 4:
                tensor = tensor[0, 0]
            layers = rest if owner == "model/" else backbone
            layers[int(number)][name] = tensor

    head: Layer = {}
    for layer in rest.values():
        prefix = "head" if "kernel" in layer else "head_norm"
        head |= {f"{prefix}/{name}": tensor for name, tensor in layer.items()}
    return [layer for _, layer in sorted(backbone.items())], head
