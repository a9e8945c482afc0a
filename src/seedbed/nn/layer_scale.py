"""The learned scale of a residual branch (Touvron et al., 2021)."""

from flax import nnx
from jax import Array
from jaxtyping import Float

from seedbed.nn.initializers import Constant, parameter


class LayerScale(nnx.Module):
    """Multiplies each channel by its own factor, which may be too small for half precision."""

    def __init__(self, channels: int, initial_scale: float) -> None:
        self.scale = parameter((channels,), Constant(initial_scale), full_precision=True)

    def __call__(self, x: Float[Array, "... channels"]) -> Float[Array, "... channels"]:
        return (x * self.scale[...]).astype(x.dtype)
