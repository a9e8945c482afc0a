"""Process-wide settings that make JAX start and run faster. None changes a result."""

import ctypes
import functools
import logging
import os
import platform

import jax

from seedbed.cache import cache_folder

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_DEFAULT_MMAP_MAX = 65536


@functools.cache
def configure() -> None:
    """Call before the first JAX computation."""
    _enable_compilation_cache()
    if platform.libc_ver()[0] == "glibc" and os.environ.get("SEEDBED_TUNE_MALLOC") != "0":
        _keep_scratch_memory()


def give_back_scratch_memory() -> None:
    """Undoes the allocator's tuning, for a step too large for a fragmented heap to hold."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)


def _enable_compilation_cache() -> None:
    options = jax.config.values
    if options["jax_compilation_cache_dir"] or not options["jax_enable_compilation_cache"]:
        return
    try:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("jax")))
    except OSError as error:
        logger.warning("Compiled code is not cached: %s: %s.", error.filename, error.strerror)
        return
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _keep_scratch_memory() -> None:
    """On a CPU, XLA allocates its scratch memory anew for each step.

    glibc would map and unmap it each time, and the page faults cost about a fifth of a ResNet
    step. Only the main thread's heap can keep blocks that large, so steps must start there.
    """
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.default_backend() == "cpu":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
