"""The context of a forward pass, and the dropout functions, which need nothing else."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Integer, Key

from seedbed.seeding import stable_hash


@dataclasses.dataclass(frozen=True)
class Mode:
    """Tells a forward pass whether it is training, its precision and its source of randomness.

    Each example has its own key, so its random draws do not depend on the rest of the batch.
    Modules store no keys: calling one again with the same mode replays the same draws.
    """

    training: bool
    key: Key[Array, ""]
    example_ids: Integer[Array, " batch"]
    stream: str = ""
    dtype: DTypeLike = jnp.float32
    """The precision of the pass. The task casts its inputs to it."""
    remat: bool = False
    microbatches: int = 1
    """The number of passes that make up a training step, which averages their buffers."""
    samples_dropout: bool = False
    """Whether dropout acts outside training too, as Monte Carlo dropout needs."""

    @property
    def drops(self) -> bool:
        """Whether dropout and stochastic depth act."""
        return self.training or self.samples_dropout

    def fork(self, name: str) -> Self:
        """Returns a mode with an independent random stream, for one layer or kind of noise."""
        return dataclasses.replace(self, stream=f"{self.stream}/{name}")

    def at(self, number: int | Array) -> Self:
        """Forks by a number that may be traced, such as a layer's index in a loop."""
        return dataclasses.replace(self, key=jax.random.fold_in(self.key, number))

    def shared(self) -> Self:
        """Returns a mode in which all examples get the same key."""
        return dataclasses.replace(self, example_ids=jnp.zeros_like(self.example_ids))

    def repeated(self, times: int) -> Self:
        """Returns the mode of a batch that has `times` adjacent rows for each example."""
        ids = self.example_ids[:, None] * times + jnp.arange(times, dtype=self.example_ids.dtype)
        return dataclasses.replace(self, example_ids=ids.ravel())

    def keys(self) -> Key[Array, " batch"]:
        """Returns one random key per example, for this stream."""
        stream_key = jax.random.fold_in(self.key, stable_hash(self.stream) % 2**31)
        return jax.vmap(jax.random.fold_in, (None, 0))(stream_key, self.example_ids)


STATIC_FIELDS = ("training", "stream", "dtype", "remat", "microbatches", "samples_dropout")
jax.tree_util.register_dataclass(Mode, ("key", "example_ids"), STATIC_FIELDS)


def dropout(x: Float[Array, "batch ..."], rate: float, mode: Mode) -> Float[Array, "batch ..."]:
    """Zeroes each value with probability `rate` in training, and rescales to keep the mean."""
    return _drop(x, rate, mode, x.shape[1:])


def drop_path(x: Float[Array, "batch ..."], rate: float, mode: Mode) -> Float[Array, "batch ..."]:
    """Applies stochastic depth: dropout of whole examples, for a residual branch."""
    return _drop(x, rate, mode, (1,) * (x.ndim - 1))


def _drop(x: Array, rate: float, mode: Mode, mask_shape: tuple[int, ...]) -> Array:
    if not mode.drops or rate == 0:
        return x
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, mask_shape))(mode.keys())
    return jnp.where(kept, x / (1 - rate), 0)
