"""The options that change an export's inputs, outputs or precision."""

import dataclasses
from typing import Any, Literal, get_args

import jax.numpy as jnp
import numpy as np

from seedbed.data import Batch
from seedbed.errors import InputError, did_you_mean
from seedbed.scores import Scores
from seedbed.task import Task
from seedbed.task.suppression import SuppressesBoxes

Precision = Literal["float32", "float16", "int8"]

_IMAGE = "image"


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    """What `--channels-first`, `--no-nms` and `--precision` ask for."""

    channels_first: bool = False
    nms: bool = True
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            hint = did_you_mean(str(self.precision), get_args(Precision))
            raise InputError(f"--precision {self.precision} is not supported. {hint}")

    def refuse_for(self, format: str) -> None:
        """Raises InputError if an option does not apply to the format."""
        if self.precision != "float32" and format != "onnx":
            raise InputError(
                f"--precision {self.precision} applies only to onnx, and the format is {format}."
            )
        for flag, is_given in ("--channels-first", self.channels_first), ("--no-nms", not self.nms):
            if is_given and format not in ("onnx", "stablehlo"):
                raise InputError(
                    f"{flag} applies only to onnx and stablehlo, as {format} holds no graph."
                )

    def task_for(self, task: Task) -> Task:
        """Returns the task to export, or raises InputError if an option does not apply to it."""
        if self.channels_first and np.ndim(task.blank_example().get(_IMAGE, 0)) < 3:
            raise InputError("--channels-first applies only to a model of images or videos.")
        if self.nms:
            return task
        if not isinstance(task, SuppressesBoxes):
            raise InputError("--no-nms applies only to a single detector.")
        return task.without_nms()

    def to_export(self, batch: Batch) -> Batch:
        """Converts a prepared batch to the layout that the export takes."""
        if not self.channels_first:
            return batch
        image = batch[_IMAGE]
        return batch | {_IMAGE: np.ascontiguousarray(np.moveaxis(image, -1, _channel_axis(image)))}

    def from_export(self, inputs: Batch) -> Batch:
        """Converts the export's inputs, which may be traced, to the layout that the task reads."""
        if not self.channels_first:
            return inputs
        image = inputs[_IMAGE]
        moved: Any = jnp.moveaxis(image, _channel_axis(image), -1)
        return inputs | {_IMAGE: moved}

    def preprocessing(self, described: Scores) -> Scores:
        """Adds the position of an image's channels to a task's description of its inputs."""
        if not self.channels_first:
            return described
        return described | {"channels_first": True}


def _channel_axis(images: Any) -> int:
    """Channels follow the batch axis, and also the axis of a video's views."""
    return 2 if images.ndim > 5 else 1
