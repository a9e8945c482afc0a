"""Failures that are the user's to fix, each with its exit code."""

import difflib
import importlib.util
import re
from collections.abc import Iterable, Sequence

from seedbed.credentials import redact

_OBJECT_STORE_CLIENTS = ("aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "s3fs")


class SeedbedError(Exception):
    """A failure whose message says where it is, what is wrong and how to fix it."""

    exit_code = 1
    on_all_hosts = False
    """Whether every host of a run raises it at the same point."""

    def __str__(self) -> str:
        return redact(super().__str__())


class RunError(SeedbedError):
    """The input was accepted, but the run could not go on."""


class RunInterruptedError(SeedbedError):
    """A signal stopped the run, which is saved and can be resumed."""

    exit_code = 75
    on_all_hosts = True


class PeerLostError(RunError):
    """Another process of the run has gone."""


class InputError(SeedbedError):
    """A config, a data set or an argument is invalid."""

    exit_code = 2


class UnsupportedError(SeedbedError):
    """A foreign config asks for what Seedbed does not have."""

    exit_code = 3


class ConfigError(InputError):
    """A config has mistakes. The message lists all of them, one per line."""


class LimitError(ConfigError):
    """A file is larger, or nests deeper, than a stated limit."""


class DataError(InputError):
    """A data set is missing or cannot be used as it is."""


class UnreadableRecordError(DataError):
    """One record is corrupt; the rest of its data set may be sound."""


def explained(error: BaseException) -> SeedbedError | None:
    """Returns an error with a message for the user, or None for a bug that needs its traceback."""
    if isinstance(error, SeedbedError):
        return error
    if "NCCL operation" in str(error):
        return _nccl_failure(str(error))
    if isinstance(error, MemoryError) or re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
        return RunError(
            "Out of memory. Train with --fit, or lower train.batch_size or eval.batch_size; "
            "`seedbed check` prints what a step needs."
        )
    if re.search(r"Gloo .*fail", str(error), re.DOTALL):
        return PeerLostError("Another process of this run has gone. Start them all again.")
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return RunError(f"{place}{error.strerror or error}. Check the disk and permissions.")
    if type(error).__module__.partition(".")[0] in _OBJECT_STORE_CLIENTS:
        return RunError(f"The object store failed: {error}. Check its address and credentials.")
    return None


def _nccl_failure(text: str) -> SeedbedError:
    """Explains XLA's report of an NCCL error, which ends with NCCL's last warning."""
    details = " ".join(text[text.index("NCCL operation") :].split())
    if re.search("out of memory", text, re.IGNORECASE):
        return RunError(
            "NCCL ran out of GPU memory, since it has only what JAX leaves. Set "
            f"XLA_CLIENT_MEM_FRACTION=0.8, and train with --fit.\n{details}"
        )
    if re.search("remote process exited|closed by remote peer|reset by peer", text):
        return PeerLostError(
            "Another process of this run has gone, or the network has failed. Start them all "
            f"again.\n{details}"
        )
    return RunError(
        f"The GPUs could not communicate. Run with NCCL_DEBUG=INFO to see why.\n{details}"
    )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence that suggests the nearest choice, or lists them if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]}?"
    return f"Choose from: {some_of(list(by_folded.values()), 24) or '(none)'}."


def some_of(items: Sequence[str], limit: int = 5, separator: str = ", ") -> str:
    """Joins the first few items, and says how many more there are."""
    shown = list(items[:limit])
    if len(items) > limit:
        shown.append(f"and {len(items) - limit:,} more")
    return separator.join(shown)


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises InputError, with the command that installs an extra, if a module is missing."""
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f"{purpose} needs: pip install 'seedbed[{extra}]'")
