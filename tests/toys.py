"""Tasks whose gradients are known, fed by hand, for tests of the train step."""

import jax.numpy as jnp
import numpy as np
from flax import nnx

from seedbed import Experiment
from seedbed.backbones import BackboneConfig
from seedbed.metrics import Mean
from seedbed.nn import Constant, Dense, parameter
from seedbed.task import Task, TaskConfig


def experiment(task, optimizer, **train):
    return Experiment(
        task=task,
        optimizer=optimizer,
        train={"steps": 10, "batch_size": 4} | train,
        schedule={"type": "constant", "learning_rate": 1},
    )


class _Weights(nnx.Module):
    def __init__(self, shapes):
        for name, shape in shapes.items():
            setattr(self, name, parameter(shape, Constant(1)))


class _Toy(Task):
    example = metrics = predictions = None

    def __init__(self, shapes, blank, forward, loss):
        self._shapes, self._blank, self._forward, self._loss = shapes, blank, forward, loss

    def blank_example(self):
        return self._blank

    def build_model(self, rngs):
        return _Weights(self._shapes)

    def forward(self, model, batch, mode):
        weights = {name: getattr(model, name)[...] for name in self._shapes}
        return self._forward(weights, batch["x"].astype(mode.dtype))

    def loss(self, outputs, batch):
        return self._loss(outputs, batch)


class Slope(TaskConfig):
    """The gradient of the one weight is the mean of `x`."""

    def build(self):
        def loss(outputs, batch):
            return {"slope": Mean.of(outputs, batch["valid"])}

        return _Toy({"w": ()}, {"x": np.float32(0)}, lambda weights, x: weights["w"] * x, loss)


class Tokens(TaskConfig):
    counted_by: str

    def build(self):
        def loss(outputs, batch):
            counted = batch["mask"] & (outputs > -0.5 if self.counted_by == "outputs" else True)
            return {"tokens": Mean.of(jnp.square(outputs - batch["y"]), counted)}

        row = np.zeros(30, np.float32)
        blank = {"x": row, "y": row, "mask": row > 0}
        return _Toy({"w": (30,)}, blank, lambda weights, x: weights["w"] * x, loss)


class OneLayer(BackboneConfig):
    """With a head, the model of Uncertainty Baselines' stored trajectories."""

    def build(self, input_channels, rngs):
        return _OneLayer()


class _OneLayer(nnx.Module):
    def __init__(self):
        self.body, self.gain = Dense(4, 3, Constant(0)), parameter((3,), Constant(1))
        self.channels = {0: 3}

    def __call__(self, images, mode):
        return {0: jnp.tanh(self.body(images[..., 0].reshape(-1, 4))) * self.gain[...]}
