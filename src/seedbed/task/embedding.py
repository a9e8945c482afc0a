"""The optional protocols of a task whose model sums each example up in one vector."""

from typing import Any, Protocol, runtime_checkable

from jax import Array

from seedbed.data import Batch
from seedbed.nn import Mode
from seedbed.task.base import Task

EMBEDDING = "embedding"
"""The vector's name in batches, predictions and exports."""


@runtime_checkable
class Embeds(Protocol):
    """A `Task` that gives `Run.embed`, `predict --embeddings` and exports its pooled features."""

    @property
    def has_embedding(self) -> bool:
        """Whether `forward_with_embedding` may be called."""

    def forward_with_embedding(self, model: Any, batch: Batch, mode: Mode) -> tuple[Any, Array]:
        """Returns what `forward` does, and one vector for each example from the same pass."""


@runtime_checkable
class TrainsOnEmbeddings(Embeds, Protocol):
    """A `Task` whose head can train on embeddings that were computed once."""

    def on_embeddings(self, size: int) -> Task | None:
        """Returns the task whose examples hold an `embedding` of this size in place of the input.

        It returns None if an example's input differs from one epoch to the next.
        """
