"""Names the layers of Model Garden's feature pyramids."""

from collections.abc import Iterator

from seedbed.backbones.nas_fpn import CELLS, LEVELS
from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names, in_creation_order
from seedbed.pretrained.weights import TargetModel

_LAYERS = {"lateral": "lateral", "post_hoc": "conv", "coarser": "conv", "norm": "norm"}


def fpn(decoder: Node) -> Names:
    """Each layer's Keras name, such as `lateral_3`, gives its role and its level."""
    for layer in decoder.layers:
        role, _, level = layer.name.rpartition("_")
        if role in _LAYERS:
            yield _LAYERS[role] + level, layer


def nas_fpn(decoder: Node, model: TargetModel) -> Names:
    """Its layers have only numbers, so they are paired in order with those of the model."""
    units = [unit for unit in _nas_units(model) if f"neck/{unit}/conv/kernel" in model.shapes]
    norms = in_creation_order(layer for layer in decoder.layers if layer["gamma"])
    convs = in_creation_order(layer for layer in decoder.layers if not layer["gamma"])
    for unit, conv, norm in zip(units, convs, norms, strict=False):
        yield f"{unit}/conv", conv
        yield f"{unit}/norm", norm


def _nas_units(model: TargetModel) -> Iterator[str]:
    """Yields the units that a NAS-FPN of this depth may have, in the order that upstream builds."""
    yield from (f"lateral{level}" for level in LEVELS)
    repeats = sum(path.endswith("/cell0/conv/kernel") for path in model.shapes)
    for pyramid in range(repeats):
        for number, cell in enumerate(CELLS):
            for position in range(len(cell.inputs)):
                yield f"pyramid{pyramid}/input{number}_{position}"
            yield f"pyramid{pyramid}/cell{number}"
