"""What the converters of timm's models share: its config, preprocessing and labels."""

import abc
import copy
import reprlib
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pydantic

from seedbed.backbones.base import BACKBONE_IN_TRAINING, BackboneConfig
from seedbed.config.base import Tree
from seedbed.config.inspection import differences
from seedbed.errors import UnsupportedError
from seedbed.pretrained.class_names import distinct, imagenet_classes
from seedbed.pretrained.converter import HubFiles, Tensors
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.models.torch_classifier import (
    TorchClassifier,
    is_plain_classifier,
    nearest_crop,
    output_names,
)

_TRAINING_ARGUMENTS = frozenset({"drop_rate", "drop_path_rate"})
"""The `model_args` that change neither a model's weights nor its predictions."""

_SAME_FUNCTION = (
    *(key.removeprefix("backbone.") for key in BACKBONE_IN_TRAINING),
    *("fused_attention", "levels"),
)
"""The settings in which a classifier's backbone may differ from timm's."""


class _Preprocessing(pydantic.BaseModel):
    input_size: tuple[Literal[3], int, int] = (3, 224, 224)
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    crop_pct: float = 0.875
    crop_mode: Literal["center", "squash"] = "center"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class TimmConfig(pydantic.BaseModel):
    """The fields of timm's `config.json`."""

    architecture: str
    num_classes: int = pydantic.Field(ge=0, le=2**20)
    global_pool: str | None = None
    model_args: dict[str, Any] | None = None
    label_names: list[str] | None = None
    label_descriptions: dict[str, str] = {}
    pretrained_cfg: _Preprocessing


class TimmClassifier(TorchClassifier):
    """Converts a family of timm's models, which are known by name."""

    prefix = "timm_model."

    backbones: ClassVar[Mapping[str, Tree]]
    """The settings of each architecture's backbone, by timm's name."""

    global_pool: ClassVar[str] = "avg"
    """timm's name for the family's pooling."""

    def recognises(self, config: Mapping[str, Any]) -> bool:
        return timm_architecture(config) in self.backbones

    def model_names(self) -> list[str]:
        return [f"timm's {name}" for name in self.backbones]

    def task(self, repository: Repository) -> Tree:
        config = repository.read(CONFIG, TimmConfig)
        if config.global_pool not in (None, self.global_pool):
            raise UnsupportedError(
                f"{repository.location}/{CONFIG}: global_pool is "
                f"{reprlib.repr(config.global_pool)}, and Seedbed has only {self.global_pool!r}."
            )
        arguments = dict(config.model_args or {})
        if arguments.get("img_size") == list(config.pretrained_cfg.input_size[1:]):
            del arguments["img_size"]
        if changed := sorted(arguments.keys() - _TRAINING_ARGUMENTS):
            raise UnsupportedError(
                f"{repository.location}: is timm's {config.architecture} with model_args "
                f"{reprlib.repr(changed)}. Seedbed reads only the standard {config.architecture}."
            )
        return {
            "type": "classification",
            "backbone": copy.deepcopy(self.backbones[config.architecture]),
            **_preprocessing(config.pretrained_cfg),
            "classes": _classes(config) or None,
        }

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        if not is_plain_classifier(task, arrays) or not (architecture := self._name_of(task)):
            return None
        tensors = self.tensors_of(architecture, task, arrays)
        image, crop, labels = task["image"], nearest_crop(task), output_names(task)
        first = next(name for name, x in tensors.items() if x.ndim == 4 and x.shape[1] == 3)
        images = {
            "input_size": [3, *image["size"]],
            "interpolation": crop["filter"],
            "crop_pct": crop["fraction"],
            "crop_mode": "center" if crop["keep_aspect"] else "squash",
            "mean": image["mean"],
            "std": image["std"],
            "num_classes": len(labels),
            "first_conv": first.removesuffix(".weight"),
            "classifier": self.head,
        }
        config = {
            "architecture": architecture,
            "num_classes": len(labels),
            "label_names": labels,
            "pretrained_cfg": images,
        }
        return HubFiles(tensors, {CONFIG: config})

    @abc.abstractmethod
    def tensors_of(
        self, architecture: str, task: Tree, arrays: Mapping[str, np.ndarray]
    ) -> Tensors:
        """Reverses `convert`, for one of the `backbones`."""

    def _name_of(self, task: Tree) -> str | None:
        """Returns the architecture that has the task's backbone, by preference for its size."""
        alike = {k: x for k, x in self.backbones.items() if x["type"] == task["backbone"]["type"]}
        if not alike:
            return None
        ours = BackboneConfig.model_validate(task["backbone"])
        names = [
            name
            for name, theirs in alike.items()
            if all(
                each.is_under(*_SAME_FUNCTION)
                for each in differences(ours, BackboneConfig.model_validate(theirs))
            )
        ]
        side = task["image"]["size"][0]
        of_this_size = [name for name in names if name.endswith(f"_{side}")]
        return next(iter(of_this_size or names), None)


def timm_architecture(config: Mapping[str, Any]) -> str | None:
    """Returns the name of the model in a `config.json` that is timm's, or wraps one of timm's."""
    name = config.get("architecture")
    is_timm = config.get("model_type") in (None, "timm_wrapper") and name is not None
    return str(name) if is_timm else None


def _preprocessing(images: _Preprocessing) -> Tree:
    crop = {
        "type": "resize_and_crop",
        "fraction": images.crop_pct,
        "filter": images.interpolation,
        "keep_aspect": images.crop_mode == "center",
        "odd_margin": "round",
    }
    image = {"size": list(images.input_size[1:]), "mean": [*images.mean], "std": [*images.std]}
    return {"image": image, "eval_transforms": [crop]}


def _classes(config: TimmConfig) -> list[str]:
    if config.label_names:
        return distinct([config.label_descriptions.get(name, name) for name in config.label_names])
    if config.num_classes == 1000:  # timm also infers ImageNet's classes from their number.
        return distinct(list(imagenet_classes().values()))
    return [str(number) for number in range(config.num_classes)]
