"""Spectral normalisation, which bounds how far each layer can stretch its input."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax

from seedbed.config import Config, setting
from seedbed.nn.conv import Conv, DepthwiseConv
from seedbed.nn.initializers import Shape, parameter
from seedbed.nn.mode import Mode

Module = TypeVar("Module")

_PROBE_SIDE = 8
"""A convolution's norm is measured on an image of this side, as it hardly grows with the size."""


class SpectralNormConfig(Config):
    """Scales down each kernel whose largest singular value is above a bound."""

    bound: float = setting("The largest singular value that a layer may have.", default=6.0, gt=0)
    iterations: int = setting(
        "The number of power iterations in each training step.", default=1, gt=0, le=1000
    )


class SpectralNorm(nnx.Module):
    """Tracks the largest singular value of every kernel in a module, by power iteration."""

    def __init__(self, config: SpectralNormConfig, module: Any) -> None:
        self.config = config
        self.layers = nnx.Dict({path: _Estimate(x) for path, x in _layers_of(module).items()})

    def __call__(self, module: Module, mode: Mode) -> Module:
        """Returns a view of the module with bounded kernels. It shares all other variables."""
        bounded = {}
        for path, layer in _layers_of(module).items():
            kernel, estimate = layer.kernel.get_value(), self.layers[path]
            # As upstream, no gradient flows through the norm.
            constant = lax.stop_gradient(kernel).astype(jnp.float32)
            if mode.training:
                estimate.refine(constant, self.config.iterations)
            excess = jnp.maximum(estimate.norm(constant) / self.config.bound, 1)
            bounded[id(layer.kernel)] = layer.kernel.copy((kernel / excess).astype(kernel.dtype))
        graph, state = nnx.split(module)
        state = jax.tree.map(
            lambda x: bounded.get(id(x), x), state, is_leaf=lambda x: isinstance(x, nnx.Variable)
        )
        return nnx.merge(graph, state)


class _Estimate(nnx.Module):
    """The first pair of singular vectors of one layer: `v` among its inputs, `u` its outputs."""

    def __init__(self, layer: Any) -> None:
        kernel = layer.kernel.get_value()
        *window, inputs, _ = kernel.shape
        self.strides: Shape | None = None
        self.groups = 1
        if isinstance(layer, DepthwiseConv):
            self.strides, self.groups = (layer.stride,) * 2, kernel.shape[-1]
        elif isinstance(layer, Conv) and max(window) > 1:
            self.strides = layer.strides
        if self.strides:
            sides = (max(_PROBE_SIDE, 2 * side) for side in window)
            shape: Shape = (*sides, inputs * self.groups)
        else:
            shape = (int(np.prod(kernel.shape[:-1])),)
        outputs = jax.eval_shape(self._apply, kernel, jax.ShapeDtypeStruct(shape, kernel.dtype))
        self.u = parameter(outputs.shape, _random_direction, nnx.Variable)
        self.v = parameter(shape, _random_direction, nnx.Variable)

    def refine(self, kernel: Array, iterations: int) -> None:
        """Moves both vectors towards those of the largest singular value."""
        apply: Callable[[Array], Array] = functools.partial(self._apply, kernel)
        transpose = jax.linear_transpose(apply, self.v[...])

        def iterate(_: Any, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
            u, v = vectors
            v = _direction(transpose(u)[0], v)
            return _direction(apply(v), u), v

        self.u[...], self.v[...] = lax.fori_loop(0, iterations, iterate, (self.u[...], self.v[...]))

    def norm(self, kernel: Array) -> Array:
        """Returns the estimate. `v` is scaled first, since an average of unit vectors is short."""
        v = self.v[...]
        return _length(self._apply(kernel, _direction(v, v)))

    def _apply(self, kernel: Array, x: Array) -> Array:
        if self.strides is None:
            return x @ kernel.reshape(len(x), -1)
        space = "DHW"[-len(self.strides) :]
        layouts = (f"N{space}C", f"{space}IO", f"N{space}C")
        return lax.conv_general_dilated(
            x[None], kernel, self.strides, "SAME", None, None, layouts, self.groups
        )[0]


def _layers_of(module: Any) -> dict[str, Any]:
    """Returns the parts of a module that have a kernel, by path."""
    return {
        "/".join(map(str, path)): part
        for path, part in nnx.iter_graph(module)
        if isinstance(part, nnx.Module) and isinstance(getattr(part, "kernel", None), nnx.Param)
    }


def _length(x: Array) -> Array:
    return jnp.sqrt(jnp.square(x).sum())


def _direction(x: Array, fallback: Array) -> Array:
    """Scales `x` to length 1. A kernel of zeros gives none, and must not erase the old one."""
    length = _length(x)
    return jnp.where(length > 0, x / jnp.where(length > 0, length, 1), fallback)


def _random_direction(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    values = rng.standard_normal(shape, np.float32)
    return values / np.linalg.norm(values)
