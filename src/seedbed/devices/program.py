"""Reads the collectives and the loops of a compiled program from the compiler's text (HLO)."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_KINDS = (
    *("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "ragged-all-to-all"),
    *("collective-permute", "collective-broadcast"),
)
_FEW_PER_EXAMPLE = 4
_HEADER = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
# No shape has a space before a name and a bracket, so the first such name is the operation.
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = (.*?) ([a-z][a-z0-9-]*)\((.*)")
_ARRAY = re.compile(r"\b(pred|[a-z]+[0-9]\w*)\[([0-9,<=]*)\]")


class Shape(NamedTuple):
    """An array's element type, such as `f32`, and its dimensions on one device."""

    dtype: str
    dimensions: tuple[int, ...]

    @property
    def is_float(self) -> bool:
        """Whether the elements are floating-point numbers."""
        return self.dtype.startswith(("f", "bf"))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.dimensions)

    @property
    def bytes(self) -> int:
        """The array's size in bytes."""
        bits = re.search("[0-9]+", self.dtype)
        return self.size * (int(bits[0]) if bits else 8) // 8


class Collective(NamedTuple):
    """One exchange between devices. The compiler may have combined several arrays into it."""

    kind: str
    results: tuple[Shape, ...]
    repeats: int
    """How often it runs, which is the product of the trip counts of the loops around it."""
    source: str
    """The name of the JAX operation that it comes from."""

    @property
    def bytes(self) -> int:
        """The bytes of its results on one device, over all its repeats."""
        return self.repeats * sum(shape.bytes for shape in self.results)


class Loop(NamedTuple):
    """A sequential loop."""

    trips: int | None
    """The trip count, or None if it depends on the data."""
    source: str


class _Instruction(NamedTuple):
    result: str
    operation: str
    rest: str

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.rest)
        return found[1] if found else ""

    @property
    def source(self) -> str:
        return self.attribute(r'op_name="([^"]*)"')

    @property
    def trips(self) -> int | None:
        count = self.attribute(r'"known_trip_count":\{"n":"([0-9]+)"')
        return int(count) if count else None


class Program:
    """What one run of a compiled program exchanges, and the loops that it has.

    A loop whose trip count depends on the data counts as one trip. Of a conditional's branches,
    the one that exchanges the most bytes counts.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self._computations: dict[str, list[_Instruction]] = {}
        entry, body = "", []
        for line in text.splitlines():
            if header := _HEADER.match(line):
                body = self._computations[header[2]] = []
                entry = header[2] if header[1] else entry
            elif instruction := _INSTRUCTION.match(line):
                body.append(_Instruction(*instruction.groups()))
        self.collectives = list(self._collectives_in(entry, 1))
        self.loops = [
            Loop(each.trips, each.source)
            for instructions in self._computations.values()
            for each in instructions
            if each.operation == "while"
        ]

    @property
    def longest_loop(self) -> int:
        """The largest trip count that the compiler knows, or 0."""
        return max((loop.trips or 0 for loop in self.loops), default=0)

    @property
    def scatter_loops(self) -> list[Loop]:
        """The scatters that the compiler has turned into a loop over their indices."""
        return [loop for loop in self.loops if "scatter" in loop.source.rpartition("/")[2]]

    def gathered_activations(self, batch_size: int) -> list[Collective]:
        """Returns the all-gathers of more than a few floats for each example of a batch.

        Those of weights count too, so this is for a mesh that replicates them.
        """
        return [
            each
            for each in self.collectives
            if each.kind == "all-gather"
            and any(x.is_float and x.size > _FEW_PER_EXAMPLE * batch_size for x in each.results)
        ]

    def totals(self) -> dict[str, dict[str, int]]:
        """Returns the `count` and the result `bytes` on one device, for each kind that occurs."""
        totals: dict[str, dict[str, int]] = {}
        for each in sorted(self.collectives):
            total = totals.setdefault(each.kind, {"count": 0, "bytes": 0})
            total["count"] += each.repeats
            total["bytes"] += each.bytes
        return totals

    def _collectives_in(self, computation: str, repeats: int) -> Iterator[Collective]:
        for each in self._computations[computation]:
            # The start of an asynchronous exchange also returns its operands, so the end counts.
            kind = each.operation.removesuffix("-done")
            if kind in _KINDS:
                yield Collective(kind, _shapes(each.result), repeats, each.source)
            elif each.operation == "while":
                trips = 1 if each.trips is None else each.trips
                yield from self._collectives_in(each.attribute(r"body=%([^\s,]+)"), repeats * trips)
                test = each.attribute(r"condition=%([^\s,]+)")
                yield from self._collectives_in(test, repeats * (trips + 1))
            elif each.operation == "conditional":
                names = re.findall(r"(?:true|false)_computation=%([^\s,]+)", each.rest)
                names += re.findall(r"%([^\s,]+)", each.attribute(r"branch_computations=\{(.*?)\}"))
                branches = [list(self._collectives_in(name, repeats)) for name in names]
                yield from max(branches, key=lambda branch: sum(x.bytes for x in branch))
            elif each.operation in ("call", "call-start", "fusion", "fusion-start", "async-start"):
                called = each.attribute(r"(?:calls|to_apply)=%([^\s,]+)")
                yield from self._collectives_in(called, repeats)


def _shapes(text: str) -> tuple[Shape, ...]:
    return tuple(
        Shape(dtype, tuple(map(int, re.findall("[0-9]+", dimensions))))
        for dtype, dimensions in _ARRAY.findall(text)
    )
