"""Tasks whose gradients are known, fed by hand, for tests of the train step."""

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from seedbed import Experiment
from seedbed.metrics import Mean
from seedbed.nn import Constant, parameter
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


class TwoLayers(TaskConfig):
    """The model of Uncertainty Baselines' stored trajectories."""

    softmax: bool

    def build(self):
        def forward(w, x):
            hidden = jnp.tanh(x @ w["body_kernel"] + w["body_bias"]) * w["gain"]
            return hidden @ w["head_kernel"] + w["head_bias"]

        def loss(logits, batch):
            if self.softmax:
                losses = optax.softmax_cross_entropy(logits, batch["y"])
            else:
                losses = optax.sigmoid_binary_cross_entropy(logits, batch["y"]).sum(1)
            return {"loss": Mean.of(losses, batch["valid"])}

        shapes = {"body_kernel": (4, 3), "body_bias": (3,), "gain": (3,)}
        shapes |= {"head_kernel": (3, 4), "head_bias": (4,)}
        return _Toy(shapes, dict.fromkeys("xy", np.zeros(4, np.float32)), forward, loss)
