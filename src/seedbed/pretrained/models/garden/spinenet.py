"""Names the layers of Model Garden's SpineNet.

They have only Keras's numbers, so each class of layer is matched in the order of its creation:
the stem, then for each node its two links and its blocks, and then the outputs.
"""

import re

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names, in_creation_order, renamed, under
from seedbed.pretrained.models.garden.resnet import BLOCK
from seedbed.pretrained.weights import BACKBONE, TargetModel


def spinenet(backbone: Node, model: TargetModel) -> Names:
    """Pairs the plain convolutions, their norms, and the blocks of either kind."""
    paths = [path.removeprefix(BACKBONE) for path in model.shapes if path.startswith(BACKBONE)]
    convs = [path.removesuffix("/kernel") for path in paths if path.endswith("/kernel")]
    plain = sorted((path for path in convs if not path.startswith("node")), key=_place)
    layers = backbone.layers
    yield from zip(plain, in_creation_order(x for x in layers if x["kernel"]), strict=False)
    norms = [path.replace("/conv", "/norm") for path in plain]
    yield from zip(norms, in_creation_order(x for x in layers if x["gamma"]), strict=False)

    blocks = [path.removesuffix("/conv1") for path in convs if re.fullmatch("node.*/conv1", path)]
    for is_bottleneck in (False, True):
        ours = sorted((x for x in blocks if (f"{x}/conv3" in convs) == is_bottleneck), key=_numbers)
        theirs = (x for x in layers if x["_conv1"] and bool(x["_conv3"]) == is_bottleneck)
        for path, block in zip(ours, in_creation_order(theirs), strict=False):
            yield from under(path, renamed(block, BLOCK))


def _place(path: str) -> tuple[int, list[int], str]:
    """Orders `stem/conv1`, `link0_2/narrow/conv1`, `link0_2/widen/conv1` and `output3/conv1`."""
    part = path.partition("/")[0]
    rank = {"stem": 0, "output": 2}.get(part.rstrip("0123456789"), 1)
    return rank, _numbers(part)[::-1], path


def _numbers(path: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", path)]
