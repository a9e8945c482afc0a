"""The multi-head self-attention layer."""

from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn.dense import Dense
from seedbed.nn.initializers import Initializer
from seedbed.nn.mode import Mode
from seedbed.nn.ops.attention import attend


class SelfAttention(nnx.Module):
    """Multi-head self-attention with no mask.

    `dropout_rate` applies to the attention weights. With `fused`, it uses cuDNN's kernel where that
    is available.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        init: Initializer,
        out_init: Initializer,
        dropout_rate: float = 0,
        fused: bool = True,
    ) -> None:
        self.query, self.key, self.value = (Dense(width, width, init) for _ in range(3))
        self.out = Dense(width, width, out_init)
        self.heads = heads
        self.dropout_rate = dropout_rate
        self.fused = fused

    def __call__(
        self, x: Float[Array, "batch tokens width"], mode: Mode
    ) -> Float[Array, "batch tokens width"]:
        by_head = (*x.shape[:2], self.heads, -1)
        query = self.query(x).reshape(by_head)
        key = self.key(x).reshape(by_head)
        value = self.value(x).reshape(by_head)
        attended = attend(query, key, value, self.dropout_rate, mode, may_fuse=self.fused)
        return self.out(attended.reshape(x.shape))
