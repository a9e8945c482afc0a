"""A user's backbone with the mistakes that make a run diverge. Comments mark the guilty lines."""

import inspect
import sys

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from seedbed import Experiment
from seedbed.backbones import BackboneConfig
from seedbed.config import setting
from seedbed.data import Source, SourceConfig
from seedbed.nn import BatchNorm, BatchNormConfig, Conv, VarianceScaling


def line_of(mark):
    lines = inspect.getsource(sys.modules[__name__]).splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))
    return number


class FaultyNet(BackboneConfig):
    fault: str = setting("The mistake to make.", default="none")

    def build(self, input_channels, rngs):
        return _FaultyNet(input_channels, self.fault)


class _FaultyNet(nnx.Module):
    def __init__(self, inputs, fault):
        self.conv = Conv(inputs, 4, (1, 1), init=VarianceScaling())
        self.gates = nnx.List([_Gate("none"), _Gate(fault)])
        self.norm = BatchNorm(4, BatchNormConfig())
        self.channels = {0: 4}
        self.fault = fault

    def __call__(self, images, mode):
        images = images - images.min((1, 2), keepdims=True)
        images = images / images.max((1, 2), keepdims=True)  # blank image
        x = self.conv(images)
        if self.fault == "print":
            print("largest pixel", images.max().item(), "of", len(x))
        for gate in self.gates:
            x = gate(x)
        return {0: self.norm(x, mode)}


class _Gate(nnx.Module):
    def __init__(self, fault):
        self.fault = fault

    def __call__(self, x):
        if self.fault == "forward":
            # These make an infinity and a NaN first, and neither does harm.
            x = x * jax.nn.softmax(jnp.where(jnp.arange(4) < 3, x, -jnp.inf))
            x = x + jnp.nan_to_num(jnp.log(jax.lax.stop_gradient(x) - 100))
            return jnp.log(x - 1)  # forward
        if self.fault == "gradient":
            # JAX traces its norm once, on the first of these lines, for both.
            x = x / jnp.linalg.norm(x + 9, axis=-1, keepdims=True)
            return x + jnp.linalg.norm(x - x, axis=-1, keepdims=True)  # gradient
        return x


class Noise(SourceConfig):
    blank: int | None = setting("The record whose image is all one colour.", default=None)

    def open(self):
        return _Noise(self.blank)


class _Noise(Source):
    labels = ("a", "b") * 32

    def __init__(self, blank):
        self.blank = blank

    def __len__(self):
        return 64

    def read(self, index):
        image = np.random.default_rng(index).integers(0, 256, (4, 4, 3), np.uint8)
        return {"image": image * (index != self.blank), "label": self.labels[index]}


def experiment():
    return Experiment(
        task={"type": "classification", "image": {"size": [4, 4]}, "backbone": FaultyNet()}
        | {"augment": [], "eval_transforms": []},
        data={"train": Noise()},
        train={"steps": 12, "batch_size": 8},
        schedule={"type": "constant", "learning_rate": 0.01},
        log={"every": 1},
        eval={"every": None},
        checkpoint={"every": 2},
    )
