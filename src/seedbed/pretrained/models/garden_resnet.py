"""Converts the ResNet of the TensorFlow Model Garden.

The backbone's layers are the stem's convolutions and norms, and then the blocks. The first block
of each stage has a shortcut.
"""

import numpy as np

from seedbed.pretrained.converter import TensorFlowConverter
from seedbed.pretrained.formats.tensor_bundle import TensorBundle
from seedbed.pretrained.models.garden_layers import layers_in


class GardenResNet(TensorFlowConverter):
    """Converts a Model Garden ResNet, with its classification head if it has one."""

    def recognises(self, bundle: TensorBundle) -> bool:
        """Accepts any checkpoint, so that fitting lists what a foreign one lacks."""
        return True

    def convert(self, bundle: TensorBundle) -> dict[str, np.ndarray]:
        layers, arrays = layers_in(bundle)
        stage, block = -1, 0
        for number, layer in enumerate(layers):
            if "conv1/kernel" in layer:
                if "shortcut/norm/scale" in layer:
                    stage += 1
                    block = 0
                else:
                    block += 1
                prefix = f"stage{stage}/block{block}"
            else:
                kind = "conv" if "kernel" in layer else "norm"
                prefix = f"stem/{kind}{number // 2 + 1}"
            arrays |= {f"backbone/{prefix}/{name}": tensor for name, tensor in layer.items()}
        return arrays
