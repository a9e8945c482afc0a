"""The `config.json` of a timm ResNet."""

import re
from typing import Any, Literal

import pydantic

from seedbed.checkpoints.hub.labels import distinct, imagenet_classes
from seedbed.checkpoints.hub.repository import CONFIG, Repository
from seedbed.config.base import Tree
from seedbed.errors import UnsupportedError

PYTORCH_NORM = {"unbiased_moving_variance": True}

_NAME = re.compile(r"resnet(18|34)(d?)|(se)?resnet(50|101|152|200)([cd]?)")


class _Preprocessing(pydantic.BaseModel):
    input_size: tuple[Literal[3], int, int] = (3, 224, 224)
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    crop_pct: float = 0.875
    crop_mode: Literal["center", "squash"] = "center"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class _Config(pydantic.BaseModel):
    architecture: str
    num_classes: int = pydantic.Field(ge=0, le=2**20)
    global_pool: Literal["avg"] = "avg"
    model_args: dict[str, Any] = {}
    label_names: list[str] | None = None
    label_descriptions: dict[str, str] = {}
    pretrained_cfg: _Preprocessing


def describe(repository: Repository) -> Tree:
    config = repository.read(CONFIG, _Config)
    if not (name := _NAME.fullmatch(config.architecture)) or config.model_args:
        raise UnsupportedError(
            f"{repository.location}: is timm's {config.architecture}"
            f"{' with model_args' * bool(config.model_args)}. Of timm's models Seedbed reads "
            "resnet18 to resnet200, their c and d forms, and seresnet50 and deeper."
        )
    backbone = {"type": "resnet", "depth": int(name[1] or name[4]), "norm": PYTORCH_NORM}
    if form := name[2] or name[5]:
        backbone |= {"stem": "v1", "shortcut": "average_pool" if form == "d" else "strided"}
    if name[3]:
        backbone["se_ratio"] = 1 / 16

    images = config.pretrained_cfg
    crop = {
        "type": "resize_and_crop",
        "fraction": images.crop_pct,
        "filter": images.interpolation,
        "keep_aspect": images.crop_mode == "center",
        "odd_margin": "round",
    }
    image = {"size": list(images.input_size[1:]), "mean": [*images.mean], "std": [*images.std]}
    return {
        "backbone": backbone,
        "image": image,
        "eval_transforms": [crop],
        "classes": _classes(config) or None,
    }


def _classes(config: _Config) -> list[str]:
    if config.label_names:
        return distinct([config.label_descriptions.get(name, name) for name in config.label_names])
    if config.num_classes == 1000:  # timm names no ImageNet classes, and infers them as well.
        return distinct(list(imagenet_classes().values()))
    return [str(number) for number in range(config.num_classes)]
