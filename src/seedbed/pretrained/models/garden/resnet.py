"""Names the layers of Model Garden's ResNet, ResNet-RS and ResNet-3D."""

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names, renamed, under
from seedbed.pretrained.weights import TargetModel

BLOCK = {
    **{f"_conv{number}": f"conv{number}" for number in (1, 2, 3)},
    **{f"_norm{number}": f"norm{number}" for number in (1, 2, 3)},
    "_shortcut": "shortcut/conv",
    "_shortcut1": "shortcut/conv",
    "_norm0": "shortcut/norm",
    "_squeeze_excitation/_se_reduce": "gate/reduce",
    "_squeeze_excitation/_se_expand": "gate/expand",
    # A 3D block has other names.
    "_temporal_conv": "conv1",
    "_spatial_conv": "conv2",
    "_expand_conv": "conv3",
    "_shortcut_conv": "shortcut/conv",
    "_self_gating/_transformer_w": "self_gate",
}


def resnet(backbone: Node, model: TargetModel) -> Names:
    """The stem's convolutions and norms come first. Each later stage begins with a shortcut."""
    stage, block = -1, 0
    for number, layer in enumerate(backbone.layers):
        if layer["kernel"] or layer["gamma"]:
            kind = "conv" if layer["kernel"] else "norm"
            yield f"stem/{kind}{number // 2 + 1}", layer
            continue
        if layer["_norm0"] or stage < 0:
            stage, block = stage + 1, 0
        yield from under(f"stage{stage}/block{block}", renamed(layer, BLOCK))
        block += 1
