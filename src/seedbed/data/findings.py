"""Lets `seedbed data` hear of every fault in a data set, where training stops at the first.

Inside `collecting`, a reader notes a bad row or file and goes on without it.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeVar

from seedbed.errors import DataError, InputError, some_of

Kind = Literal[
    "refusal", "unreadable", "duplicate", "bad_label", "bad_box", "bad_row", "repeat", "left_out"
]
Item = TypeVar("Item")
Content = TypeVar("Content")

MAX_REFUSALS = 100_000
"""Past this many the data is misread as a whole, and a reader gives up."""


class Finding(NamedTuple):
    kind: Kind
    message: str
    places: Sequence[str]
    examples: int = 1
    """How many records it is about."""
    is_refused: bool = False
    """Training, or the evaluation of its split, stops at it."""


_COLLECTED: ContextVar[dict[str, Finding] | None] = ContextVar("findings", default=None)


@contextlib.contextmanager
def collecting() -> Iterator[dict[str, Finding]]:
    """This thread's findings. They are kept by message, as a file may be read several times."""
    collected: dict[str, Finding] = {}
    token = _COLLECTED.set(collected)
    try:
        yield collected
    finally:
        _COLLECTED.reset(token)


def are_collected() -> bool:
    return _COLLECTED.get() is not None


def add(findings: Iterable[Finding]) -> None:
    if (collected := _COLLECTED.get()) is not None:
        for finding in findings:
            collected.setdefault(finding.message, finding)


def note(kind: Kind, places: Iterable[str], fate: str) -> None:
    """What training only warns of."""
    add(Finding(kind, f"{place}: {fate}.", [place]) for place in places)


def refuse(kind: Kind, messages: Sequence[str], cure: str = "", among: int | None = None) -> None:
    """Each message starts with its place. It always raises if all it is `among` are at fault."""
    collected = _COLLECTED.get()
    if messages and (collected is None or len(messages) == among or len(collected) > MAX_REFUSALS):
        raise DataError(some_of(messages, separator="\n") + f"\n{cure}" * bool(cure))
    add(_refused(kind, message) for message in messages)


@contextlib.contextmanager
def passing(kind: Kind) -> Iterator[None]:
    """While findings are collected, an error ends only this block."""
    try:
        yield
    except InputError as error:
        if not are_collected():
            raise
        add([_refused(kind, str(error))])


def sound(
    kind: Kind, items: Iterable[Item], read: Callable[[Item], Content]
) -> dict[Item, Content]:
    """What `read` makes of each item, `passing` over those that it refuses."""
    contents = {}
    for item in items:
        with passing(kind):
            contents[item] = read(item)
    return contents


def _refused(kind: Kind, message: str) -> Finding:
    places = [] if kind == "refusal" else [message.partition(": ")[0]]
    return Finding(kind, message, places, is_refused=True)
