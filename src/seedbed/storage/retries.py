"""Repeats a request to an object store, whose failures often pass."""

import time
from collections.abc import Callable
from typing import TypeVar

from seedbed.errors import DataError, RunError
from seedbed.storage.location import Location

Result = TypeVar("Result")

PAUSES_SECONDS = (0.2, 0.5, 1, 2, 4, 8, 16, 30)
_MAX_SECONDS = 60


def retried(location: Location, request: Callable[[], Result]) -> Result:
    """Returns what `request` returns, trying for about a minute before it raises RunError.

    A missing object and refused credentials are not tried again.
    """
    pauses, started = iter(PAUSES_SECONDS), time.monotonic()
    while True:
        try:
            return request()
        except FileNotFoundError as error:
            raise DataError(f"{location}: no such file or folder in the object store.") from error
        except Exception as error:  # Each store's client has errors of its own.
            pause = next(pauses, None)
            is_refused = isinstance(error, PermissionError) or "Credential" in type(error).__name__
            # A client may itself try for long before it gives up.
            if pause is None or is_refused or time.monotonic() - started > _MAX_SECONDS:
                raise RunError(
                    f"{location}: the object store failed: {str(error).rstrip('.')}. Check its "
                    "address and credentials."
                ) from error
        time.sleep(pause)
