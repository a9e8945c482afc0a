"""Times depthwise convolution with both gradients on a CPU, beside XLA's grouped convolution.

python benchmarks/depthwise.py [--batch 16]
"""

import argparse
import functools
import time
from collections.abc import Callable

import jax
import numpy as np

from seedbed.nn.ops.depthwise import convolve_depthwise, depthwise_reference
from seedbed.nn.ops.windows import pads_for

LAYERS = {
    "ConvNeXt-T at 96 px, first stage": (24, 96, 7, 1),
    "ConvNeXt-T at 96 px, third stage": (6, 384, 7, 1),
    "EfficientNet-B0 at 128 px, first stride": (64, 96, 3, 2),
    "EfficientNet-B0 at 128 px, second stage": (32, 144, 3, 1),
    "EfficientNet-B0 at 128 px, fifth stage": (8, 672, 5, 1),
}
"""Each layer's side, channels, window and stride."""


def cpu_seconds(form: Callable[..., jax.Array], batch: int, layer: tuple[int, ...]) -> float:
    """Returns the least processor time, over all threads, of three forward and backward passes."""
    side, channels, window, stride = layer
    rng = np.random.default_rng(0)
    x = jax.device_put(rng.random((batch, side, side, channels), np.float32))
    kernel = jax.device_put(rng.random((window, window, channels), np.float32))
    pads = pads_for("symmetric", (side, side), (window, window), (stride, stride))

    def both_ways(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, ...]:
        y, backward = jax.vjp(functools.partial(form, stride=stride, pads=pads), x, kernel)
        return y, *backward(y)

    compiled = jax.jit(both_ways).lower(x, kernel).compile()
    times = []
    for _ in range(3):
        start = time.process_time()
        jax.block_until_ready(compiled(x, kernel))
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    """Prints a row of a Markdown table for each layer."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=16)
    batch = parser.parse_args().batch
    print("| Layer | Seedbed, CPU ms | XLA, CPU ms | Ratio |\n|---|---|---|---|")
    for name, layer in LAYERS.items():
        ours, xlas = (
            cpu_seconds(x, batch, layer) for x in (convolve_depthwise, depthwise_reference)
        )
        print(f"| {name} | {1000 * ours:.1f} | {1000 * xlas:.0f} | {xlas / ours:.0f} |")


if __name__ == "__main__":
    main()
