"""Process-wide settings that make JAX start and run faster. None changes a result."""

import contextlib
import ctypes
import functools
import logging
import os
import platform
from collections.abc import Iterator

import jax

from seedbed.cache import compiled_code_folder

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_DEFAULT_MMAP_MAX = 65536
_mmap_max = _DEFAULT_MMAP_MAX


@functools.cache
def configure() -> None:
    """Turns on the compilation cache and tunes the allocator. Call it before JAX computes."""
    _enable_compilation_cache()
    if platform.libc_ver()[0] == "glibc" and os.environ.get("SEEDBED_TUNE_MALLOC") != "0":
        _keep_scratch_memory()


def give_back_scratch_memory() -> None:
    """Undoes the allocator's tuning, for a step too large for a fragmented heap to hold."""
    _set_mmap_max(_DEFAULT_MMAP_MAX)


def release_freed_memory() -> None:
    """Gives freed memory back to the system, since no step can use the compiler threads' heaps."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def outside_the_heap() -> Iterator[None]:
    """Makes large arrays allocated in this block return their memory to the system when freed."""
    before = _mmap_max
    _set_mmap_max(_DEFAULT_MMAP_MAX)
    try:
        yield
    finally:
        _set_mmap_max(before)


def _set_mmap_max(count: int) -> None:
    global _mmap_max
    if count != _mmap_max:  # This is only ever true with glibc.
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, count)
        _mmap_max = count


def _enable_compilation_cache() -> None:
    options = jax.config.values
    if options["jax_compilation_cache_dir"] or not options["jax_enable_compilation_cache"]:
        return
    try:
        jax.config.update("jax_compilation_cache_dir", str(compiled_code_folder()))
    except OSError as error:
        logger.warning("Compiled code is not cached: %s: %s.", error.filename, error.strerror)
        return
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _keep_scratch_memory() -> None:
    """Makes glibc keep the scratch memory that XLA allocates anew for each step on a CPU.

    glibc would map and unmap it each time, and the page faults cost about a fifth of a ResNet step.
    Only the main thread's heap can keep blocks that large, so steps must start there.
    """
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.default_backend() == "cpu":
        _set_mmap_max(0)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, -1)
