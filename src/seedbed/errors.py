"""Failures that are the user's to mend, each with the exit code that it stands for."""

import difflib
from collections.abc import Iterable, Sequence


class SeedbedError(Exception):
    """A failure whose message says where, what and how to mend it."""

    exit_code = 1


class RunError(SeedbedError):
    """The input was accepted, but the run could not go on."""


class RunInterruptedError(SeedbedError):
    """A signal stopped the run, which is saved and can be resumed."""

    exit_code = 75


class InputError(SeedbedError):
    """A config, a data set or an argument is invalid."""

    exit_code = 2


class ConfigError(InputError):
    """All the mistakes in a config, one a line."""


class DataError(InputError):
    """A data set is missing or cannot be used as it is."""


class UnreadableRecordError(DataError):
    """One record is corrupt; the rest of its data set may be sound."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest choice, or with all of them when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]}?"
    return f"Choose from: {some_of(list(by_folded.values()), 24) or '(none)'}."


def some_of(items: Sequence[str], limit: int = 5, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    rest = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])
