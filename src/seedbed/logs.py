"""Keeps the routine messages of the libraries beneath Seedbed out of a program's log."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

_LIBRARIES = (
    *("orbax", "jax", "flax", "etils", "matplotlib", "alembic"),
    *("huggingface_hub", "httpx", "httpx2", "aiobotocore", "botocore"),
)


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Drops those libraries' INFO lines within the block, unless Seedbed's level is DEBUG.

    Lines are told apart by their source file. Orbax has no logger of its own, and raising the level
    of absl's would silence the user's code too.
    """

    def is_wanted(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            return True
        folders = (x for name in _LIBRARIES for x in getattr(sys.modules.get(name), "__path__", ()))
        return not any(record.pathname.startswith(folder + os.sep) for folder in folders)

    is_debugging = logging.getLogger("seedbed").isEnabledFor(logging.DEBUG)
    with contextlib.ExitStack() as stack:
        for handler in () if is_debugging else logging.root.handlers:
            handler.addFilter(is_wanted)
            stack.callback(handler.removeFilter, is_wanted)
        yield


@contextlib.contextmanager
def leaving_logging_unconfigured() -> Iterator[None]:
    """Stops absl from calling `basicConfig`, after which the program's own call would do nothing.

    absl does that at its first message, if the root logger has no handler.
    """
    with contextlib.ExitStack() as stack:
        if not logging.root.handlers and logging.lastResort:
            logging.root.addHandler(logging.lastResort)
            stack.callback(logging.root.removeHandler, logging.lastResort)
        yield
