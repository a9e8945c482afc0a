"""Finds a file's dialect by its content, and turns it into an `Experiment`."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.config.text import read_text
from seedbed.config.validation import validate
from seedbed.config.yaml_io import MAX_MIB
from seedbed.errors import ConfigError, InputError, UnsupportedError, did_you_mean, some_of
from seedbed.experiment.config import Experiment
from seedbed.importers import axlearn, garden, trax
from seedbed.importers.ledger import Ledger, is_under
from seedbed.importers.report import ImportReport, refusal

_PYTHON = re.compile(
    r"^(?:(?:def|class) (\w+)[(:]|import [\w.]+|from [\w.]+ import )", re.MULTILINE
)
_RECIPE_BY_MARK = (  # For programs that do not name their experiment as a recipe does.
    ("sigmoid_xent", "vit_b16_imagenet21k"),
    ("sigmoid_xent", "vit_b16_finetune"),
    ("diag_noise_samples", "vit_b16_imagenet21k_heteroscedastic"),
    ("dcn_criteo_tb_config", "dcn_criteo"),
    ("dlrm_criteo_tb_config", "dlrm_criteo"),
    ("configures DLRM model", "dlrm_criteo_small"),
)


class ImportOptions(NamedTuple):
    base: str | None = None
    allow: Sequence[str] = ()
    as_upstream: bool = False
    min_devices: int = 1
    """The processes that will be started, each with a device or more."""


class Imported(NamedTuple):
    report: ImportReport
    overrides: list[str]
    """Those in Seedbed's spelling, which are still to be applied."""


def translate(
    path: Path, overrides: Sequence[str], options: ImportOptions, recipes: Collection[str]
) -> Imported | None:
    """None for a file that is in no foreign dialect."""
    text = read_text(path, MAX_MIB)
    if not trax.recognises(text, str(path)):
        _refuse_programs(path, text, recipes)
    dialects = (trax, axlearn, garden)
    dialect = next((each for each in dialects if each.recognises(text, str(path))), None)
    if dialect is None:
        return None
    own = [each for each in overrides if dialect.owns(each)]
    rest = [each for each in overrides if not dialect.owns(each)]
    ledger = dialect.parse(text, str(path), own, options.as_upstream)
    ledger.allowed, ledger.min_devices = options.allow, options.min_devices
    try:
        base = dialect.read(ledger, options.base, text)
    except UnsupportedError as error:
        for key in ledger.entries:
            ledger.settle(key, "unsupported", "It belongs to a model that Seedbed does not have.")
        return Imported(
            ImportReport(dialect.NAME, None, [*ledger.findings.values()], {}, error), rest
        )
    if ledger.mistakes:
        raise ConfigError("\n".join(dict.fromkeys(ledger.mistakes)))
    ledger.close()

    waived = _waive(ledger, options.allow)
    findings = sorted([*ledger.repeated, *ledger.findings.values()], key=lambda x: x.line or 10**9)
    record = {"dialect": dialect.NAME, "base": base, "as_upstream": options.as_upstream}
    ledger.draft.tree["imported"] = record | {"waived": waived}
    result = refusal(findings) or _validated(ledger, rest)
    return Imported(ImportReport(dialect.NAME, base, findings, ledger.assumed, result), rest)


def _validated(ledger: Ledger, overrides: Sequence[str]) -> Experiment:
    try:
        return validate(ledger.draft, Experiment)
    except ConfigError:
        if not overrides:
            raise
    return validate(ledger.draft, Experiment, overrides)  # They may supply what the file lacks.


def _waive(ledger: Ledger, allowed: Sequence[str]) -> list[str]:
    names = {x.key: name for name, x in ledger.findings.items() if x.status == "unsupported"}
    refused = list(names)
    for prefix in allowed:
        if not any(is_under(key, prefix) for key in refused):
            hint = did_you_mean(prefix, refused) if refused else "Leave the flag out."
            raise InputError(f"--allow {prefix}: no such key is unsupported. {hint}")
    waived = [key for key in refused if any(is_under(key, prefix) for prefix in allowed)]
    for finding in (ledger.findings[names[key]] for key in waived):
        note = f"Waived, so Seedbed goes on without it. {finding.note}"
        ledger.findings[names[finding.key]] = finding._replace(status="changed", note=note)
    return waived


def _refuse_programs(path: Path, text: str, recipes: Collection[str]) -> None:
    if _PYTHON.search(text):
        defined = [name for name in _PYTHON.findall(text) if name]
        named = {*defined, *re.findall(r"""['"](\w+)['"]""", text)}
        named |= {recipe for mark, recipe in _RECIPE_BY_MARK if mark in text}
        if matching := [name for name in recipes if name in named]:
            advice = f"These recipes match it: {', '.join(matching)}."
        else:
            defines = f" ({some_of(list(dict.fromkeys(defined)), 15)})" if defined else ""
            advice = f"No recipe matches what it defines{defines}. There are: {', '.join(recipes)}."
        raise UnsupportedError(
            f"{path}: is Python source, which Seedbed never runs to find a config. {advice} "
            "For a function of your own that returns an Experiment, write module:function."
        )
