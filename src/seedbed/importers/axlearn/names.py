"""Gives each parameter the name that it has in AXLearn, against which a config's patterns match."""

import re
from typing import Any

import pydantic

from seedbed.config.validation import validate
from seedbed.config.yaml_io import Document
from seedbed.importers.axlearn.families import is_language_model
from seedbed.importers.axlearn.language_model import projections_of
from seedbed.importers.axlearn.sections import class_of
from seedbed.importers.ledger import Ledger, Section
from seedbed.nn import Blueprint
from seedbed.pretrained.models.axlearn_decoder import OUTSIDE_THE_LAYERS
from seedbed.pretrained.models.axlearn_resnet import upstream_path
from seedbed.tasks.classification import ClassificationConfig
from seedbed.tasks.sequence import SequenceConfig


def upstream_names(ledger: Ledger) -> dict[str, str]:
    """Returns AXLearn's name for each of the model's parameters, keyed by Seedbed's path."""
    if ledger.errors:
        return {}
    tree = ledger.draft.tree["task"]
    places = {path[1:]: place for path, place in ledger.draft.places.items() if "task" in path[:1]}
    document = Document(tree, {(): ledger.source} | places)
    if is_language_model(ledger):
        paths = Blueprint(validate(document, SequenceConfig).build().build_model).param_shapes
        names = _DecoderNames(ledger["model.decoder.transformer"], tree["model"])
        return {path: names.of(path) for path in paths}
    paths = Blueprint(validate(document, ClassificationConfig).build().build_model).param_shapes
    return {path: upstream_path(path, tree["backbone"].get("stem") == "v1") for path in paths}


def has_fused_projections(ledger: Ledger) -> bool:
    """Returns whether AXLearn keeps a layer's query, key and value kernels in one array."""
    attention = ledger["model.decoder.transformer.layer.self_attention.attention"]
    return class_of(projections_of(attention)).startswith("Fused")


class _DecoderNames:
    """Names a language model's parameters. Stacked layers and fused projections share a name."""

    def __init__(self, stack: Section, model: dict[str, Any]) -> None:
        self._kind = class_of(stack)
        stages = stack.get("num_stages", pydantic.PositiveInt, 1)
        self._layers_per_stage = max(model["depth"] // stages, 1)
        inputs = "self_attention/attention/i_proj"
        if model.get("positions", {}).get("type") == "rotary":
            inputs += "/i_proj"
        is_fused = has_fused_projections(stack.ledger)
        norm = "prenorm" if model["post_norms"] else "norm"
        self._parts = {
            "attention/norm": f"self_attention/{norm}",
            "attention/post_norm": "self_attention/postnorm",
            "attention/heads/out": "self_attention/attention/o_proj",
            "attention/heads/query_norm": "self_attention/attention/scale_query/norm",
            "attention/heads/key_norm": "self_attention/attention/scale_key/norm",
            "mlp/norm": f"feed_forward/{norm}",
            "mlp/post_norm": "feed_forward/postnorm",
            "mlp/gate": "feed_forward/linear1_0",
            "mlp/hidden": "feed_forward/linear1_1" if model["gated"] else "feed_forward/linear1",
            "mlp/out": "feed_forward/linear2",
        }
        for ours in ("query", "key", "value"):
            letters = "qkv" if is_fused else ours[0]
            self._parts[f"attention/heads/{ours}"] = f"{inputs}/{letters}_proj"

    def of(self, path: str) -> str:
        match = re.fullmatch(r"blocks/block(\d+)/(.*)/(\w+)", path)
        if not match:
            return next(name for name, ours in OUTSIDE_THE_LAYERS.items() if ours == path)
        number, part, leaf = match.groups()
        layer = "repeat/layer"
        if self._kind == "StackedTransformerLayer":
            layer = f"layer{number}"
        elif self._kind == "PipelinedTransformerLayer":
            layer = f"pipeline/layer/layer{int(number) % self._layers_per_stage}"
        return f"decoder/transformer/{layer}/{self._parts[part]}/{leaf.replace('kernel', 'weight')}"
