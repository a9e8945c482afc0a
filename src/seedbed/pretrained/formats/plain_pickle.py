"""Reads a pickle of numbers, text, containers and NumPy arrays, and runs nothing that it names.

Python's unpickler is not used, even with `find_class`: it would still let a file call NumPy's
`__setstate__` with an object dtype, or set attributes of whatever is allowed. Here a name is only
compared with the lists below, and an array is a view of the file's bytes.
"""

import dataclasses
import pickletools
import re
import reprlib
from collections.abc import Collection
from typing import Any, BinaryIO, cast

import numpy as np

from seedbed.errors import InputError, LimitError
from seedbed.pretrained.formats.array_streams import BoundedStream, array_of

MAX_INSTRUCTIONS = 10_000_000

_MAX_KEY = 1024
_NUMPY_CORE = ("numpy.core", "numpy._core")
_ROLES = {
    "numpy.dtype": "dtype",
    "numpy.ndarray": "type",
    **{f"numpy.{kind}{bits}": "type" for kind in ("int", "float") for bits in (16, 32, 64)},
    **{f"{core}.multiarray._reconstruct": "array" for core in _NUMPY_CORE},
    **{f"{core}.multiarray.scalar": "scalar" for core in _NUMPY_CORE},
    **{f"{core}.numeric._frombuffer": "buffer" for core in _NUMPY_CORE},
    # JAX pickles an array as NumPy does, inside a call that would put it on a device.
    "jax._src.array._reconstruct_array": "device array",
    "jax._src.device_array.reconstruct_device_array": "device array",
    "jax.experimental.array._reconstruct_array": "device array",
}

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_SIZES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE"),
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}


@dataclasses.dataclass(frozen=True)
class _Name:
    """A class or function that the file names, by what it would make."""

    role: str


@dataclasses.dataclass
class _Unfinished:
    """An array or a dtype whose content follows in a later instruction."""

    dtype_code: str | None = None
    memo_keys: list[int] = dataclasses.field(default_factory=list)


def read_pickle(stream: BoundedStream, skipped: Collection[str]) -> Any:
    """Returns a pickle's content, in which containers may be shared or may hold themselves.

    An instance of one of the `skipped` classes is read as an empty or a plain dict. Any other class
    raises an `InputError`, and a malformed file raises ValueError.
    """
    reader = _Reader(stream, _ROLES | dict.fromkeys(skipped, "skipped"))
    instructions = pickletools.genops(cast(BinaryIO, stream))
    for number, (opcode, argument, _) in enumerate(instructions):
        if number == MAX_INSTRUCTIONS:
            raise LimitError(f"{stream.path}: exceeds the limit of {number:,} pickle instructions.")
        try:
            reader.follow(opcode.name, argument)
        except (LookupError, TypeError, AttributeError):
            raise ValueError(f"instruction {number:,} of its pickle is out of place") from None
    if not stream.is_at_end():
        raise ValueError("it goes on after the end of its pickle")
    return reader.result


class _Reader:
    """The part of pickle's stack machine that protocols 3 to 5 use for plain data."""

    def __init__(self, stream: BoundedStream, roles: dict[str, str]) -> None:
        self.result: Any = None
        self._path = stream.path
        self._roles = roles
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def follow(self, opcode: str, argument: Any) -> None:
        """Carries out one instruction."""
        match opcode:
            case "PROTO" | "FRAME":
                pass
            case "STOP":
                self.result = self._stack.pop()
            case "MARK":
                self._below_marks.append(self._stack)
                self._stack = []
            case "MEMOIZE":
                self._remember(len(self._memo))
            case "BINPUT" | "LONG_BINPUT":
                self._remember(argument)
            case "APPEND" | "APPENDS":
                items = self._since_mark() if opcode == "APPENDS" else self._last(1)
                list.extend(self._stack[-1], items)
            case "SETITEM" | "SETITEMS":
                self._set_items(self._since_mark() if opcode == "SETITEMS" else self._last(2))
            case "BUILD":
                self._finish(self._stack.pop())
            case _:
                value = self._value(opcode, argument)
                self._stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        """Returns what an instruction puts on the stack."""
        if opcode in _LITERALS:
            return argument
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _TUPLE_SIZES:
            return tuple(self._last(_TUPLE_SIZES[opcode]))
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE":
                return tuple(self._since_mark())
            case "GLOBAL" | "INST":
                return self._named(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return self._named(".".join(self._last(2)))
            case "REDUCE" | "NEWOBJ":
                return self._made(*self._last(2))
        raise self._refusal(f"uses pickle's {opcode} instruction")

    def _named(self, name: str) -> _Name:
        if name not in self._roles:
            raise self._refusal(f"names {name[:200]!r}")
        return _Name(self._roles[name])

    def _made(self, name: _Name, arguments: Any) -> Any:
        """Returns what calling the named function would have returned."""
        match name.role, arguments:
            case "skipped", _:
                return {}
            case "array", _:
                return _Unfinished()
            case "dtype", (str(code), *_):
                if not re.fullmatch("b1|[iu][1248]|f[248]", code):
                    raise self._refusal(f"holds an array of type {reprlib.repr(code)}")
                return _Unfinished(code)
            case "scalar", (dtype, content):
                return _array(content, dtype, (), False)
            case "buffer", (content, dtype, shape, "C" | "F" as order):
                return _array(content, dtype, shape, order == "F")
            case "device array", (_, _, (_, shape, dtype, fortran, content), _):
                return _array(content, dtype, shape, fortran)
        raise TypeError

    def _finish(self, state: Any) -> None:
        """Replaces an unfinished array or dtype by the real one, also where it is remembered."""
        unfinished = self._stack[-1]
        value: Any
        match unfinished, state:
            case dict(), _:
                return
            case _Unfinished(None), (_, shape, dtype, fortran, content):
                value = _array(content, dtype, shape, fortran)
            case _Unfinished(str(code)), (_, "<" | ">" | "|" as byte_order, *_):
                value = np.dtype(byte_order + code)
            case _:
                raise TypeError
        self._stack[-1] = value
        self._memo.update(dict.fromkeys(unfinished.memo_keys, value))
        unfinished.memo_keys.clear()

    def _remember(self, key: int) -> None:
        self._memo[key] = self._stack[-1]
        if isinstance(self._stack[-1], _Unfinished):
            self._stack[-1].memo_keys.append(key)

    def _set_items(self, items: list[Any]) -> None:
        keys, values = items[::2], items[1::2]
        # Hashing a tuple that is nested or shared deeply enough would crash or never end.
        if not all(isinstance(key, str) and len(key) <= _MAX_KEY for key in keys):
            raise self._refusal("has a dictionary whose keys are not names")
        dict.update(self._stack[-1], zip(keys, values, strict=True))

    def _last(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._below_marks.pop()
        return items

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"{self._path}: {what}. Seedbed reads only numbers, text and NumPy's arrays of numbers "
            "from a pickle, and has run nothing in it. Give a checkpoint as its trainer wrote it."
        )


def _array(content: Any, dtype: Any, shape: Any, fortran: Any) -> np.ndarray:
    is_shape = isinstance(shape, tuple) and len(shape) <= 32 and all(type(n) is int for n in shape)
    if not (is_shape and isinstance(dtype, np.dtype) and isinstance(content, bytes | bytearray)):
        raise TypeError
    return array_of(cast(bytes, content), dtype, shape, fortran is True)
