"""Compiles the kernels for this processor and this JAX, once, and registers them with XLA."""

import contextlib
import ctypes
import functools
import hashlib
import logging
import os
import platform
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import jax
import jaxlib.version

from seedbed.cache import cache_entry

logger = logging.getLogger(__name__)

TARGET = "seedbed_kernel"
SWITCH = "SEEDBED_CPU_KERNELS"
_SOURCES = Path(__file__).parent
_FLAGS = ("-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fPIC")
_WITHOUT_THEM = "The faster CPU kernels are not used, because"


def description() -> str | None:
    """Loads the kernels, and returns what their rounding depends on, or None if there are none."""
    is_wanted = os.environ.get(SWITCH) != "0"
    is_x86_linux = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    return _loaded() if is_wanted and is_x86_linux else None


def build(library: Path, *flags: str) -> None:
    """Compiles and links the sources. Raises CalledProcessError with the compiler's messages."""
    headers = ("-isystem", jax.ffi.include_dir())
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:

        def compiled(source: Path) -> str:
            output = str(Path(folder, f"{source.stem}.o"))
            _run_compiler([*flags, "-fvisibility=hidden", *headers, "-c", "-o", output, source])
            return output

        # XLA's header makes the handler the slowest to compile, so it goes first.
        sources = sorted(_SOURCES.glob("*.cc"), key=lambda x: (x.stem != "dispatch", x))
        _run_compiler(["-shared", "-pthread", "-o", library, *pool.map(compiled, sources)])


def register(library: Path, target: str = TARGET) -> None:
    """Makes XLA's calls to `target` run this library's kernels."""
    handler = jax.ffi.pycapsule(ctypes.CDLL(str(library)).seedbed_kernel)
    jax.ffi.register_ffi_target(target, handler, platform="cpu")


@functools.cache
def _loaded() -> str | None:
    try:
        # The predefined macros name the compiler's version and the processor's instructions.
        macros = _run_compiler(["-dM", "-E", "-x", "c++", os.devnull])
        defined = dict(re.findall(r"#define (\w+) (.*)", macros))
        if not {"__AVX2__", "__FMA__"} <= defined.keys():
            return None
        sources = [x.read_text() for x in sorted([*_SOURCES.glob("*.cc"), *_SOURCES.glob("*.h")])]
        inputs = repr((sorted(defined.items()), _FLAGS, jaxlib.version.__version__, sources))
        digest = hashlib.sha256(inputs.encode()).hexdigest()
        _load_or_build(f"{digest[:32]}.so")
    except FileNotFoundError:
        logger.info("%s there is no C++ compiler. Install g++ to have them.", _WITHOUT_THEM)
        return None
    except (subprocess.CalledProcessError, OSError) as error:
        lines = (getattr(error, "stderr", None) or str(error)).splitlines()
        cause = next((line for line in lines if "error" in line), lines[0])
        logger.warning("%s they could not be built or loaded: %s", _WITHOUT_THEM, cause)
        return None
    instructions = "AVX-512" if "__AVX512F__" in defined else "AVX2"
    compiler = defined.get("__VERSION__", "").strip('"')
    return f"{instructions}, compiler {compiler}"


def _load_or_build(name: str) -> None:
    with contextlib.ExitStack() as stack:
        try:
            library = cache_entry("kernels", name)
            if not library.exists():
                stack.enter_context(filelock.FileLock(library.with_suffix(".lock")))
        except OSError:  # A run's results must not depend on whether it can write to the cache.
            library = Path(stack.enter_context(tempfile.TemporaryDirectory()), name)
        if not library.exists():
            logger.info("Compiling the CPU kernels, once for this machine.")
            partial = library.with_suffix(".partial")
            build(partial)
            with partial.open("rb") as file:
                os.fsync(file.fileno())  # Loading a truncated library would crash every run.
            partial.replace(library)
        register(library)


def _run_compiler(arguments: Sequence[str | Path]) -> str:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, *_FLAGS, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
