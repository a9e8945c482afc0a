"""Differentiates the CPU kernels of convolutions, each of which has two more for its gradients."""

import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from seedbed import kernels


class Bilinear(NamedTuple):
    """How to call the kernels `name`, `name_input_gradient` and `name_kernel_gradient`."""

    name: str
    output: tuple[int, ...]
    options: tuple[int, ...]
    flops: int
    rooms: tuple[tuple[int, ...], ...] = ()
    """The shapes of its scratch arrays. XLA allocates them, so they count in a step's memory."""

    def run(self, suffix: str, inputs: list[Array], output: Any) -> Array:
        """Runs one of the three kernels."""
        outputs = [output, *self.rooms]
        return kernels.call(self.name + suffix, inputs, outputs, self.options, self.flops)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def apply_bilinear(plan: Bilinear, x: Array, kernel: Array) -> Array:
    """Convolves `x` with `kernel` as the plan says."""
    return _forward(plan, x, kernel)[0]


def _forward(plan: Bilinear, x: Array, kernel: Array) -> Any:
    assert x.shape[-1] == kernel.shape[x.ndim - 2], (x.shape, kernel.shape)
    return plan.run("", [x, kernel], plan.output), (x, kernel)


def _backward(plan: Bilinear, inputs: Any, dy: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    return plan.run("_input_gradient", [kernel, dy], x), plan.run(
        "_kernel_gradient", [x, dy], kernel
    )


apply_bilinear.defvjp(_forward, _backward)
