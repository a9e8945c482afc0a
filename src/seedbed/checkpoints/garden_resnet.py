"""A Model Garden ResNet classifier's tensors, under Seedbed's paths.

Its keys follow the Python objects: `backbone/layer_with_weights-2/_conv1/kernel/...`. The
backbone's layers are the stem's convolutions and norms, then the blocks, of which each stage's
first has a shortcut.
"""

import collections
import re

import numpy as np

from seedbed.checkpoints.tensor_bundle import TensorBundle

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


def read_garden_resnet(bundle: TensorBundle) -> dict[str, np.ndarray]:
    backbone: dict[int, dict[str, np.ndarray]] = collections.defaultdict(dict)
    rest: dict[int, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for match in filter(None, map(_KEY.fullmatch, bundle.keys)):
        owner, number, inner = match.groups()
        if owner in (*_BACKBONES, "model/") and ".OPTIMIZER_SLOT" not in inner:
            name = "/".join(_RENAMED.get(part, part.lstrip("_")) for part in inner.split("/"))
            tensor = bundle.read(match[0])
            # The gate's 1x1 convolutions are dense layers here.
            tensor = tensor[0, 0] if name.startswith("gate/") and tensor.ndim == 4 else tensor
            (rest if owner == "model/" else backbone)[int(number)][name] = tensor

    arrays: dict[str, np.ndarray] = {}
    stage, block = -1, 0
    for number, layer in sorted(backbone.items()):
        if "conv1/kernel" in layer:
            stage, block = (stage + 1, 0) if "shortcut/norm/scale" in layer else (stage, block + 1)
            prefix = f"stage{stage}/block{block}"
        else:
            prefix = f"stem/{'conv' if 'kernel' in layer else 'norm'}{number // 2 + 1}"
        arrays |= {f"backbone/{prefix}/{name}": x for name, x in layer.items()}
    for layer in rest.values():
        arrays |= {
            f"{'head' if 'kernel' in layer else 'head_norm'}/{k}": x for k, x in layer.items()
        }
    return arrays
