"""Types as a user's own package would define them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from seedbed import Experiment
from seedbed.backbones import BackboneConfig
from seedbed.config import setting
from seedbed.data import Source, SourceConfig
from seedbed.metrics import Mean
from seedbed.nn import VarianceScaling, parameter
from seedbed.task import Task, TaskConfig
from seedbed.tasks.classification import ClassificationLoss


class StockNet(BackboneConfig):
    width: int = setting("Channels.", default=6)

    def build(self, input_channels, rngs):
        return _StockNet(input_channels, self.width, rngs)


class _StockNet(nnx.Module):
    def __init__(self, inputs, width, rngs):
        self.layers = nnx.List([nnx.Conv(inputs, width, (3, 3), rngs=rngs)])
        self.norm = nnx.BatchNorm(width, momentum=0.5, rngs=rngs)
        self.channels = {0: width}

    def __call__(self, images, mode):
        x = self.norm(self.layers[0](images), use_running_average=not mode.training)
        return {0: nnx.relu(x).astype(mode.dtype)}


class SquaredError(ClassificationLoss):
    def __call__(self, logits, targets):
        return jnp.square(logits - targets).sum(1)


class Ratings(SourceConfig):
    """A table that hands out whole batches."""

    rows: int = setting("How many.", default=23)
    odd: dict[int, float | str] = setting("Ratings, by row, that replace the usual.", default={})

    def open(self):
        return _Ratings(self.rows, self.odd)


class _Ratings(Source):
    def __init__(self, rows, odd):
        self.items = (np.arange(rows) % 5).astype(np.int32)
        self.ratings = np.array([float(odd.get(row, row % 5)) for row in range(rows)])

    def __len__(self):
        return len(self.items)

    def read(self, index):
        raise AssertionError("a table is read in batches")

    def read_batch(self, indices):
        return {"item": self.items[indices], "rating": self.ratings[indices]}


class RatingConfig(TaskConfig):
    """Learns a number for each item, in a table whose rows it looks up."""

    noise: float = setting("Added to the ratings in training.", default=0.01)

    def build(self):
        return _RatingTask(self.noise)


class _Table(nnx.Module):
    def __init__(self):
        self.table = parameter((7, 1), VarianceScaling())


class _RatingTask(Task):
    def __init__(self, noise):
        self.noise = noise

    def example(self, fetch, index, rng, training):
        return fetch(index)

    def blank_example(self):
        return {"item": np.int32(0), "rating": np.float32(0)}

    def finish_batch(self, batch, training):
        return batch | {"rating": batch["rating"].astype(np.float32)}

    def mix_batch(self, batch, key):
        return batch | {
            "rating": batch["rating"] + self.noise * jax.random.normal(key, batch["id"].shape)
        }

    def build_model(self, rngs):
        return _Table()

    def lookups(self, batch):
        return {"table": batch["item"]}

    def forward(self, model, batch, mode):
        return model.table[:, 0]

    def loss(self, outputs, batch):
        return {"squared": Mean.of(jnp.square(outputs - batch["rating"]), batch["valid"])}

    def metrics(self, outputs, batch):
        return {"mae": Mean.of(jnp.abs(outputs - batch["rating"]), batch["valid"])}

    def predictions(self, outputs, batch):
        return {"rating": outputs}


def ratings():
    return Experiment(
        task=RatingConfig(),
        data={"train": Ratings(), "validation": Ratings(rows=37)},
        train={"steps": 12, "batch_size": 4},
        schedule={"type": "constant", "learning_rate": 0.1},
        log={"every": 1},
        eval={"every": None},
        checkpoint={"every": None},
    )


def not_an_experiment():
    return {}
