"""The interface of a weights format, and the arrays that reading one returns."""

import abc
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Self

import numpy as np

from seedbed.config.base import Tree
from seedbed.experiment.folder import RunFolder
from seedbed.optim import OptimizerConfig
from seedbed.task import TaskConfig

Shapes = Mapping[str, tuple[int, ...]]
"""The shapes of a model's arrays, by path."""

BACKBONE = "backbone/"


class TargetModel(NamedTuple):
    """The model that weights are read for."""

    task: TaskConfig
    shapes: Shapes
    """The shapes of its parameters and its batch-norm statistics."""
    backbone_only: bool = False
    """Whether only the backbone is needed, so that the rest may be of any other model."""
    weights_only: bool = False
    """Whether the optimizer's state is not needed, so that a format can save reading it."""
    optimizer: OptimizerConfig | None = None
    """The config's optimizer, for a format whose slots do not say what they hold."""


class Pretrained(NamedTuple):
    """Weights that have been read and converted, but not yet fitted to a model."""

    arrays: dict[str, np.ndarray]
    """The arrays, under Seedbed's paths and in its layouts."""
    task: Tree = {}
    """The settings of the task that they were trained for. See `StoredWeights.task`."""
    hint: str = "Set the model to match."
    """The advice to give if the backbone does not fit."""
    is_partial: bool = False
    """Whether layers may be missing. The reader has checked that they are the model's last."""
    is_own: bool = False
    """Whether they come from a Seedbed run or its export, so that `task` lists every setting."""
    has_head: bool = True
    """False for a published backbone that was saved without the layers that make predictions."""


class StoredWeights(abc.ABC):
    """Weights at a location. Each subclass is one format, and reads nothing until it is asked."""

    is_published: ClassVar[bool] = False
    """Whether this is another project's whole model, which a converter can describe."""

    run_folder: RunFolder | None = None
    """The Seedbed run that holds the weights, if there is one."""

    def __init__(self, location: str) -> None:
        self.location = location

    @classmethod
    @abc.abstractmethod
    def recognise(cls, location: str) -> Self | None:
        """Returns the weights if the location is in this format. It never uses the network."""

    @property
    def task(self) -> Tree:
        """The settings of the task that the weights were trained for, as far as they are known.

        They are plain data, because validating them would import the types that they name. A
        format that implies only a few conventions lists those by dotted key, with no `type`.
        """
        return {}

    @property
    def trusted_types(self) -> frozenset[str]:
        """The `module:Class` names in `task` that may be imported without asking the user."""
        return frozenset()

    @abc.abstractmethod
    def read(self, shapes: Shapes, backbone_only: bool = False) -> Pretrained:
        """Reads the arrays. The arguments serve formats that store neither names nor shapes."""

    def read_for(self, model: TargetModel) -> Pretrained:
        """Reads the arrays for `init.weights`. A format that needs the settings overrides it."""
        return self.read(model.shapes, model.backbone_only)
