"""From gin text to entries, with gin's own parser. Nothing that a file names is imported."""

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
from seedbed.importers.trax.debris import debris_lines
from seedbed.importers.trax.names import TRAIN_ARGUMENTS, canonical

logger = logging.getLogger(__name__)

MAX_LINES = 20_000
MAX_FILES = 32
MAX_VALUES = 100_000
MAX_DEPTH = 32

_BINDING = re.compile(r"^[ \t]*[\w/]{1,200}\.[\w./]{1,200}[ \t\xa0]*=", re.MULTILINE)
_MARK = re.compile(r"^[ \t]*(include ['\"]|import trax|\w+ *= *@)", re.MULTILINE)
_NOT_GIN = re.compile(r"^(def |class |[a-z]\w*:( +[^ #].*|.*\n +[\w-]+:.*)$)", re.MULTILINE)


class GinLedger(Ledger):
    def __init__(self, source: str, as_upstream: bool) -> None:
        super().__init__(source, [], as_upstream)
        self.macros_of: dict[str, set[str]] = {}
        """Those that each entry's value is made from."""
        self.in_use: set[str] = set()
        """The scoped configurables that the run calls."""


class _Macro(NamedTuple):
    name: str


class _Delegate(config_parser.ParserDelegate):  # type: ignore[misc]
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> str:
        return f"@{scoped_configurable_name}{'()' * evaluate}"

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


def recognises(text: str, source: str) -> bool:
    return bool(_MARK.search(text) or _BINDING.search(text)) and not _NOT_GIN.search(text)


def owns(override: str) -> bool:
    """Both spellings have `train.`, where `train.steps` means the same."""
    first, *rest = key_of(override)
    if first == "train":
        return rest[:1] != ["steps"] and ".".join(rest) in TRAIN_ARGUMENTS
    return first not in Experiment.model_fields


def parse(text: str, source: str, overrides: Sequence[str], as_upstream: bool) -> Ledger:
    ledger = GinLedger(source, as_upstream)
    stated = [*_Reader(ledger).entries(text, source, ()), *map(_override, overrides)]
    for entry in stated:
        if (earlier := ledger.entries.get(name := canonical(entry.key))) and entry.line:
            ledger.set_again(earlier._replace(value=_Expander(None).plain(earlier.value)))
        ledger.entries[name] = entry
    expander, written = _Expander(ledger), dict(ledger.entries)
    expanded = {name: expander.entry(name, entry) for name, entry in written.items()}
    ledger.entries.update(expanded)
    return ledger


class _Reader:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._files, self._lines = ledger, 0, 0

    def entries(self, text: str, source: str, above: tuple[str, ...]) -> Iterator[Entry]:
        lines = text.replace("\xa0", " ").split("\n")
        self._files, self._lines = self._files + 1, self._lines + len(lines)
        if self._files > MAX_FILES or self._lines > MAX_LINES:
            raise LimitError(
                f"{source}: with its includes, passes the limit of {MAX_FILES} files or "
                f"{MAX_LINES:,} lines."
            )
        if debris := debris_lines(lines):
            note = "A web page's header and line numbers, above the file. They are passed over."
            found = Finding(f"lines 1 to {debris}", 1, None, "inert", note, f"{source}:1")
            self._ledger.repeated.append(found)
            logger.info("%s: %s: %s", source, found.key, note)
        # Space after a line's backslash is a slip that Python's tokenizer does not forgive.
        kept = "\n".join([""] * debris + [line.rstrip() for line in lines[debris:]])
        for statement in _statements(kept, source):
            line = statement.location.line_num
            if isinstance(statement, config_parser.BindingStatement):
                yield Entry(_spelling(statement), statement.value, f"{source}:{line}", line)
            elif isinstance(statement, config_parser.IncludeStatement):
                yield from self._included(statement.filename, source, line, above)

    def _included(self, name: str, source: str, line: int, above: Any) -> Iterator[Entry]:
        folder, above = Path(source).parent, (*above, os.path.realpath(source))
        places = (folder / name, Path(name), folder / Path(name).name)
        if (file := next(filter(os.path.isfile, places), None)) is None:
            cure = f"Put it in {folder}."
            self._ledger.mistakes.append(f"{source}:{line}: cannot find {name!r}. {cure}")
        elif os.path.realpath(file) in above:
            raise ConfigError(f"{source}:{line}: includes {name!r} in a circle. Remove the line.")
        else:
            yield from self.entries(read_text(file, MAX_MIB), str(file), above)


class _Expander:
    """Replaces macros by their values, and leaves what JSON can hold."""

    def __init__(self, ledger: GinLedger | None) -> None:
        self._ledger, self._values, self._place = ledger, 0, ""
        self._used: set[str] = set()

    def entry(self, name: str, entry: Entry) -> Entry:
        self._place, self._used = entry.place, set()
        value = self.plain(entry.value)
        if self._ledger:
            self._ledger.macros_of[name] = self._used
        return entry._replace(value=value)

    def plain(self, value: Any, depth: int = 0) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise LimitError(
                f"{self._place}: passes the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values. "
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
            defined = [x.key for key, x in ledger.entries.items() if key.startswith("%")]
            hint = did_you_mean(name, defined) if defined else "Define it."
            ledger.mistakes.append(f"{self._place}: the macro %{name} is not defined. {hint}")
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
    raise ConfigError(f"{place}: {cause[:200]}. Gin has one `name.argument = value` a line.")


def _spelling(binding: Any) -> str:
    name = ".".join(filter(None, (binding.selector, binding.arg_name)))
    return "/".join(filter(None, (binding.scope, name)))


def _override(text: str) -> Entry:
    place, (key, _, value) = f"override {text}", text.partition("=")
    try:
        found = _statements(text, place)
    except ConfigError:  # A shell takes the quotes off a string.
        found = _statements(f"{key}={value.strip()!r}" if value.strip() else text, place)
    if len(found) != 1 or not isinstance(found[0], config_parser.BindingStatement):
        raise ConfigError(f"{place}: write one key=value, such as ReformerLM.n_layers=2.")
    return Entry(_spelling(found[0]), found[0].value, place, None)
