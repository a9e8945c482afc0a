"""Compiled kernels for float32 on one x86 CPU, which XLA calls through its FFI.

Each has a reference form in JAX, which runs wherever the kernel does not. `library` compiles the
C++ files beside it, and `calls` puts a kernel into a traced function.
"""

from seedbed.kernels.calls import call, flops_of, take, using
from seedbed.kernels.library import description

__all__ = ["call", "description", "flops_of", "take", "using"]
