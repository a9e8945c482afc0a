"""What the converters of PyTorch image classifiers have in common."""

from collections.abc import Collection, Mapping
from typing import ClassVar

import numpy as np

from seedbed.pretrained.converter import HubConverter
from seedbed.pretrained.models.torch_layout import NameTable, convert_torch_tensors, path_of

_HEADS = {r"fc|classifier|classifier\.1|head|head\.fc": "head"}


class TorchClassifier(HubConverter):
    """Converts an image classifier by a table of its backbone's modules."""

    prefix: ClassVar[str]
    """The prefix that the backbone's names have inside a Transformers classifier."""

    modules: ClassVar[NameTable]
    """The backbone's modules, with paths that are relative to `backbone/`."""

    def recognises_names(self, names: Collection[str]) -> bool:
        modules = (name.removeprefix(self.prefix).rpartition(".")[0] for name in names)
        return any(path_of(module, self.modules) for module in modules)

    def has_head(self, arrays: Mapping[str, np.ndarray]) -> bool:
        return any(path.startswith("head/") for path in arrays)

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
