"""Names the layers of Model Garden's MobileNets, MobileDets, EfficientNet and mobile SpineNet."""

from collections.abc import Iterable
from typing import Any

from seedbed.backbones.inverted import InvertedConfig
from seedbed.backbones.spinenet_mobile import MobileSpineNetConfig
from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import (
    Names,
    Rearranged,
    in_creation_order,
    renamed,
    under,
)
from seedbed.pretrained.weights import TargetModel


def _units(*names: str) -> dict[str, str]:
    """Returns the table of a block whose convolutions and norms are numbered from 0."""
    return {
        f"_{layer}{number}": f"{name}/{layer}"
        for number, name in enumerate(names)
        for layer in ("conv", "norm")
    }


_INVERTED = {
    **_units("expand", "depthwise", "project"),
    "_squeeze_excitation/_se_reduce": "gate/reduce",
    "_squeeze_excitation/_se_expand": "gate/expand",
}
_UNIVERSAL_UNITS = {
    "start_dw": "start",
    "expand": "expand",
    "middle_dw": "depthwise",
    "proj": "project",
}
_UNIVERSAL = {
    f"_{theirs}_{layer}": f"{ours}/{layer}"
    for theirs, ours in _UNIVERSAL_UNITS.items()
    for layer in ("conv", "norm")
}
_SHRINKING = {
    f"_{part}_dw_{layer}": f"shrink_{part}/{layer}"
    for part in ("key", "value")
    for layer in ("conv", "norm")
}
_TABLES_BY_KIND = {
    "conv": _units("unit"),
    "plain_separable": _units("depthwise", "project") | {"_dwconv0": "depthwise/conv"},
    "tucker": _units("reduce", "core", "project"),
    "attention": {"_input_norm": "norm"},
}


def inverted(backbone: Node, model: TargetModel) -> Names:
    """The layers are the stem, the blocks and the top, in a single line."""
    config: InvertedConfig = _backbone_config(model)
    plan = config.plan()
    layers = iter(backbone.layers)

    def unit(path: str, conv: str = "conv") -> Names:
        layer = next(layers, Node())
        if layer["kernel"]:  # EfficientNet has its convolution and its norm as two layers.
            yield from ((f"{path}/{conv}", layer), (f"{path}/norm", next(layers, Node())))
        else:
            yield from renamed(layer, {"_conv0": f"{path}/{conv}", "_norm0": f"{path}/norm"})

    yield from unit("stem/unit")
    for stage, shapes in enumerate(plan.stages):
        for number, shape in enumerate(shapes):
            block = _block(next(layers, Node()), shape.row.kind)
            yield from under(f"stage{stage}/block{number}", block)
    yield from unit("top", "dense" if plan.top == "dense" else "conv")


def spinenet_mobile(backbone: Node, model: TargetModel) -> Names:
    """Its layers have only Keras's numbers, so each class is matched in the order of creation."""
    config: MobileSpineNetConfig = _backbone_config(model)
    nodes, outputs = config.graph()
    units = ["stem/unit"]
    for index, node in nodes.items():
        for parent in node.parents:
            halvings = (f"halve{number}" for number in range(node.level - nodes[parent].level))
            units += [f"link{parent}_{index}/{unit}" for unit in (*halvings, "project")]
    units += [f"output{level}" for level in outputs]

    def paired(paths: Iterable[str], attribute: str) -> Iterable[tuple[str, Node]]:
        layers = in_creation_order(layer for layer in backbone.layers if layer[attribute])
        return zip(paths, layers, strict=False)

    yield from paired((f"{x}/conv" for x in units if "halve" not in x), "kernel")
    yield from paired((f"{x}/conv" for x in units if "halve" in x), "depthwise_kernel")
    yield from paired((f"{x}/norm" for x in units), "gamma")
    for path, block in paired((f"node{index}" for index in nodes), "_conv2"):
        yield from under(path, renamed(block, _INVERTED))


def _backbone_config(model: TargetModel) -> Any:
    return dict(model.task)["backbone"]


def _block(block: Node, kind: str) -> Names:
    bottleneck = _UNIVERSAL if block["_proj_conv"] else _INVERTED
    yield from renamed(block, _TABLES_BY_KIND.get(kind, bottleneck))
    yield "layer_scale/scale", block["_layer_scale/_gamma"]
    yield from under("attention", _attention(block["_multi_query_attention"]))


def _attention(layer: Node) -> Names:
    """One of upstream's two classes has 1x1 convolutions, and the other has bare variables."""
    if layer["_query_proj/kernel"]:
        projections = {f"_{name}_proj": name for name in ("query", "key", "value")}
        yield from renamed(layer, projections | {"_output_proj": "out"} | _SHRINKING)
        return
    yield "query/kernel", Rearranged([layer["query"]], lambda x: x.reshape(-1, x.shape[2]).T)
    yield from renamed(layer, {"key": "key/kernel", "value": "value/kernel"})
    yield "out/kernel", Rearranged([layer["output"]], lambda x: x.reshape(len(x), -1).T)
