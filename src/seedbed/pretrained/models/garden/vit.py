"""Names the layers of Model Garden's Vision Transformer."""

import functools

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names, Rearranged, renamed, under
from seedbed.pretrained.models.heads_layout import heads_of, merged_heads
from seedbed.pretrained.weights import TargetModel

_BLOCK = {
    "_attention_layer_norm": "norm1",
    "_attention_layer/_output_dense/bias": "attention/out/bias",
    "_output_layer_norm": "norm2",
    "_intermediate_dense": "expand",
    "_output_dense": "reduce",
}


def vit(backbone: Node, model: TargetModel) -> Names:
    """The class token and the representation layer are optional."""
    for layer in backbone.layers:
        if layer["kernel"]:
            yield "representation" if layer.name == "pre_logits" else "embedding", layer
        elif layer["cls"]:
            yield "token", layer["cls"]
        else:
            yield "positions", Rearranged([layer["_pos_embed/pos_embedding"]], lambda x: x[0])
            yield "norm", layer["_norm"]
            for number, block in enumerate(layer["_encoder_layers"]):
                yield from under(f"block{number}", _block(block, heads_of(model.task)))


def _block(block: Node, heads: int) -> Names:
    def merged(variable: str, axis: int) -> Rearranged:
        layout = functools.partial(merged_heads, axis=axis, heads=heads)
        return Rearranged([block[f"_attention_layer/{variable}"]], layout)

    yield from renamed(block, _BLOCK)
    for name in ("query", "key", "value"):
        yield f"attention/{name}/kernel", merged(f"_{name}_dense/kernel", axis=1)
        yield f"attention/{name}/bias", merged(f"_{name}_dense/bias", axis=0)
    yield "attention/out/kernel", merged("_output_dense/kernel", axis=0)
