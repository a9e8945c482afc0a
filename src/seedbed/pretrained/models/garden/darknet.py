"""Names the layers of Model Garden's Darknet: plain, CSP or tiny.

Its layers have no names, only numbers. A layer's attributes reveal its kind, except for the end of
a CSP stage, which looks like a block and is the last layer before the next stage.
"""

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names, conv_bn
from seedbed.pretrained.weights import TargetModel

_STAGE_START = {"_conv1": "down", "_conv2": "bypass", "_conv3": "enter"}
_STAGE_END = {"_conv1": "leave", "_conv2": "join"}
_TINY_STAGE = {
    "_convlayer1": "enter",
    "_convlayer2": "block0",
    "_convlayer3": "block1",
    "_convlayer4": "join",
}


def darknet(backbone: Node, model: TargetModel) -> Names:
    """Follows the checkpoint's own stages, so that another depth is reported as such."""
    layers = backbone.layers
    is_tiny = any(layer["_convlayer1"] for layer in layers)
    is_csp = False
    stage, block = -1, 0
    for number, layer in enumerate(layers):
        if layer["_dconv"] or layer["_conv3"] or layer["_convlayer1"]:
            stage, block, is_csp = stage + 1, 0, bool(layer["_conv3"])
        if layer["conv"]:
            stem = f"stem{number}" if is_tiny else "stem"
            yield from conv_bn("top" if stage >= 0 else stem, layer)
            continue
        if is_tiny:
            units = _TINY_STAGE
        elif layer["_conv3"]:
            units = _STAGE_START
        elif is_csp and (layer is layers[-1] or layers[number + 1]["_conv3"]):
            units = _STAGE_END
        else:
            units = {
                "_dconv": "down",
                "_conv1": f"block{block}/reduce",
                "_conv2": f"block{block}/expand",
            }
            block += 1
        for theirs, ours in units.items():
            yield from conv_bn(f"stage{stage}/{ours}", layer[theirs])
