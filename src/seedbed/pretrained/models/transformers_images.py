"""Reads and writes the labels and the image processor of Transformers' image models."""

from collections.abc import Sequence
from typing import Any, Literal

import pydantic

from seedbed.config.base import Tree
from seedbed.errors import InputError, UnsupportedError
from seedbed.pretrained.class_names import distinct
from seedbed.pretrained.converter import HubFiles, Tensors
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_classifier import nearest_crop, output_names

PROCESSOR = "preprocessor_config.json"

_NO_CROP_FROM = 384
"""ConvNeXt's processor, which the ResNets use, resizes without cropping from this size up."""


class ClassifierConfig(pydantic.BaseModel):
    """The fields of `config.json` that every image classifier has."""

    num_channels: Literal[3] = 3
    id2label: dict[int, str] = {0: "LABEL_0", 1: "LABEL_1"}
    problem_type: Literal["single_label_classification", "multi_label_classification"] | None = None


class _Size(pydantic.BaseModel):
    height: pydantic.PositiveInt
    width: pydantic.PositiveInt
    is_shortest_edge: bool = False

    @pydantic.model_validator(mode="before")
    @classmethod
    def _one_side_is_a_square(cls, size: Any) -> Any:
        side = size.get("shortest_edge") if isinstance(size, dict) else size
        if not side:
            return size
        return {"height": side, "width": side, "is_shortest_edge": isinstance(size, dict)}


class _Processor(pydantic.BaseModel):
    """The fields of `preprocessor_config.json`, with the defaults of ViT or ConvNeXt."""

    kind: str = pydantic.Field(
        validation_alias=pydantic.AliasChoices("image_processor_type", "feature_extractor_type"),
        default="ViTImageProcessor",
    )
    size: _Size
    do_resize: Literal[True] = True
    resample: Literal[2, 3] | None = None
    crop_pct: float | None = None
    do_center_crop: bool | None = None
    crop_size: _Size | None = None
    do_rescale: Literal[True] = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)


def classification_task(repository: Repository, model: ClassifierConfig, backbone: Tree) -> Tree:
    """Returns the settings of a classifier with this backbone and the repository's processor."""
    if sorted(model.id2label) != list(range(len(model.id2label))):
        raise InputError(f"{repository.location}/{CONFIG}: id2label skips an id. Count from 0.")
    classes = distinct([name for _, name in sorted(model.id2label.items())])
    task = {
        "type": "classification",
        "backbone": backbone,
        **_preprocessing(repository),
        "classes": classes or None,
    }
    if model.problem_type == "multi_label_classification":
        task |= {"multi_label": True, "loss": "sigmoid_cross_entropy"}
    return task


def classifier_files(task: Tree, config: Tree, tensors: Tensors) -> HubFiles:
    """Reverses `classification_task`. `config` describes the backbone."""
    config = config | label_fields(output_names(task))
    if task["multi_label"]:
        config["problem_type"] = "multi_label_classification"
    return HubFiles(tensors, {CONFIG: config, PROCESSOR: _processor(task)})


def label_fields(names: Sequence[str]) -> Tree:
    """Returns the fields of `config.json` that name a model's outputs."""
    return {
        "id2label": {str(number): name for number, name in enumerate(names)},
        "label2id": {name: number for number, name in enumerate(names)},
    }


def normalising_fields(task: Tree) -> Tree:
    """Returns the fields with which any image processor normalises as the task does."""
    return {
        **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
        "rescale_factor": 1 / 255,
        "image_mean": task["image"]["mean"],
        "image_std": task["image"]["std"],
    }


def _processor(task: Tree) -> Tree:
    """BiT's processor can keep the aspect ratio at any size, and DeiT's can crop without that."""
    crop = nearest_crop(task)
    size = dict(zip(("height", "width"), task["image"]["size"], strict=True))
    resized = {side: int(length / crop["fraction"] + 1e-6) for side, length in size.items()}
    processor = normalising_fields(task) | {"resample": 3 if crop["filter"] == "bicubic" else 2}
    if not crop["keep_aspect"] and resized == size:
        return processor | {"image_processor_type": "ViTImageProcessor", "size": size}
    processor |= {"do_center_crop": True, "crop_size": size}
    if not crop["keep_aspect"]:
        return processor | {"image_processor_type": "DeiTImageProcessor", "size": resized}
    shortest_edge = {"shortest_edge": max(resized.values())}
    return processor | {"image_processor_type": "BitImageProcessor", "size": shortest_edge}


def _preprocessing(repository: Repository) -> Tree:
    stated = repository.read(PROCESSOR, _Processor)
    is_known = stated.kind.startswith(("ViT", "DeiT", "ConvNext"))
    # BiT's processor, which DINOv2 uses, gives images of one size only if it crops them.
    is_bit = stated.kind.startswith("Bit") and bool(stated.do_center_crop and stated.crop_size)
    if not (is_known or is_bit) or stated.rescale_factor <= 0:
        raise UnsupportedError(
            f"{repository.location}: Seedbed has no {stated.kind} of this kind. It has ViT's, "
            "DeiT's, ConvNeXt's, and BiT's with a crop."
        )
    size = stated.size
    fraction = 1.0
    keep_aspect = False
    if stated.kind.startswith("ConvNext") and size.height < _NO_CROP_FROM:
        fraction = stated.crop_pct or 0.875
        keep_aspect = True
    elif stated.do_center_crop and stated.crop_size:
        fraction = stated.crop_size.height / size.height
        keep_aspect = is_bit and size.is_shortest_edge
        size = stated.crop_size
    is_bicubic = stated.resample == 3 if stated.resample else not stated.kind.startswith("ViT")
    crop = {
        "type": "resize_and_crop",
        "fraction": fraction,
        "filter": "bicubic" if is_bicubic else "bilinear",
        "keep_aspect": keep_aspect,
    }
    mean = stated.image_mean if stated.do_normalize else (0, 0, 0)
    std = stated.image_std if stated.do_normalize else (1, 1, 1)
    white = 255 * stated.rescale_factor
    image = {
        "size": [size.height, size.width],
        "mean": [x / white for x in mean],
        "std": [x / white for x in std],
    }
    return {"image": image, "eval_transforms": [crop]}
