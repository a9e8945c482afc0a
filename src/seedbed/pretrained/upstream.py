"""What another trainer's checkpoint holds, in terms that belong to no trainer.

A format subclasses `UpstreamCheckpoint` and returns an `UpstreamState`. That serves both
`init.weights` and `seedbed convert`, for which `training/conversion.py` makes a run of it.
"""

import abc
import enum
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from seedbed.errors import InputError
from seedbed.nn import Arrays
from seedbed.optim.loss_scale import LossScale
from seedbed.pretrained.weights import Pretrained, Shapes, StoredWeights, TargetModel


class Slot(enum.StrEnum):
    """The kinds of array that an optimizer keeps for each parameter. `g` is the gradient.

    An optimizer with any other kind names it after the field of its Optax state, followed by the
    keys or positions below the parameter's path, as in `accumulators/0`.
    """

    MOMENTUM = "momentum"
    """A decayed sum of gradients, `m * v + g`, which the learning rate scales afterwards."""
    VELOCITY = "velocity"
    """A decayed sum of what was added to the parameter, `m * v - rate * g`."""
    UPDATE_AVERAGE = "update average"
    """A moving average of what was added to the parameter, which is Adafactor's momentum."""
    FIRST_MOMENT = "first moment"
    """A moving average of `g`, with no bias correction."""
    SECOND_MOMENT = "second moment"
    """A moving average of `g * g`, with no bias correction."""
    ROW_MOMENT = "row moment"
    """Adafactor's second moment, averaged over the last axis."""
    COLUMN_MOMENT = "column moment"
    """Adafactor's second moment, averaged over the last axis but one."""
    SUM_OF_SQUARES = "sum of squares"
    """Adagrad's sum of `g * g`."""


class UpstreamState(NamedTuple):
    """A checkpoint's content. Every array is under Seedbed's path and in Seedbed's layout."""

    weights: Arrays
    """The parameters and the batch-norm statistics. One that has no place in the model keeps any
    name of its own, so that it is reported."""
    step: int | None = None
    """The number of updates done, if the checkpoint says."""
    averages: Arrays = {}
    """The moving averages of those weights that have one."""
    slots: Mapping[str, Arrays] = {}
    """The optimizer's arrays, by `Slot` and then by the parameter's path."""
    loss_scale: LossScale | None = None
    left_out: Sequence[str] = ()
    """A phrase for each other thing that the checkpoint holds, such as `the random keys`."""
    notes: Sequence[str] = ()
    """A sentence for each other way in which the run differs from upstream's."""


class UpstreamCheckpoint(StoredWeights):
    """A checkpoint that another trainer wrote. It states no settings, so a config describes it."""

    stack: ClassVar[str]
    """The trainer, as messages name it."""

    @abc.abstractmethod
    def read_state(self, model: TargetModel) -> UpstreamState:
        """Reads the checkpoint. It raises an `InputError` if a file is cut short or damaged.

        The caller compares the arrays with `model`, and names those that are missing, misshapen or
        left over. A format raises for another model only if it cannot name the arrays at all.
        """

    def read_for(self, model: TargetModel) -> Pretrained:
        """Returns the weights for `init.weights`: the averaged ones, if the format gives any."""
        state = self.read_state(model._replace(weights_only=True))
        hint = f"Use the config with which {self.stack} trained it."
        return Pretrained({**state.weights, **state.averages}, self.task, hint)

    def read(self, shapes: Shapes, backbone_only: bool = False) -> Pretrained:
        raise self.needs_a_config()

    def needs_a_config(self) -> InputError:
        """Returns the error for a use of the checkpoint that has no config to go with it."""
        return InputError(
            f"{self.location}: is a checkpoint of {self.stack}, which does not describe its model. "
            f"Make a run of it with `seedbed convert CONFIG {self.location} --out RUN`."
        )
