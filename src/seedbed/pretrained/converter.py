"""The base classes of converters, which translate one upstream architecture each."""

import abc
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from seedbed.config.base import Tree
from seedbed.pretrained.formats.repository import Repository
from seedbed.pretrained.formats.tensor_bundle import TensorBundle

Tensors = dict[str, np.ndarray]


class HubFiles(NamedTuple):
    """A model in the layout of the Hugging Face hub."""

    tensors: Tensors
    documents: dict[str, Tree]
    """The content of each JSON file, such as `config.json`, by its name."""


class HubConverter(abc.ABC):
    """Translates one architecture that is stored in the layout of the Hugging Face hub.

    A package adds a converter by naming a subclass in the entry point group `seedbed.converters`.
    """

    model_types: ClassVar[tuple[str, ...]] = ()
    """The values of `model_type` in `config.json` that this converter reads."""

    unwritten: ClassVar[tuple[str, ...]] = ()
    """The task's fields that `export` need not write, since they do not belong to the model."""

    def recognises(self, config: Mapping[str, Any]) -> bool:
        """Returns whether this converter reads the model that has this `config.json`."""
        return config.get("model_type") in self.model_types

    def model_names(self) -> list[str]:
        """Returns the models that it reads, as they are suggested in place of an unknown one."""
        return [f"Transformers' {name}" for name in self.model_types]

    def recognises_names(self, names: Collection[str]) -> bool:
        """Returns whether it reads a bare safetensors file whose tensors have these names."""
        return False

    @abc.abstractmethod
    def task(self, repository: Repository) -> Tree:
        """Returns the settings of a task, including its `type`, that reproduces the model."""

    @abc.abstractmethod
    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the tensors under the paths, and in the layouts, of that task's model."""

    def has_head(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Returns whether the converted arrays include the layers that make predictions."""
        return True

    def export(self, task: Tree, arrays: Mapping[str, np.ndarray]) -> HubFiles | None:
        """Reverses `task` and `convert`, or returns None for a model of another family.

        It need not check every setting: the files are read back, and must give the same outputs.
        """
        return None

    def exported_example(
        self, task: Tree, inputs: Tensors, outputs: Tensors
    ) -> tuple[Tensors, Tensors]:
        """Restates the inputs and outputs of an export's worked example in the library's terms."""
        return inputs, outputs


class TensorFlowConverter(abc.ABC):
    """Translates one architecture that is stored as a TensorFlow checkpoint.

    A checkpoint has no settings, so the user's config must describe the model.
    """

    @abc.abstractmethod
    def recognises(self, bundle: TensorBundle) -> bool:
        """Returns whether this converter reads the checkpoint."""

    @abc.abstractmethod
    def convert(self, bundle: TensorBundle) -> dict[str, np.ndarray]:
        """Returns the checkpoint's tensors under Seedbed's paths and in its layouts."""
