"""The platform that code is being compiled for."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax

_is_portable = contextvars.ContextVar("is_portable", default=False)


def target_platform() -> str:
    """Returns "cpu", "gpu" or "tpu" for the code being traced, or "any" inside `portable`."""
    return "any" if _is_portable.get() else jax.default_backend()


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """Makes operations traced in this block use their reference forms, which run anywhere."""
    token = _is_portable.set(True)
    try:
        yield
    finally:
        _is_portable.reset(token)
