"""The ranking model: embeddings and a bottom MLP, their interaction, and a top MLP."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn import Dense, Mode, dropout, table
from seedbed.nn.initializers import GLOROT, truncated
from seedbed.tasks.ranking.interactions import Interaction


class Ranker(nnx.Module):
    """DLRM or DCN, depending on the interaction.

    While it is called, `embeddings` holds only the rows that the batch looked up, with the shape
    (batch, vectors, width).
    """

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
        """Returns one logit per example."""
        bottom = numbers
        for layer in self.bottom:
            bottom = nnx.relu(layer(bottom))
        if self.embeddings is None:
            vectors = jnp.zeros((len(numbers), 0, self._width), numbers.dtype)
        else:
            vectors = self.embeddings[...]
        x = self.interaction(vectors, bottom)
        if self._has_shortcut:
            x = jnp.concatenate([bottom, x], axis=1)
        for number, layer in enumerate(self.top):
            if number > 0:
                x = nnx.relu(x)
            x = layer(dropout(x, self._dropout, mode.fork(f"top{number}")))
        return x[:, 0]


def _layers(inputs: int, widths: Sequence[int]) -> nnx.List[Dense]:
    sizes = itertools.pairwise((inputs, *widths))
    return nnx.List([Dense(fan_in, fan_out, GLOROT) for fan_in, fan_out in sizes])
