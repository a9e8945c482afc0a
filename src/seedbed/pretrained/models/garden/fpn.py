"""Names the layers of Model Garden's feature pyramid."""

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names

_LAYERS = {"lateral": "lateral", "post_hoc": "conv", "coarser": "conv", "norm": "norm"}


def fpn(decoder: Node) -> Names:
    """Each layer's Keras name, such as `lateral_3`, gives its role and its level."""
    for layer in decoder.layers:
        role, _, level = layer.name.rpartition("_")
        if role in _LAYERS:
            yield _LAYERS[role] + level, layer
