"""Whether layers take the forms that are fastest on a CPU, or XLA's own."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax

_is_portable = contextvars.ContextVar("is_portable", default=False)


def tuned_for_a_cpu() -> bool:
    return jax.default_backend() == "cpu" and not _is_portable.get()


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What is traced in here may run anywhere, so a convolution stays a convolution."""
    token = _is_portable.set(True)
    try:
        yield
    finally:
        _is_portable.reset(token)
