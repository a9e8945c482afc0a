"""Converts AXLearn's causal language models, whose layers are stacked and whose QKV is fused."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from seedbed.nn import Arrays
from seedbed.pretrained.weights import TargetModel

OUTSIDE_THE_LAYERS = {
    "decoder/emb/token_emb/weight": "embedding/tokens",
    "decoder/output_norm/scale": "norm/scale",
    "decoder/output_norm/bias": "norm/bias",
    "decoder/lm_head/weight": "head/kernel",
}
_PARTS = {
    "self_attention/norm": "attention/norm",
    "self_attention/prenorm": "attention/norm",
    "self_attention/postnorm": "attention/post_norm",
    "self_attention/attention/q_proj": "attention/heads/query",
    "self_attention/attention/k_proj": "attention/heads/key",
    "self_attention/attention/v_proj": "attention/heads/value",
    "self_attention/attention/o_proj": "attention/heads/out",
    "self_attention/attention/scale_query/norm": "attention/heads/query_norm",
    "self_attention/attention/scale_key/norm": "attention/heads/key_norm",
    "feed_forward/norm": "mlp/norm",
    "feed_forward/prenorm": "mlp/norm",
    "feed_forward/postnorm": "mlp/post_norm",
    "feed_forward/linear1": "mlp/hidden",
    "feed_forward/linear1_0": "mlp/gate",
    "feed_forward/linear1_1": "mlp/hidden",
    "feed_forward/linear2": "mlp/out",
}
_MAX_LAYERS = 1024
_FUSED = "self_attention/attention/qkv_proj"
_IN_A_LAYER = re.compile(
    r"decoder/transformer/(?P<stacked>(repeat|pipeline)/layer/)?(layer(?P<number>\d{1,4})/)?"
    r"(?P<part>.+)/(?P<leaf>\w+)"
)


class AxlearnDecoder:
    """Converts the arrays of one checkpoint, whose parameters have the given `names`."""

    def __init__(self, model: TargetModel, names: Collection[str]) -> None:
        # A fused array does not say how many of its heads are the queries'.
        self._heads: int = getattr(getattr(model.task, "model", None), "heads", 0)
        matches = filter(None, map(_IN_A_LAYER.fullmatch, names))
        self._layers_per_stack = 1 + max((int(x["number"] or 0) for x in matches), default=0)

    def convert(self, name: str, array: np.ndarray) -> Arrays:
        """Returns Seedbed's arrays by path. One that has no counterpart keeps its own name."""
        if path := OUTSIDE_THE_LAYERS.get(name):
            return {path: array.T if path == "head/kernel" else array}
        match = _IN_A_LAYER.fullmatch(name)
        if not match or not array.ndim or not array.size:
            return {name: array}
        part = match["part"].replace("i_proj/", "")
        leaf = match["leaf"].replace("weight", "kernel")
        layers = array if match["stacked"] else array[None]
        if len(layers) > _MAX_LAYERS:
            return {name: array}
        arrays = {}
        for row, layer in enumerate(layers):
            number = row * self._layers_per_stack + int(match["number"] or 0)
            for ours, values in self._split(part, leaf, layer):
                arrays[f"blocks/block{number}/{ours}/{leaf}"] = values
        return arrays

    def _split(self, part: str, leaf: str, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yields one layer's array, or its three projections, with the heads' axes merged."""
        rank = 3 if leaf == "kernel" else 2
        if part == _FUSED and array.ndim >= rank:
            if array.ndim > rank and len(array) == 3:
                projections = list(array)
            else:
                shared = max(array.shape[-2] - self._heads, 0) // 2
                projections = np.split(array, [self._heads, self._heads + shared], axis=-2)
            for letter, projection in zip("qkv", projections, strict=True):
                yield from self._split(part.replace("qkv", letter), leaf, projection)
            return
        if part.endswith("_proj") and array.ndim == rank:
            array = array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])
            if part.endswith("o_proj"):
                array = array.T
        yield _PARTS.get(part, part), array
