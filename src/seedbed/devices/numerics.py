"""How an accelerator rounds: whether its results repeat, and what float32 means for matmuls."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax

MatmulPrecision = Literal["default", "high", "highest"]

_DETERMINISTIC_GPU = {
    # No kernel adds with atomics, and none is chosen by timing, which differs between starts.
    "xla_gpu_deterministic_ops": True,
    # A scatter then sorts and scans. Otherwise it would be a loop over its indices.
    "xla_gpu_enable_scatter_determinism_expander": True,
    # Triton's matmuls need autotuning to find their tiles, and cuBLAS's do not.
    "xla_gpu_enable_triton_gemm": False,
}


class Numerics(NamedTuple):
    """The settings `train.deterministic` and `train.matmul_precision`. A CPU needs neither."""

    deterministic: bool = True
    matmul_precision: MatmulPrecision = "default"

    def compiler_options(self, platform: str) -> dict[str, Any]:
        """Returns the options for XLA on "cpu", "gpu" or "tpu"."""
        return dict(_DETERMINISTIC_GPU) if self.deterministic and platform == "gpu" else {}

    def with_precision(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `function` with this precision for the matmuls that state none."""
        if self.matmul_precision == "default":
            return function

        @functools.wraps(function)
        def precise(*arguments: Any) -> Any:
            with jax.default_matmul_precision(self.matmul_precision):
                return function(*arguments)

        return precise

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """Returns `jax.jit(function, **options)` under these settings, for this run's devices."""
        compiler_options = self.compiler_options(jax.default_backend())
        return jax.jit(self.with_precision(function), compiler_options=compiler_options, **options)


DEFAULT_NUMERICS = Numerics()
