"""Embeddings and a bottom MLP, their interaction, and a top MLP."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn import Dense, Mode, dropout, table
from seedbed.nn.initializers import GLOROT, truncated
from seedbed.tasks.ranking.interactions import Interaction


class Ranker(nnx.Module):
    """It is called holding the looked-up rows as `embeddings`: (batch, vectors, width)."""

    def __init__(
        self,
        *,
        numeric: int,
        vectors: int,
        rows: int,
        width: int,
        deviation: float | None,
        bottom_mlp: Sequence[int],
        interaction: Interaction,
        bottom_to_top: bool,
        top_mlp: Sequence[int],
        dropout_rate: float,
    ) -> None:
        """Each example has `numeric` numbers, and looks up `vectors` of the `rows` embeddings."""
        self._width = width
        self._dropout = dropout_rate
        self._has_shortcut = bottom_to_top
        init = truncated(deviation or width**-0.5)
        self.embeddings = table(rows, width, init) if rows else None
        self.bottom = _layers(numeric, bottom_mlp if numeric else ())
        bottom_width = bottom_mlp[-1] if numeric else 0
        self.interaction = interaction.build(vectors, width, bottom_width)
        shortcut_width = bottom_width if bottom_to_top else 0
        self.top = _layers(self.interaction.outputs + shortcut_width, top_mlp)

    def __call__(
        self, numbers: Float[Array, "batch numeric"], mode: Mode
    ) -> Float[Array, " batch"]:
        """Logits."""
        bottom = numbers
        for layer in self.bottom:
            bottom = nnx.relu(layer(bottom))
        none = jnp.zeros((len(numbers), 0, self._width), numbers.dtype)
        x = self.interaction(none if self.embeddings is None else self.embeddings[...], bottom)
        x = jnp.concatenate([bottom, x], axis=1) if self._has_shortcut else x
        for number, layer in enumerate(self.top):
            x = dropout(nnx.relu(x) if number else x, self._dropout, mode.fork(f"top{number}"))
            x = layer(x)
        return x[:, 0]


def _layers(inputs: int, widths: Sequence[int]) -> nnx.List[Dense]:
    return nnx.List([Dense(a, b, GLOROT) for a, b in zip((inputs, *widths), widths, strict=False)])
