"""Flattens a config, as Python source or as a JSON dump, into a ledger."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seedbed.config.overrides import key_of
from seedbed.config.yaml_io import parse_yaml
from seedbed.errors import ConfigError, LimitError, SeedbedError, UnsupportedError
from seedbed.experiment.config import Experiment
from seedbed.importers.baselines.python.evaluator import USE_A_DUMP, Evaluator, Function
from seedbed.importers.baselines.python.files import MAX_CHARACTERS, Helpers, syntax_tree
from seedbed.importers.baselines.python.values import (
    Budget,
    ConfigDict,
    OverLimitError,
    Place,
    StandIn,
)
from seedbed.importers.baselines.sweeps import Hyper, Sweep
from seedbed.importers.grids import Grid
from seedbed.importers.ledger import Entry, Finding, Ledger, is_under

MAX_KEYS = 500
_MAX_KEY_LENGTH = 200
_SOURCE = re.compile(r"^def get_config\b", re.MULTILINE)
_OURS = re.compile(r"^(?:import|from) seedbed\b", re.MULTILINE)
_KEY_OF_A_DUMP = re.compile(r'"(pp_train|pp_eval|optim_name|model_init)"\s*:')


def recognises(text: str, source: str) -> bool:
    """Returns whether the text defines `get_config`, or is the JSON of such a config."""
    return _is_a_dump(text) or bool(_SOURCE.search(text) and not _OURS.search(text))


def owns(override: str) -> bool:
    """Returns whether an override uses upstream's keys, with or without `config.` before them."""
    return key_of(override)[0] not in Experiment.model_fields


def parse(text: str, source: str, overrides: Sequence[str], as_upstream: bool) -> Ledger:
    """Returns a ledger with one entry per field of the config, after applying the overrides."""
    ledger = Ledger(source, [], as_upstream)
    if _is_a_dump(text):
        config = _from_json(text, source)
    else:
        evaluator = Evaluator(Helpers(source, len(text)))
        names = evaluator.module(syntax_tree(text, source), source)
        config = _from_source(evaluator, names, source)
    # The sweep's code may change the config's lists, so the entries are copied out first.
    for entry in _entries(config, "", source, source, None):
        _add(ledger, entry)
    if not _is_a_dump(text) and isinstance(function := names.get("get_sweep"), Function):
        _read_sweep(ledger, evaluator, function)
    for override in overrides:
        _override(ledger, override)
    return ledger


def _is_a_dump(text: str) -> bool:
    return text.lstrip().startswith("{") and bool(_KEY_OF_A_DUMP.search(text))


def _from_json(text: str, source: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"{source}: is over the limit of {MAX_CHARACTERS:,} characters.")
    try:
        return Budget().weigh(json.loads(text))
    except json.JSONDecodeError as error:
        raise ConfigError(f"{source}:{error.lineno}: is not valid JSON ({error.msg}).") from None
    except OverLimitError as error:
        raise LimitError(f"{source}: this {error}.") from None
    except (RecursionError, ValueError):
        raise LimitError(f"{source}: nests too deeply, or has too long a number.") from None


def _from_source(evaluator: Evaluator, names: Mapping[str, Any], source: str) -> ConfigDict:
    function = names.get("get_config")
    if not isinstance(function, Function):
        raise ConfigError(f"{source}: has no function get_config. Define it at the top level.")
    config = evaluator.result_of(function)
    if not isinstance(config, ConfigDict):
        place = Place(source, function.node.lineno)
        raise ConfigError(f"{place}: get_config must return an ml_collections.ConfigDict.")
    return config


def _entries(value: Any, key: str, source: str, place: str, line: int | None) -> Iterator[Entry]:
    """Yields the leaves. One that a helper module sets has the config's line that led to it."""
    if not isinstance(value, dict) or (key and not value):
        yield Entry(key, _plain(value, place), place, line)
        return
    for name, item in value.items():
        inner = f"{key}.{_plain(name, place)}" if key else str(_plain(name, place))
        set_at = value.places.get(name) if isinstance(value, ConfigDict) else None
        own_line = set_at.line if set_at and set_at.file == source else line
        yield from _entries(item, inner, source, str(set_at or place), own_line)


def _plain(value: Any, place: str) -> Any:
    """Returns a copy of a value as JSON would have it, so that both forms of a config agree."""
    if isinstance(value, StandIn):
        raise UnsupportedError(f"{place}: cannot read a value that is not data. {USE_A_DUMP}")
    if isinstance(value, list | tuple):
        return [_plain(item, place) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item, place) for key, item in value.items()}
    if isinstance(value, str):  # An escape can spell half of a character, which no file can hold.
        return value.encode(errors="replace").decode()
    return value


def _add(ledger: Ledger, entry: Entry) -> None:
    if len(entry.key) > _MAX_KEY_LENGTH:
        raise LimitError(f"{entry.place}: has a key of more than {_MAX_KEY_LENGTH} characters.")
    ledger.entries[entry.key] = entry
    if len(ledger.entries) > MAX_KEYS:
        raise LimitError(f"{ledger.source}: has more than the limit of {MAX_KEYS} keys.")


def _override(ledger: Ledger, override: str) -> None:
    place = f"override {override}"
    key, _, text = (part.strip() for part in override.partition("="))
    key = key.removeprefix("config.")
    if not key or not text:
        raise ConfigError(f"{place}: write key=value, such as lr.base=0.01. Unset with None.")
    for old in [each for each in ledger.entries if is_under(each, key) or is_under(key, each)]:
        del ledger.entries[old]
    for entry in _entries(_literal(text, place), key, ledger.source, place, None):
        _add(ledger, entry)


def _literal(text: str, place: str) -> Any:
    """Reads a value as Python writes it, or else as YAML does. Anything else is text."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(Budget().weigh(ast.literal_eval(text))))
    except Exception:  # literal_eval raises many types, and so may a value that is not data.
        if text[0] in "[{" or text.lower() in ("true", "false", "null"):
            return parse_yaml(text, place).tree
        return text


def _read_sweep(ledger: Ledger, evaluator: Evaluator, function: Function) -> None:
    """Lists the sweep's grids. One that cannot be read does not stop the config's import."""
    place = Place(ledger.source, function.node.lineno)
    try:
        ledger.sweep = _grids(evaluator, function, str(place))
    except SeedbedError as error:
        reason = str(error).removesuffix(USE_A_DUMP).strip()
        note = f"Seedbed trains the config without its sweep, and cannot list that. {reason}"
    else:
        if not ledger.sweep:
            return
        note = (
            "Seedbed trains the config without its sweep. `seedbed import` lists the points, "
            f"of which there are {Sweep(ledger.sweep).size:,}."
        )
    ledger.extra_findings.append(
        Finding("get_sweep", place.line, None, "changed", note, str(place))
    )


def _grids(evaluator: Evaluator, function: Function, place: str) -> list[Grid]:
    sweep = evaluator.result_of(function, Hyper(evaluator.budget).as_module())
    if not isinstance(sweep, Sweep):
        raise ConfigError(f"{place}: get_sweep must return a sweep.")
    grids: list[Grid] = _plain(evaluator.checked(sweep.grids, function), place)
    return grids if any(grids) else []
