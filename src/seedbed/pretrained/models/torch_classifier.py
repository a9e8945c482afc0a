"""What the converters of PyTorch image classifiers have in common."""

from collections.abc import Collection, Mapping
from typing import ClassVar

import numpy as np

from seedbed.config.base import Tree
from seedbed.pretrained.converter import HubConverter, Tensors
from seedbed.pretrained.models.torch_layout import (
    NameTable,
    as_torch_tensors,
    convert_torch_tensors,
    path_of,
)

_HEADS = {r"fc|classifier|classifier\.1|head|head\.fc": "head"}


class TorchClassifier(HubConverter):
    """Converts an image classifier by a table of its backbone's modules."""

    unwritten = ("multi_label", "loss")

    prefix: ClassVar[str]
    """The prefix that the backbone's names have inside a Transformers classifier."""

    modules: ClassVar[NameTable]
    """The backbone's modules, with paths that are relative to `backbone/`."""

    head: ClassVar[str] = "classifier"
    """The name under which the head is written."""

    def recognises_names(self, names: Collection[str]) -> bool:
        modules = (name.removeprefix(self.prefix).rpartition(".")[0] for name in names)
        return any(path_of(module, self.modules) for module in modules)

    def has_head(self, arrays: Mapping[str, np.ndarray]) -> bool:
        return any(path.startswith("head/") for path in arrays)

    def exported_example(
        self, task: Tree, inputs: Tensors, outputs: Tensors
    ) -> tuple[Tensors, Tensors]:
        return {"pixel_values": pixel_values(task, inputs["image"])}, {"logits": outputs["logits"]}

    def classifier_tensors(
        self, task: Tree, arrays: Mapping[str, np.ndarray], backbone: Tensors
    ) -> Tensors:
        """Adds the head to a backbone's tensors, with its outputs in the order of the class ids."""
        order = np.array(task["label_indices"] or range(len(arrays["head/bias"])))
        if isinstance(task["label_offset"], int):
            order = np.roll(order, -task["label_offset"])
        head = {
            path: arrays[path][..., order] / np.float32(task["temperature"])
            for path in ("head/kernel", "head/bias")
        }
        counters = {
            name.replace("running_mean", "num_batches_tracked"): np.zeros((), np.int64)
            for name in backbone
            if name.endswith("running_mean")
        }
        return backbone | counters | as_torch_tensors(head, {self.head: "head"})

    def without_prefix(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the tensors under the names that they have in a bare backbone."""
        return {name.removeprefix(self.prefix): tensor for name, tensor in tensors.items()}


def convert_classifier(
    tensors: Mapping[str, np.ndarray], modules: NameTable
) -> dict[str, np.ndarray]:
    """Converts a classifier's head, and its backbone by the table `modules`."""
    table = _HEADS | {pattern: f"backbone/{path}" for pattern, path in modules.items()}
    # An unknown part of the head keeps its name, and is no obstacle to loading the backbone.
    unknown_head = {
        name: tensor
        for name, tensor in tensors.items()
        if name.startswith(("fc", "classifier", "head"))
        and not path_of(name.rpartition(".")[0], table)
    }
    rest = {name: tensor for name, tensor in tensors.items() if name not in unknown_head}
    return convert_torch_tensors(rest, table) | unknown_head


def backbone_tensors(arrays: Mapping[str, np.ndarray], modules: NameTable) -> Tensors:
    """Reverses `convert_classifier` for the backbone."""
    backbone = {path: x for path, x in arrays.items() if path.startswith("backbone/")}
    return as_torch_tensors(backbone, {name: f"backbone/{path}" for name, path in modules.items()})


def is_plain_classifier(task: Tree, arrays: Mapping[str, np.ndarray]) -> bool:
    """Returns whether the model is an image backbone and one dense layer."""
    others = {path for path in arrays if not path.startswith("backbone/")}
    return task["type"] == "classification" and others == {"head/kernel", "head/bias"}


def output_names(task: Tree) -> list[str]:
    """Returns a name for each logit, including the spare ones that follow the classes."""
    names = list(task["classes"] or ())
    count = len(task["label_indices"] or ()) or task["num_classes"] or len(names)
    return [*names, *(f"LABEL_{number}" for number in range(len(names), count))]


def nearest_crop(task: Tree) -> Tree:
    """Returns the settings of the `resize_and_crop` that is most like the task's evaluation."""
    last = (task["eval_transforms"] or [{}])[-1]
    keeps_aspect = last.get("type") == "center_crop"
    return {"fraction": 1.0, "filter": "bilinear", "keep_aspect": keeps_aspect} | dict(last)


def pixel_values(task: Tree, images: np.ndarray) -> np.ndarray:
    """Normalises images and puts their channels first, as PyTorch's models take them."""
    mean, std = np.array([task["image"]["mean"], task["image"]["std"]], np.float32)
    return np.asarray((images / np.float32(255) - mean) / std).transpose(0, 3, 1, 2)
