"""Converts the DETR of Hugging Face Transformers."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pydantic

from seedbed.config.base import Tree
from seedbed.errors import InputError, UnsupportedError
from seedbed.pretrained.class_names import distinct
from seedbed.pretrained.converter import HubConverter, HubFiles, Tensors
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.timm_resnet import TimmResNet
from seedbed.pretrained.models.torch_classifier import backbone_tensors, pixel_values
from seedbed.pretrained.models.torch_layout import (
    PYTORCH_NORM,
    as_torch_tensors,
    convert_torch_tensors,
)
from seedbed.pretrained.models.transformers_images import (
    PROCESSOR,
    label_fields,
    normalising_fields,
)
from seedbed.pretrained.models.transformers_resnet import (
    ResNetFields,
    TransformersResNet,
    resnet_config,
)

_NEAREST = "The nearest model that Seedbed reads is hf:facebook/detr-resnet-50."
_OTHER_DETECTORS = {
    "rt_detr": "RT-DETR",
    "rt_detr_v2": "RT-DETRv2",
    "d_fine": "D-FINE",
    "rf_detr": "RF-DETR",
    "lw_detr": "LW-DETR",
    "yolos": "YOLOS",
    "deformable_detr": "Deformable DETR",
    "conditional_detr": "Conditional DETR",
    "dab-detr": "DAB-DETR",
    "deta": "DETA",
    "table-transformer": "Table Transformer",
    "grounding-dino": "Grounding DINO",
    "owlvit": "OWL-ViT",
    "owlv2": "OWLv2",
}
_NO_CLASS = "N/A"

_BACKBONE = re.compile(r"backbone\.(?:conv_encoder\.)?model\.(.+)")
_QUERIES = "query_position_embeddings.weight"
_HEADS = ("class_labels_classifier", "bbox_predictor")
_YX = [1, 0, 3, 2]
_LAYER = r"(encoder|decoder)\.layers\.(\d+)\."
_ATTENTIONS = {"self_attn": "attention", "encoder_attn": "cross_attention"}
_PROJECTIONS = {"q": "query", "k": "key", "v": "value", "(?:o|out)": "out"}
_MODULES = {
    "input_projection": "projection",
    **{
        rf"{_LAYER}{attention}\.{projection}_proj": rf"transformer/\1\2/{own}/{name}"
        for attention, own in _ATTENTIONS.items()
        for projection, name in _PROJECTIONS.items()
    },
    **{
        f"{_LAYER}{x}_layer_norm": rf"transformer/\1\2/{own}_norm" for x, own in _ATTENTIONS.items()
    },
    _LAYER + r"(?:mlp\.)?fc1": r"transformer/\1\2/expand",
    _LAYER + r"(?:mlp\.)?fc2": r"transformer/\1\2/reduce",
    _LAYER + "final_layer_norm": r"transformer/\1\2/mlp_norm",
    r"decoder\.layernorm": "transformer/norm",
    "class_labels_classifier": "per_class/scores",
    r"bbox_predictor\.layers\.(\d)": r"box\1",
}


class _Kind(pydantic.BaseModel):
    model_type: str
    architectures: list[str] | None = None
    dilation: bool | None = None


class _Backbone(ResNetFields):
    """A ResNet of timm, which has a name, or else of Transformers, which has sizes."""

    model_type: Literal["timm_backbone", "resnet"] = "timm_backbone"
    backbone: str | None = None
    output_stride: Literal[32] | None = None


class _Config(pydantic.BaseModel):
    id2label: dict[int, str] = {0: "LABEL_0", 1: "LABEL_1"}
    backbone: str | None = None
    backbone_config: _Backbone | None = None
    num_channels: Literal[3] = 3
    position_embedding_type: Literal["sine"] = "sine"
    num_queries: int = 100
    d_model: int = 256
    encoder_layers: int = 6
    decoder_layers: int = 6
    encoder_attention_heads: int = 8
    decoder_attention_heads: int = 8
    encoder_ffn_dim: int = 2048
    decoder_ffn_dim: int = 2048
    activation_function: Literal["relu", "gelu"] = "relu"
    auxiliary_loss: bool = False
    class_cost: float = 1
    bbox_cost: float = 5
    giou_cost: float = 2
    bbox_loss_coefficient: float = 5
    giou_loss_coefficient: float = 2
    eos_coefficient: float = 0.1


class _Edges(pydantic.BaseModel):
    shortest_edge: pydantic.PositiveInt
    longest_edge: pydantic.PositiveInt


class _Box(pydantic.BaseModel):
    max_height: pydantic.PositiveInt
    max_width: pydantic.PositiveInt


class _Processor(pydantic.BaseModel):
    """The fields of `preprocessor_config.json`. Old files have two numbers for the size."""

    size: _Edges | _Box | pydantic.PositiveInt | dict[str, Any] = 800
    max_size: pydantic.PositiveInt | None = None
    do_resize: Literal[True] = True
    resample: Literal[2] = 2
    do_rescale: Literal[True] = True
    rescale_factor: pydantic.PositiveFloat = 1 / 255
    do_normalize: Literal[True] = True
    image_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    image_std: tuple[float, float, float] = (0.229, 0.224, 0.225)


class TransformersDetr(HubConverter):
    """Converts `DetrForObjectDetection`, and refuses the library's other detectors by name."""

    model_types = ("detr",)
    unwritten = ("detections",)

    def recognises(self, config: Mapping[str, Any]) -> bool:
        return config.get("model_type") in (*self.model_types, *_OTHER_DETECTORS)

    def task(self, repository: Repository) -> Tree:
        _refuse_other_detectors(repository)
        config = repository.read(CONFIG, _Config)
        return {
            "type": "detr",
            "backbone": _backbone(config, repository.location),
            "transformer": _transformer(config, repository.location),
            **_classes(config.id2label, repository.location),
            **_preprocessing(repository),
            "matching": {
                "class_cost": config.class_cost,
                "box_cost": config.bbox_cost,
                "giou_cost": config.giou_cost,
            },
            "loss": {
                "no_object_weight": config.eos_coefficient,
                "box_weight": config.bbox_loss_coefficient,
                "giou_weight": config.giou_loss_coefficient,
                "auxiliary": config.auxiliary_loss,
            },
        }

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        backbone, rest, arrays = {}, {}, {}
        for name, tensor in tensors.items():
            name = name.removeprefix("model.")
            if match := _BACKBONE.fullmatch(name):
                backbone[match[1]] = tensor
            elif name == _QUERIES:
                arrays["transformer/queries"] = tensor
            else:
                rest[name] = tensor
        for path, array in convert_torch_tensors(rest, _MODULES).items():
            if path == "projection/kernel" and array.shape[:-2] == (1, 1):
                array = array[0, 0]
            elif path.startswith("per_class/"):
                array = np.roll(array, 1, -1)  # Here the output for no object is the first.
            elif path.startswith("box2/") and array.shape[-1:] == (4,):
                array = array[..., _YX]  # Here y comes before x.
            arrays[path] = array
        resnet = TimmResNet() if "conv1.weight" in backbone else TransformersResNet()
        return arrays | resnet.convert(backbone)

    def has_head(self, arrays: Mapping[str, np.ndarray]) -> bool:
        return any(path.startswith("per_class/scores/") for path in arrays)

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        if task["type"] != "detr" or task["backbone"]["type"] != "resnet":
            return None
        backbone_fields, backbone = _exported_backbone(task["backbone"], arrays)
        rest = {path: x for path, x in arrays.items() if not path.startswith("backbone/")}
        tensors = {_QUERIES: rest.pop("transformer/queries")}
        rest["projection/kernel"] = rest["projection/kernel"][None, None]
        for parameter in ("kernel", "bias"):
            scores, box = f"per_class/scores/{parameter}", f"box2/{parameter}"
            rest[scores], rest[box] = np.roll(rest[scores], -1, -1), rest[box][..., _YX]
        tensors |= as_torch_tensors(rest, _MODULES)
        tensors |= {f"backbone.conv_encoder.model.{name}": x for name, x in backbone.items()}
        config = _exported_config(task) | backbone_fields | label_fields(_output_names(task))
        return HubFiles(
            {
                name if name.startswith(_HEADS) else f"model.{name}": x
                for name, x in tensors.items()
            },
            {CONFIG: config, PROCESSOR: _exported_processor(task)},
        )

    def exported_example(
        self, task: Tree, inputs: Tensors, outputs: Tensors
    ) -> tuple[Tensors, Tensors]:
        """Lists the detections that the run keeps, as `post_process_object_detection` would."""
        height, width = inputs["extent"][0]
        labels = np.flatnonzero(np.array(_output_names(task)) != _NO_CLASS)
        found = {"scores": outputs["scores"], "labels": labels[outputs["classes"]]}
        found["boxes"] = outputs["boxes"][..., _YX]
        found = {name: x[:, outputs["scores"][0] > 0] for name, x in found.items()}
        return {"pixel_values": pixel_values(task, inputs["image"][:, :height, :width])}, found


def _refuse_other_detectors(repository: Repository) -> None:
    kind = repository.read(CONFIG, _Kind)
    name = _OTHER_DETECTORS.get(kind.model_type)
    if "DetrForSegmentation" in (kind.architectures or ()):
        name = "panoptic DETR"
    elif not name and kind.dilation:
        name = "DETR-DC5, with a dilated backbone"
    if name:
        raise UnsupportedError(f"{repository.location}: is {name}, which Seedbed lacks. {_NEAREST}")


def _backbone(config: _Config, location: str) -> Tree:
    stated = config.backbone_config or _Backbone()
    if stated.model_type == "resnet":
        return stated.settings()
    name = stated.backbone or config.backbone or "resnet50"
    if not (match := re.fullmatch(r"resnet(18|34|50|101|152)(\..*)?", name)):
        raise UnsupportedError(
            f"{location}: is a DETR on {name}, and Seedbed reads only those on a ResNet. {_NEAREST}"
        )
    return {"type": "resnet", "depth": int(match[1]), "norm": PYTORCH_NORM}


def _transformer(config: _Config, location: str) -> Tree:
    heads, mlp_width = config.encoder_attention_heads, config.encoder_ffn_dim
    if (heads, mlp_width) != (config.decoder_attention_heads, config.decoder_ffn_dim):
        raise UnsupportedError(
            f"{location}: is a DETR whose encoder and decoder differ in their heads or MLPs. "
            f"{_NEAREST}"
        )
    return {
        "queries": config.num_queries,
        "width": config.d_model,
        "heads": heads,
        "mlp_width": mlp_width,
        "encoder_layers": config.encoder_layers,
        "decoder_layers": config.decoder_layers,
        "activation": "exact_gelu" if config.activation_function == "gelu" else "relu",
        "norm_between_layers": config.auxiliary_loss,
    }


def _classes(labels: Mapping[int, str], location: str) -> Tree:
    """Label N is output N + 1. Its id stays N, which for the published models is COCO's."""
    named = {number: name for number, name in sorted(labels.items()) if name != _NO_CLASS}
    if not named or sorted(labels) != list(range(len(labels))):
        raise InputError(
            f"{location}/{CONFIG}: id2label must name its ids, from 0 and with no gap."
        )
    return {
        "classes": distinct(list(named.values())),
        "category_ids": list(named),
        "num_classes": len(labels) + 1,
        "unused_outputs": [number + 1 for number in sorted(labels.keys() - named.keys())],
    }


def _preprocessing(repository: Repository) -> Tree:
    stated = repository.read(PROCESSOR, _Processor)
    size = stated.size
    if isinstance(size, int):
        size = _Edges(shortest_edge=size, longest_edge=stated.max_size or 1333)
    if isinstance(size, _Edges):
        frame, shortest_side = [size.longest_edge] * 2, size.shortest_edge
    elif isinstance(size, _Box):
        frame, shortest_side = [size.max_height, size.max_width], None
    else:
        raise UnsupportedError(
            f"{repository.location}: resizes images to {size}. Seedbed's DETR keeps their shape, "
            "within shortest_edge and longest_edge, or max_height and max_width."
        )
    white = 255 * stated.rescale_factor
    image = {
        "size": frame,
        "interpolation": "antialiased",
        "mean": [x / white for x in stated.image_mean],
        "std": [x / white for x in stated.image_std],
    }
    return {"image": image, "shortest_side": shortest_side}


def _exported_backbone(backbone: Tree, arrays: Mapping[str, np.ndarray]) -> tuple[Tree, Tensors]:
    """Reverses `_backbone`, and gives its tensors too."""
    fields: Tree = {"use_pretrained_backbone": False}
    if resnet := resnet_config(backbone):
        resnet["out_features"] = [f"stage{len(resnet['depths'])}"]
        fields |= {"use_timm_backbone": False, "backbone": None, "backbone_config": resnet}
        return fields, backbone_tensors(arrays, TransformersResNet.modules)
    fields |= {"use_timm_backbone": True, "backbone": f"resnet{backbone['depth']}"}
    return fields, TimmResNet().backbone_of(backbone, arrays)


def _exported_config(task: Tree) -> Tree:
    transformer, matching, loss = task["transformer"], task["matching"], task["loss"]
    config = {
        "model_type": "detr",
        "architectures": ["DetrForObjectDetection"],
        "num_queries": transformer["queries"],
        "d_model": transformer["width"],
        "activation_function": "gelu" if transformer["activation"] == "exact_gelu" else "relu",
        "auxiliary_loss": transformer["norm_between_layers"],
        "class_cost": matching["class_cost"],
        "bbox_cost": matching["box_cost"],
        "giou_cost": matching["giou_cost"],
        "eos_coefficient": loss["no_object_weight"],
        "bbox_loss_coefficient": loss["box_weight"],
        "giou_loss_coefficient": loss["giou_weight"],
    }
    for half in ("encoder", "decoder"):
        config[f"{half}_layers"] = transformer[f"{half}_layers"]
        config[f"{half}_attention_heads"] = transformer["heads"]
        config[f"{half}_ffn_dim"] = transformer["mlp_width"]
    # Transformers refuses 5.0 in a field that it declares as a whole number.
    return {
        key: int(x) if isinstance(x, float) and x.is_integer() else x for key, x in config.items()
    }


def _output_names(task: Tree) -> list[str]:
    """Reverses `_classes`."""
    classes = iter(task["classes"] or ())
    outputs = range(1, task["num_classes"] or len(task["classes"]) + 1)
    return [_NO_CLASS if n in task["unused_outputs"] else next(classes, _NO_CLASS) for n in outputs]


def _exported_processor(task: Tree) -> Tree:
    height, width = task["image"]["size"]
    size = {"max_height": height, "max_width": width}
    if task["shortest_side"] or height == width:
        longest = max(height, width)
        size = {"shortest_edge": task["shortest_side"] or longest, "longest_edge": longest}
    return normalising_fields(task) | {"image_processor_type": "DetrImageProcessor", "size": size}
