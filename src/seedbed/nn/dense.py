"""The fully connected layer."""

from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn.adapters import Adapter
from seedbed.nn.initializers import Constant, Initializer, parameter
from seedbed.nn.ops.matmul import matmul


class Dense(nnx.Module):
    """A linear layer, by default with a bias. Its weights are cast to the input's dtype."""

    adapter: Adapter | None = None

    def __init__(
        self,
        inputs: int,
        outputs: int,
        init: Initializer,
        initial_bias: float = 0,
        *,
        has_bias: bool = True,
    ) -> None:
        self.kernel = parameter((inputs, outputs), init)
        self.bias = parameter((outputs,), Constant(initial_bias)) if has_bias else None

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        # With more than two axes, the gradient would need a transpose on a CPU.
        rows = x.reshape(-1, x.shape[-1])
        bias = None if self.bias is None else self.bias[...].astype(x.dtype)
        y = matmul(rows, self.kernel[...].astype(x.dtype), bias)
        if self.adapter is not None:
            y += self.adapter(rows)
        return y.reshape(*x.shape[:-1], y.shape[-1])
