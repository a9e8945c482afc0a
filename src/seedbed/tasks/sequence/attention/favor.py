"""Causal attention in linear time and memory, using running sums (Choromanski et al., 2021)."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from seedbed.config import setting
from seedbed.tasks.sequence.attention.base import Attention, AttentionConfig, Head, Site
from seedbed.tasks.sequence.positionwise import cut, joined

_CHUNK = 128


class Favor(AttentionConfig):
    """Trax's CausalFavor: weights are products of ReLU features, with no softmax or dropout."""

    projections: Literal["per_head", "dense"] = setting(
        "`per_head` uses a kernel per head without biases, and `dense` uses ordinary dense layers.",
        default="dense",
    )
    stabiliser: float = setting(
        "A small constant that is added to every feature.", default=1e-3, gt=0
    )

    def build(self, site: Site) -> Attention:
        return FavorAttention(self, site)


class FavorAttention(Attention):
    """The layer that `Favor` builds. Its cache is one running sum."""

    def __init__(self, config: Favor, site: Site) -> None:
        super().__init__(config, site)
        self.stabiliser = config.stabiliser

    def mix(self, head: Head, rng: Array | None) -> Array:
        # Positions attend pairwise within a chunk, and to one sum of all earlier chunks, so that
        # no running sum is stored per position.
        length = len(head.query)
        query, key, value = (cut(x, min(_CHUNK, length)) for x in self._features(head))
        sums = jnp.einsum("cnd,cnv->cdv", key, value)
        before = jnp.concatenate([jnp.zeros_like(sums[:1]), sums[:-1].cumsum(0)])
        mixed = joined(query @ before + jnp.tril(query @ key.mT) @ value, length)
        return mixed[:, :-1] / mixed[:, -1:]

    def empty_memory(self, length: int, dtype: Any) -> Array:
        return jnp.zeros((self.key_width, self.value_width + 1))

    def mix_next(self, memory: Array, head: Head, position: Array) -> tuple[Array, Array]:
        query, key, value = self._features(head)
        memory += jnp.outer(key, value)
        mixed = query @ memory
        return mixed[:-1] / mixed[-1], memory

    def _features(self, head: Head) -> tuple[Array, Array, Array]:
        """Returns float32 queries, keys and values. The values gain a column of ones.

        Mixing that column gives the sum of the weights, by which the output is divided.
        """
        query, key, value = (x.astype(jnp.float32) for x in head[:3])
        query, key = (jax.nn.relu(x) + self.stabiliser for x in (query, key))
        return query, key, jnp.concatenate([value, jnp.ones_like(value[..., :1])], -1)
