"""Lets `seedbed data` collect every problem in a data set, whereas training stops at the first.

Inside `collecting`, a reader records a bad row or file, and continues without it.
"""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Literal, NamedTuple, TypeVar

from seedbed.errors import DataError, InputError, some_of

logger = logging.getLogger(__name__)

Kind = Literal[
    "refusal",
    "unreadable",
    "duplicate",
    "bad_label",
    "bad_box",
    "bad_row",
    "bad_pixels",
    "repeat",
    "left_out",
]
Item = TypeVar("Item")
Content = TypeVar("Content")

MAX_REFUSALS = 100_000
"""With more findings than this, the whole data set is being misread, and a reader gives up."""


class Finding(NamedTuple):
    """One problem in a data set, and the places where it occurs."""

    kind: Kind
    message: str
    places: Sequence[str]
    examples: int = 1
    """The number of records that it affects."""
    is_refused: bool = False
    """Whether it stops training, or the evaluation of its split."""


_COLLECTED: ContextVar[dict[str, Finding] | None] = ContextVar("findings", default=None)


@contextlib.contextmanager
def collecting() -> Iterator[dict[str, Finding]]:
    """Collects this thread's findings. They are keyed by message, as a file may be read twice."""
    collected: dict[str, Finding] = {}
    token = _COLLECTED.set(collected)
    try:
        yield collected
    finally:
        _COLLECTED.reset(token)


def are_collected() -> bool:
    """Returns whether this thread is inside `collecting`."""
    return _COLLECTED.get() is not None


def add(findings: Iterable[Finding]) -> None:
    """Records the findings if they are being collected."""
    if (collected := _COLLECTED.get()) is not None:
        for finding in findings:
            collected.setdefault(finding.message, finding)


def note(kind: Kind, places: Iterable[str], problem: str) -> None:
    """Records a problem that training only warns about, once per place."""
    add(Finding(kind, f"{place}: {problem}.", [place]) for place in places)


def leave_out(places: Sequence[str], reason: str) -> None:
    """Warns that these files or records are not read, and records each one."""
    if places:
        note("left_out", places, reason)
        each = "it" if len(places) == 1 else "each"
        logger.warning("%s: left out, as %s %s.", some_of(places, 3), each, reason)


def refuse(kind: Kind, messages: Sequence[str], hint: str = "", among: int | None = None) -> None:
    """Raises DataError for these problems, or records them if findings are being collected.

    Each message starts with its place. `among` is the number of items checked: if all of them are
    faulty, it raises even while collecting.
    """
    collected = _COLLECTED.get()
    if messages and (collected is None or len(messages) == among or len(collected) > MAX_REFUSALS):
        text = some_of(messages, separator="\n")
        raise DataError(f"{text}\n{hint}" if hint else text)
    add(_refused(kind, message) for message in messages)


@contextlib.contextmanager
def recording_errors(kind: Kind) -> Iterator[None]:
    """Records an InputError and ends only this block, if findings are being collected."""
    try:
        yield
    except InputError as error:
        if not are_collected():
            raise
        add([_refused(kind, str(error))])


def read_each(
    kind: Kind, items: Iterable[Item], read: Callable[[Item], Content]
) -> dict[Item, Content]:
    """Returns `read(item)` by item. While collecting, failed items are recorded and skipped."""
    contents = {}
    for item in items:
        with recording_errors(kind):
            contents[item] = read(item)
    return contents


def _refused(kind: Kind, message: str) -> Finding:
    places = [] if kind == "refusal" else [message.partition(": ")[0]]
    return Finding(kind, message, places, is_refused=True)
