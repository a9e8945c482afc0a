"""Copies the source and the task to the workers, which share one copy of their large arrays."""

import functools
import io
import mmap
import pickle
import threading
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from seedbed.data.workers.memory import write_at

_ALIGNMENT = 64
_LENGTH_BYTES = 8
_LOCK_MAKERS: dict[type, Any] = {
    type(threading.Lock()): "Lock",
    type(threading.RLock()): "RLock",
}
_CACHED_FUNCTION = type(functools.cache(len))


class _Contents(NamedTuple):
    modules: list[str]
    """Seedbed's modules that the value needs."""
    spans: list[tuple[int, int]]
    """Where the pickle is in the file, followed by where each of its arrays is."""


def write_payload(descriptor: int, value: object) -> None:
    """Pickles a value into a file. Classes from a notebook or a script are stored by value."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(stream, protocol=5, buffer_callback=buffers.append)
    pickler.modules = set()
    pickler.dump(value)
    spans, end = [], 0
    for part in (stream.getbuffer(), *(buffer.raw() for buffer in buffers)):
        start = -(-end // _ALIGNMENT) * _ALIGNMENT
        end = start + len(part)
        write_at(descriptor, part, start)
        spans.append((start, end))
    contents = pickle.dumps(_Contents(sorted(pickler.modules), spans))
    write_at(descriptor, contents + len(contents).to_bytes(_LENGTH_BYTES, "little"), end)


class Payload:
    """A file that `write_payload` wrote, mapped so that only pages that change are copied."""

    def __init__(self, descriptor: int) -> None:
        self._view = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY))
        length = int.from_bytes(self._view[-_LENGTH_BYTES:], "little")
        self.modules, self._spans = pickle.loads(self._view[-_LENGTH_BYTES - length :])

    def load(self) -> Any:
        """Returns the value."""
        pickled, *buffers = (self._view[start:end] for start, end in self._spans)
        return pickle.loads(pickled, buffers=buffers)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also copies what a source that serves several threads tends to hold."""

    modules: set[str]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            for base in value.__mro__:
                if base.__module__.startswith("seedbed."):
                    self.modules.add(base.__module__)
        elif type(value) in _LOCK_MAKERS:
            return _new_lock, (_LOCK_MAKERS[type(value)],)
        elif isinstance(value, _CACHED_FUNCTION) and _is_unnamed(value):
            cache = functools.partial(_cached, **value.cache_parameters())
            return cache, (value.__wrapped__,)
        elif isinstance(value, np.ndarray) and (place := _place_in_file(value)):
            return _mapped, (*place, value.shape, value.dtype, value.strides)
        return super().reducer_override(value)


def _is_unnamed(cached: Any) -> bool:
    """Returns whether a cached function was made at run time, so that no import finds it."""
    name = getattr(cached, "__qualname__", "<locals>")
    is_bound = hasattr(cached.__wrapped__, "__self__")
    return is_bound or "<" in name or cached.__module__ == "__main__"


def _place_in_file(array: np.ndarray) -> tuple[str, int] | None:
    """Returns the file and offset of an array that is mapped for reading, which may be huge."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and root.mode == "r" and root.filename):
        return None
    return str(root.filename), root.offset + array.ctypes.data - root.ctypes.data


def _mapped(
    file: str, offset: int, shape: tuple[int, ...], dtype: np.dtype, strides: tuple[int, ...]
) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(file, np.uint8, "r"), offset, strides)


def _new_lock(kind: str) -> Any:
    return getattr(threading, kind)()


def _cached(function: Any, **parameters: Any) -> Any:
    return functools.lru_cache(**parameters)(function)
