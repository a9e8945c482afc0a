"""A Model Garden ResNet classifier's tensors, under Seedbed's paths.

The backbone's layers are the stem's convolutions and norms, then the blocks, of which each stage's
first has a shortcut.
"""

import numpy as np

from seedbed.checkpoints.garden_layers import layers_in
from seedbed.checkpoints.tensor_bundle import TensorBundle


def read_garden_resnet(bundle: TensorBundle) -> dict[str, np.ndarray]:
    layers, arrays = layers_in(bundle)
    stage, block = -1, 0
    for number, layer in enumerate(layers):
        if "conv1/kernel" in layer:
            stage, block = (stage + 1, 0) if "shortcut/norm/scale" in layer else (stage, block + 1)
            prefix = f"stage{stage}/block{block}"
        else:
            prefix = f"stem/{'conv' if 'kernel' in layer else 'norm'}{number // 2 + 1}"
        arrays |= {f"backbone/{prefix}/{name}": x for name, x in layer.items()}
    return arrays
