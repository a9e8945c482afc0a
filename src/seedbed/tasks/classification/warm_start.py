"""How classifiers of images and of video start from pretrained weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seedbed.backbones import BackboneConfig
from seedbed.backbones.resnet import ResNetConfig
from seedbed.backbones.resnet3d import ResNet3dConfig
from seedbed.config.base import Tree
from seedbed.data import SourceConfig
from seedbed.errors import ConfigError
from seedbed.nn.batch_ensemble import SCALES
from seedbed.pretrained.class_names import respelt
from seedbed.task.warm_start import Axes, Axis, Block, Reset, WarmStart, class_outputs, only_one_has

_BY_STAGE = ("temporal_kernels", "temporal_strides", "self_gating")
_METHODS = ("heteroscedastic", "gaussian_process", "spectral_norm", "batch_ensemble")
_TRAINING_STATE = ("spectral_norm/", "gaussian_process/recent")


class ClassifierWarmStart(WarmStart):
    """Matches the outputs of the head, and of its noise, by class name."""

    architecture = ("head_norm", *_METHODS)
    inputs = (*WarmStart.inputs, "image.interpolation", "clip", "views")
    head_parts = ("head_norm/", "head/", "noise/", "gaussian_process/")

    def shared_parts(self, source_type: str) -> tuple[str, ...]:
        """An image classifier's head also suits a video classifier."""
        return ("",) if source_type == "classification" else ("backbone/",)

    def adoptable(self, own: Tree, source: Tree, train: SourceConfig | None) -> Tree:
        """Keeps a method that only the config has, such as SNGP, and a video's time axis."""
        source = {key: x for key, x in source.items() if x is not None or key not in _METHODS}
        if process := source.get("gaussian_process"):
            source["gaussian_process"] = process | {"examples": None}  # It counts the old data.
        backbone = source.pop("backbone", None)
        if not backbone:
            return source
        is_video = own["type"] == "video" or "clip" in own
        if is_video and backbone["type"] == "resnet":
            source["backbone"] = _as_video_backbone(backbone, own.get("backbone"))
        elif is_video == ("clip" in source):
            source["backbone"] = backbone
        elif own["type"] == "video" and backbone["type"] in BackboneConfig.types:
            raise ConfigError(
                f"init.weights has a {backbone['type']} backbone, and of the image models only a "
                "resnet can be inflated for video. Choose one, such as hf:timm/resnet50.a1_in1k."
            )
        return source

    def axes(self, task: Tree) -> Axes:
        """Names the outputs of the head and its noise, if the classes have names."""
        if not task.get("classes"):
            return {}
        outputs = _outputs(task)
        by_class = {-1: Axis(outputs)}
        layers = dict.fromkeys(("head", "noise/deviation", "noise/factor_scale"), by_class)
        if noise := task.get("heteroscedastic"):
            size = 1 if noise["parameter_efficient"] else noise["factors"]
            blocks = [each._replace(key=(each.key, size), size=size) for each in outputs]
            layers["noise/factors"] = {-1: Axis(blocks)}
        axes = {"head/output_scale": by_class}
        for name, layer_axes in layers.items():
            axes[f"{name}/kernel"] = axes[f"{name}/bias"] = layer_axes
        return axes

    def comparable(self, own: Tree, source: Tree) -> Tree:
        """Respells a published model's classes, since data sets spell ImageNet's in many ways."""
        if not own.get("classes") or not source.get("classes"):
            return source
        places_classes = own.get("label_indices") and not source.get("label_indices")
        if places_classes and own["num_classes"] == len(_outputs(source)):
            return source | {"classes": None}  # The config says which output each class has.
        is_published = "num_classes" not in source
        if is_published:
            return source | {"classes": respelt(source["classes"], own["classes"])}
        return source

    def conventions(self, task: Tree) -> dict[str, Any]:
        """Adds the bound of a spectral norm, as the stored kernels are those from before it."""
        found = super().conventions(task)
        if isinstance(norm := task.get("spectral_norm"), dict) and "bound" in norm:
            found["spectral_norm.bound"] = norm["bound"]
        return found

    def bridged(
        self, arrays: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
    ) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
        """Gives each member a single model's bias, and starts the methods' own state fresh."""
        unshared = {
            path
            for path in arrays.keys() ^ shapes.keys()
            if path.startswith(_TRAINING_STATE) or (path in shapes and path.endswith(SCALES))
        }
        found = {path: x for path, x in arrays.items() if path not in unshared}
        for path in found.keys() & shapes.keys():
            if path.endswith("/bias") and (len(found[path].shape), len(shapes[path])) == (1, 2):
                found[path] = np.tile(found[path], (shapes[path][0], 1))
        return found, {path: shape for path, shape in shapes.items() if path not in unshared}

    def find_reset(
        self, arrays: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
    ) -> Reset | None:
        """Resets the heteroscedastic noise with the head, or alone if only one model has it."""
        if only_one_has("gaussian_process/", arrays, shapes):
            reason = "only one of the two heads is a Gaussian process"
            return Reset(("head/", "noise/", "gaussian_process/"), reason)
        bias = arrays.get("head/bias")
        one_bias = {"head/bias": bias[0]} if bias is not None and len(bias.shape) == 2 else {}
        if reset := super().find_reset({**arrays, **one_bias}, shapes):
            return reset._replace(parts=(*reset.parts, "noise/"))
        if only_one_has("noise/", arrays, shapes):
            reason = "only one of the two heads is heteroscedastic"
            return Reset(("noise/",), reason, subject="The head's noise")
        return None


def _outputs(task: Tree) -> list[Block]:
    """Returns one block for each output of the head, including those that no class uses."""
    classes = task["classes"]
    offset = task.get("label_offset")
    first = offset if isinstance(offset, int) else 0
    indices = task.get("label_indices") or range(first, first + len(classes))
    return class_outputs(classes, indices, task.get("num_classes") or first + len(classes))


def _as_video_backbone(image_backbone: Tree, own: object) -> Tree:
    """Returns a 2D ResNet's settings as a 3D one's, with the config's own for the time axis."""
    adopted = image_backbone | {"type": "resnet3d"}
    if not isinstance(own, dict):
        return adopted
    temporal = ResNet3dConfig.model_fields.keys() - ResNetConfig.model_fields.keys()
    adopted |= {name: own[name] for name in own if name in temporal}
    blocks = ResNetConfig.model_validate(image_backbone).stage_sizes
    for name in _BY_STAGE:
        if len(adopted.get(name) or blocks) != len(blocks):
            adopted[name] = None
    if kernels := adopted.get("temporal_kernels"):
        adopted["temporal_kernels"] = [
            sizes[:count] for sizes, count in zip(kernels, blocks, strict=True)
        ]
    return adopted
