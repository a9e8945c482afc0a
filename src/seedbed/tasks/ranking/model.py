"""The ranking model: embeddings and a bottom MLP, their interaction, and a top MLP."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn import Dense, Mode, dropout, table
from seedbed.nn.initializers import GLOROT, truncated
from seedbed.tasks.ranking.interactions import Interaction


class Ranker(nnx.Module):
    """DLRM or DCN, depending on the interaction."""

    def __init__(
        self,
        *,
        numeric: int,
        widths: Sequence[int],
        tables: Mapping[int, int],
        deviation: float | None,
        bottom_mlp: Sequence[int],
        interaction: Interaction,
        bottom_to_top: bool,
        top_mlp: Sequence[int],
        dropout_rate: float,
    ) -> None:
        """Each example has `numeric` numbers, and embeddings of these `widths`.

        `tables` has the number of embedding rows of each width.
        """

        def table_of(width: int) -> Any:
            return table(tables[width], width, truncated(deviation or width**-0.5))

        self._table_widths = tuple(tables)
        self._dropout = dropout_rate
        self._has_shortcut = bottom_to_top
        if len(tables) > 1:
            self.embeddings_by_width = nnx.Dict({str(width): table_of(width) for width in tables})
            self._width = 1  # The interaction gets every value as a vector of its own.
        elif tables:
            self.embeddings = table_of(widths[0])
            self._width = widths[0]
        else:
            self._width = bottom_mlp[-1]
        self.bottom = _layers(numeric, bottom_mlp if numeric else ())
        bottom_width = bottom_mlp[-1] if numeric else 0
        self.interaction = interaction.build(sum(widths) // self._width, self._width, bottom_width)
        shortcut_width = bottom_width if bottom_to_top else 0
        self.top = _layers(self.interaction.outputs + shortcut_width, top_mlp)

    def looked_up(self) -> dict[int, Float[Array, "batch _ids _width"]]:
        """Returns each table by its width. In a pass, it holds only the batch's rows."""
        if len(self._table_widths) > 1:
            return {x: self.embeddings_by_width[str(x)][...] for x in self._table_widths}
        return {self._width: self.embeddings[...]} if self._table_widths else {}

    def __call__(
        self, numbers: Float[Array, "batch numeric"], embeddings: Sequence[Array], mode: Mode
    ) -> Float[Array, "batch outputs"]:
        """`embeddings` are arrays of the shape (batch, vectors, width), in the columns' order."""
        bottom = numbers
        for layer in self.bottom:
            bottom = nnx.relu(layer(bottom))
        parts = [x.reshape(len(x), -1, self._width) for x in embeddings]
        nothing = jnp.zeros((len(numbers), 0, self._width), numbers.dtype)
        x = self.interaction(jnp.concatenate(parts or [nothing], axis=1), bottom)
        if self._has_shortcut:
            x = jnp.concatenate([bottom, x], axis=1)
        for number, layer in enumerate(self.top):
            if number > 0:
                x = nnx.relu(x)
            x = layer(dropout(x, self._dropout, mode.fork(f"top{number}")))
        return x


def table_path(width: int, widths: Collection[int]) -> str:
    """Returns the path of the table of one width, in a model whose tables have these `widths`."""
    return f"embeddings_by_width/{width}" if len(widths) > 1 else "embeddings"


def _layers(inputs: int, widths: Sequence[int]) -> nnx.List[Dense]:
    sizes = itertools.pairwise((inputs, *widths))
    return nnx.List([Dense(fan_in, fan_out, GLOROT) for fan_in, fan_out in sizes])
