"""The optional protocol of a task whose model can generate new examples."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jax import Array

from seedbed.nn import Arrays


@dataclasses.dataclass(frozen=True)
class SampleRequest:
    """The options of `seedbed sample`."""

    prompt: str | None = None
    count: int = 1
    length: int | None = None
    temperature: float = 1.0
    top_k: int | None = None
    seed: int = 0
    top_p: float | None = None
    stop: str | None = None
    ignore_end: bool = False
    on_text: Callable[[str], None] | None = None
    """Receives the first sample's text piece by piece, while it is drawn."""


class Sample(NamedTuple):
    """One generated example."""

    tokens: np.ndarray
    """All its tokens, including the prompt and any end token."""

    content: str | np.ndarray
    """The text, or the uint8 pixels of a picture."""


class BoundModel(NamedTuple):
    """A trained model in a form that compiled code can take."""

    params: Arrays
    """The parameters, cast to `dtype`. Pass them to `jax.jit` so that they are not constants."""

    assemble: Callable[[Arrays], Any]
    """Builds the Flax module from the parameters."""

    dtype: Any

    key: Array
    """The random key that evaluation uses, so that the model drawn from is the one scored."""

    jit: Callable[..., Any] = jax.jit
    """A `jax.jit` that follows the run's numerical settings, and uses the CPU kernels."""

    compiled: dict[Any, Any] | None = None
    """If given, a task may keep compiled functions here for the next samples of this model."""


@runtime_checkable
class DrawsSamples(Protocol):
    """A `Task` that `seedbed sample` can draw from."""

    @property
    def samples_are_pictures(self) -> bool:
        """Pictures are always written to files, whereas text is printed."""

    def sample(self, model: BoundModel, request: SampleRequest) -> list[Sample]:
        """Draws `request.count` samples, and raises InputError for a request that cannot be met."""
