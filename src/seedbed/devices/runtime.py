"""Process-wide settings: how JAX takes memory, and where it keeps compiled code."""

import contextlib
import ctypes
import logging
import math
import os
import platform
import sys
from collections.abc import Iterator, Mapping

import jax

from seedbed.cache import compiled_code_folder
from seedbed.devices.cluster import membership

logger = logging.getLogger(__name__)

STANDARD_OUTPUT, STANDARD_ERROR = 1, 2
GPU_MEMORY_SHARE = 0.9
"""The share of a GPU that JAX may take, in place of its 75%. CUDA and NCCL need the rest."""
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_SHARE_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_DEFAULT_MMAP_MAX = 65536
_mmap_max = _DEFAULT_MMAP_MAX
_is_configured = False
_will_train = False
_reserves_gpu_memory = False


def expect_training() -> None:
    """Makes `configure` reserve the GPUs' memory in one piece, which a large step needs.

    Any other process takes memory as it needs it, so that it can run beside a trainer.
    """
    global _will_train
    _will_train = True


def configure() -> None:
    """Starts JAX with Seedbed's settings. Only the first call acts, and it must precede any use."""
    global _is_configured
    if _is_configured:
        return
    _is_configured = True
    tunes_malloc = platform.libc_ver()[0] == "glibc" and os.getenv("SEEDBED_TUNE_MALLOC") != "0"
    if tunes_malloc:
        # Only the main thread's heap can keep large blocks, so steps must start there.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    backend = _start_backend()
    if backend == "gpu":
        # NVLink's switches may add in another order each time, and NCCL reads this only once.
        os.environ.setdefault("NCCL_NVLS_ENABLE", "0")
    if backend != "gpu" or _on_one_machine():
        # Only process 0 writes the cache. If it alone found a step there, the others would wait
        # for its share of the autotuning, so a GPU cluster must name a folder that all can read.
        _enable_compilation_cache()
    if tunes_malloc and backend == "cpu":
        _keep_scratch_memory()


def reserves_gpu_memory() -> bool:
    """Returns whether this process takes all the GPU memory that it will ever have at once."""
    return _reserves_gpu_memory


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


@contextlib.contextmanager
def without_caching() -> Iterator[None]:
    """Keeps what this block compiles out of the cache. JAX decides only once whether to use one."""
    option = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[option]
    jax.config.update(option, math.inf)
    try:
        yield
    finally:
        jax.config.update(option, before)


@contextlib.contextmanager
def with_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for this block, in which a native library reads them."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def silencing(descriptor: int) -> Iterator[None]:
    """Discards what this block writes to a standard stream, also from a native library."""
    sys.stdout.flush()
    kept = os.dup(descriptor)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        os.dup2(kept, descriptor)
        os.close(kept)


def _set_mmap_max(count: int) -> None:
    global _mmap_max
    if count != _mmap_max:  # This is only ever true with glibc.
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, count)
        _mmap_max = count


def _start_backend() -> str:
    """Starts JAX's backend and returns its platform. The user's own variables take precedence."""
    global _reserves_gpu_memory
    defaults = {}
    if _PREALLOCATE not in os.environ:
        defaults[_PREALLOCATE] = "true" if _will_train else "false"
    if not any(name in os.environ for name in _SHARE_VARIABLES):
        defaults[_SHARE_VARIABLES[0]] = str(GPU_MEMORY_SHARE)
    with with_variables(defaults):  # A process that this one starts makes its own choice.
        _reserves_gpu_memory = os.environ[_PREALLOCATE] not in ("false", "False", "0")
        return jax.default_backend()


def _on_one_machine() -> bool:
    if not jax.distributed.is_initialized():
        return True
    member = membership(os.environ)
    return member is not None and member.is_local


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
    """
    _set_mmap_max(0)
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, -1)
