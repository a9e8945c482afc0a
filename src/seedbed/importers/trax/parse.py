"""Parses gin files into entries with gin's own parser. Nothing that a file names is imported."""

import logging
import math
import os
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from seedbed.config.overrides import key_of
from seedbed.config.text import read_text
from seedbed.config.yaml_io import MAX_MIB
from seedbed.errors import ConfigError, LimitError, did_you_mean
from seedbed.experiment.config import Experiment
from seedbed.importers.ledger import Entry, Finding, Ledger
from seedbed.importers.trax.names import ROLES, TRAIN_ARGUMENTS, canonical
from seedbed.importers.trax.web_header import count_header_lines

logger = logging.getLogger(__name__)

MAX_LINES = 20_000
MAX_FILES = 32
MAX_VALUES = 100_000
MAX_DEPTH = 32

_BINDING = re.compile(r"^[ \t]*[\w/]{1,200}\.[\w./]{1,200}[ \t\xa0]*=", re.MULTILINE)
_MARK = re.compile(r"^[ \t]*(include ['\"]|import trax|\w+ *= *@)", re.MULTILINE)
_NOT_GIN = re.compile(r"^(def |class |[a-z]\w*:( +[^ #].*|.*\n +[\w-]+:.*)$)", re.MULTILINE)


class GinLedger(Ledger):
    """A ledger that also tracks the macros and configurables that the run uses."""

    def __init__(self, source: str, as_upstream: bool) -> None:
        super().__init__(source, [], as_upstream)
        self.macros_of: dict[str, set[str]] = {}
        """The macros that each entry's value uses."""
        self.in_use: set[str] = set()
        """The scoped configurables that the run calls."""

    def is_overridden(self, key: str) -> bool:
        return any(map(super().is_overridden, (key, *self.macros_of.get(key, ()))))


class _Macro(NamedTuple):
    name: str


class _Delegate(config_parser.ParserDelegate):  # type: ignore[misc]
    """Keeps references as text, so that gin looks nothing up."""

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> str:
        suffix = "()" if evaluate else ""
        return f"@{scoped_configurable_name}{suffix}"

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


def recognises(text: str, source: str) -> bool:
    """Returns whether the text looks like gin, and not like Python or YAML."""
    return bool(_MARK.search(text) or _BINDING.search(text)) and not _NOT_GIN.search(text)


def owns(override: str) -> bool:
    """Returns whether an override uses Trax's keys instead of Seedbed's.

    Both have a `train` section. `train.steps` means the same in both, and is left to Seedbed.
    Seedbed's `data` section is also the name of a module of Trax, as in `data.Batch.batch_size`.
    """
    first, *rest = key_of(override)
    if first == "train":
        return rest[:1] != ["steps"] and ".".join(rest) in TRAIN_ARGUMENTS
    if first == "data":
        return len(rest) > 1 and rest[-2] in ROLES
    return first not in Experiment.model_fields


def parse(text: str, source: str, overrides: Sequence[str], as_upstream: bool) -> Ledger:
    """Returns a ledger of the file's bindings, with includes, overrides and macros applied."""
    ledger = GinLedger(source, as_upstream)
    stated = [*_Reader(ledger).entries(text, source, ()), *map(_override, overrides)]
    for entry in stated:
        name = canonical(entry.key)
        earlier = ledger.entries.get(name)
        if earlier and entry.line:
            ledger.record_overwritten(earlier._replace(value=_Expander(None).plain(earlier.value)))
        ledger.entries[name] = entry
    expander = _Expander(ledger)
    expanded = {name: expander.entry(name, entry) for name, entry in ledger.entries.items()}
    ledger.entries.update(expanded)
    return ledger


class _Reader:
    """Reads a gin file and its includes, within the limits on files and lines."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._files = 0
        self._lines = 0

    def entries(self, text: str, source: str, parents: tuple[str, ...]) -> Iterator[Entry]:
        """Yields the bindings in order. `parents` are the files that include this one."""
        lines = text.replace("\xa0", " ").split("\n")
        self._files += 1
        self._lines += len(lines)
        if self._files > MAX_FILES or self._lines > MAX_LINES:
            raise LimitError(
                f"{source}: with its includes, exceeds the limit of {MAX_FILES} files or "
                f"{MAX_LINES:,} lines."
            )
        if header_lines := count_header_lines(lines):
            note = "These lines are a web page's header and line numbers, and are skipped."
            found = Finding(f"lines 1 to {header_lines}", 1, None, "inert", note, f"{source}:1")
            self._ledger.extra_findings.append(found)
            logger.info("%s: %s: %s", source, found.key, note)
        # Python's tokenizer rejects a space after a line-continuation backslash.
        kept = "\n".join([""] * header_lines + [line.rstrip() for line in lines[header_lines:]])
        for statement in _statements(kept, source):
            line = statement.location.line_num
            if isinstance(statement, config_parser.BindingStatement):
                yield Entry(_spelling(statement), statement.value, f"{source}:{line}", line)
            elif isinstance(statement, config_parser.IncludeStatement):
                yield from self._included(statement.filename, source, line, parents)

    def _included(
        self, name: str, source: str, line: int, parents: tuple[str, ...]
    ) -> Iterator[Entry]:
        folder = Path(source).parent
        parents = (*parents, os.path.realpath(source))
        candidates = (folder / name, Path(name), folder / Path(name).name)
        file = next(filter(os.path.isfile, candidates), None)
        if file is None:
            hint = f"Put it in {folder}."
            self._ledger.errors.append(f"{source}:{line}: cannot find {name!r}. {hint}")
        elif os.path.realpath(file) in parents:
            raise ConfigError(f"{source}:{line}: includes {name!r} in a cycle. Remove the line.")
        else:
            yield from self.entries(read_text(file, MAX_MIB), str(file), parents)


class _Expander:
    """Replaces macros by their values, and converts values to types that JSON can hold."""

    def __init__(self, ledger: GinLedger | None) -> None:
        self._ledger = ledger
        self._values = 0
        self._place = ""
        self._used: set[str] = set()

    def entry(self, name: str, entry: Entry) -> Entry:
        self._place = entry.place
        self._used = set()
        value = self.plain(entry.value)
        if self._ledger:
            self._ledger.macros_of[name] = self._used
        return entry._replace(value=value)

    def plain(self, value: Any, depth: int = 0) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise LimitError(
                f"{self._place}: exceeds the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values. "
                "Does a macro refer to itself?"
            )
        if isinstance(value, _Macro):
            return self._macro(value.name, depth)
        if isinstance(value, dict):
            return {str(key): self.plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(item, depth + 1) for item in value]
        if isinstance(value, int) and value.bit_length() > 64:
            return math.inf
        return value if isinstance(value, str | int | float | None) else repr(value)

    def _macro(self, name: str, depth: int) -> Any:
        if ledger := self._ledger:
            if definition := ledger.entries.get(canonical(name, is_macro=True)):
                self._used.add(canonical(name, is_macro=True))
                return self.plain(definition.value, depth + 1)
            defined = [entry.key for key, entry in ledger.entries.items() if key.startswith("%")]
            hint = did_you_mean(name, defined) if defined else "Define it."
            ledger.errors.append(f"{self._place}: the macro %{name} is not defined. {hint}")
        return f"%{name}"


def _statements(text: str, source: str) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(config_parser.ConfigParser(f"{text}\n", _Delegate()))
    except SyntaxError as error:
        line, cause = error.lineno, error.msg.splitlines()[-1].strip().rstrip(".")
    except tokenize.TokenError as error:
        line, cause = error.args[1][0], "A bracket or a quote is not closed, or is not ASCII"
    except (RecursionError, MemoryError):
        raise LimitError(f"{source}: nests deeper than the limit of {MAX_DEPTH} levels.") from None
    except (TypeError, ValueError, StopIteration) as error:
        line, cause = None, str(error)
    place = f"{source}:{line}" if line and not source.startswith("override ") else source
    raise ConfigError(f"{place}: {cause[:200]}. Gin has one `name.argument = value` per line.")


def _spelling(binding: Any) -> str:
    """Returns a binding's key as the file writes it."""
    name = ".".join(filter(None, (binding.selector, binding.arg_name)))
    return "/".join(filter(None, (binding.scope, name)))


def _override(text: str) -> Entry:
    place = f"override {text}"
    key, _, value = text.partition("=")
    try:
        found = _statements(text, place)
    except ConfigError:  # The shell may have removed the quotes around a string.
        found = _statements(f"{key}={value.strip()!r}" if value.strip() else text, place)
    if len(found) != 1 or not isinstance(found[0], config_parser.BindingStatement):
        raise ConfigError(f"{place}: write one key=value, such as ReformerLM.n_layers=2.")
    return Entry(_spelling(found[0]), found[0].value, place, None)
