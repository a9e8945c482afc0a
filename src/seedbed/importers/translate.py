"""Detects a config file's dialect from its content, and translates it into an `Experiment`.

Each dialect is a package with the same members:

- `NAME` is its name in reports.
- `recognises(text, source)` returns whether a file is in this dialect.
- `owns(override)` returns whether an override uses the dialect's keys instead of Seedbed's.
- `parse(text, source, overrides, as_upstream)` flattens the file into a `Ledger`.
- `read(ledger, base, text)` translates the keys, and returns the base experiment's name if any.
"""

import json
import logging
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.config.text import read_text
from seedbed.config.validation import validate
from seedbed.config.yaml_io import MAX_MIB
from seedbed.errors import ConfigError, InputError, UnsupportedError, did_you_mean, some_of
from seedbed.experiment.config import Experiment
from seedbed.importers.ledger import Ledger, is_under
from seedbed.importers.report import ImportReport, unsupported_keys_error

logger = logging.getLogger(__name__)

_PYTHON = re.compile(
    r"^(?:(?:def|class) (\w+)[(:]|import [\w.]+|from [\w.]+ import )", re.MULTILINE
)
# Text that identifies a recipe in a Python config that does not mention the recipe's name.
_RECIPE_MARKERS = (
    ("sigmoid_xent", "vit_b16_imagenet21k"),
    ("sigmoid_xent", "vit_b16_finetune"),
    ("diag_noise_samples", "vit_b16_imagenet21k_heteroscedastic"),
    ("dcn_criteo_tb_config", "dcn_criteo"),
    ("dlrm_criteo_tb_config", "dlrm_criteo"),
    ("configures DLRM model", "dlrm_criteo_small"),
)


class ImportOptions(NamedTuple):
    """The options of an import, which correspond to `--base`, `--allow` and `--as-upstream`."""

    base: str | None = None
    allow: Sequence[str] = ()
    as_upstream: bool = False
    min_devices: int = 1
    """The number of processes that will be started, each of which has at least one device."""


class Imported(NamedTuple):
    """An import's report, together with the overrides that the dialect did not consume."""

    report: ImportReport
    overrides: list[str]
    """The overrides that use Seedbed's keys, which the caller still has to apply."""


def translate(
    path: Path, overrides: Sequence[str], options: ImportOptions, recipes: Collection[str]
) -> Imported | None:
    """Imports a foreign config, or returns None if the file is in no foreign dialect.

    Unsupported keys and models do not raise here: the error is stored in the report. `recipes` are
    the names to suggest if the file turns out to be Python source.
    """
    # They import every model family, which a run of a recipe should not wait for.
    from seedbed.importers import axlearn, baselines, garden, trax

    text = read_text(path, MAX_MIB)
    if not any(each.recognises(text, str(path)) for each in (baselines, trax)):
        _reject_python_source(path, text, recipes)
    dialects = (baselines, trax, axlearn, garden)
    dialect = next((each for each in dialects if each.recognises(text, str(path))), None)
    if dialect is None:
        return None
    foreign_overrides = [each for each in overrides if dialect.owns(each)]
    seedbed_overrides = [each for each in overrides if not dialect.owns(each)]
    ledger = dialect.parse(text, str(path), foreign_overrides, options.as_upstream)
    ledger.allowed, ledger.min_devices = options.allow, options.min_devices
    try:
        base = dialect.read(ledger, options.base, text)
    except UnsupportedError as error:
        for key in ledger.entries:
            ledger.record(key, "unsupported", "It belongs to a model that Seedbed does not have.")
        report = ImportReport(dialect.NAME, None, list(ledger.findings.values()), {}, error)
        return Imported(report, seedbed_overrides)
    if ledger.errors:
        raise ConfigError("\n".join(dict.fromkeys(ledger.errors)))
    ledger.close()

    waived = _waive(ledger, options.allow)
    findings = [*ledger.extra_findings, *ledger.findings.values()]
    findings.sort(key=lambda finding: finding.line or math.inf)  # Overrides have no line: last.
    ledger.draft.tree["imported"] = {
        "dialect": dialect.NAME,
        "base": base,
        "as_upstream": options.as_upstream,
        "waived": waived,
    }
    if "://" in str(ledger.draft.tree.get("data")):
        ledger.draft.tree["data"]["open_urls"] = False
    result = unsupported_keys_error(findings) or _validated(ledger, seedbed_overrides)
    report = ImportReport(dialect.NAME, base, findings, ledger.assumed, result, ledger.sweep)
    return Imported(report, [*_kept_settings(ledger), *seedbed_overrides])


def _kept_settings(ledger: Ledger) -> list[str]:
    """Repeats settings as overrides, since only those are applied after `--data`."""
    task = ledger.draft.tree.get("task", {})
    return [
        f"{key}={json.dumps(task.get(key.removeprefix('task.')))}"
        for key in sorted(ledger.kept_with_new_data)
    ]


def _validated(ledger: Ledger, overrides: Sequence[str]) -> Experiment:
    """Validates the draft, applying the overrides only if it is invalid without them."""
    try:
        return validate(ledger.draft, Experiment)
    except ConfigError:
        if not overrides:
            raise
    return validate(ledger.draft, Experiment, overrides)  # They may supply what the file lacks.


def _waive(ledger: Ledger, allowed: Sequence[str]) -> list[str]:
    """Turns the unsupported keys that `--allow` covers into `changed` ones, and returns them."""
    canonical_keys = {
        finding.key: name
        for name, finding in ledger.findings.items()
        if finding.status == "unsupported"
    }
    unsupported = list(canonical_keys)
    for prefix in allowed:
        if not any(is_under(finding.key, prefix) for finding in ledger.findings.values()):
            hint = did_you_mean(prefix, unsupported) if unsupported else "Remove the flag."
            raise InputError(f"--allow {prefix}: no such key is unsupported. {hint}")
        if not any(is_under(key, prefix) for key in unsupported):
            # A command must not start to fail because Seedbed has learned the key.
            logger.warning("--allow %s: Seedbed supports this, so it is not ignored.", prefix)
    waived = [key for key in unsupported if any(is_under(key, prefix) for prefix in allowed)]
    for key in waived:
        finding = ledger.findings[canonical_keys[key]]
        note = f"Waived, so Seedbed ignores it. {finding.note}"
        ledger.findings[canonical_keys[key]] = finding._replace(status="changed", note=note)
    return waived


def _reject_python_source(path: Path, text: str, recipes: Collection[str]) -> None:
    """Raises `UnsupportedError`, naming any matching recipes, if the text is Python source."""
    if _PYTHON.search(text):
        defined = [name for name in _PYTHON.findall(text) if name]
        named = {*defined, *re.findall(r"""['"](\w+)['"]""", text)}
        named |= {recipe for marker, recipe in _RECIPE_MARKERS if marker in text}
        if matching := [name for name in recipes if name in named]:
            advice = f"These recipes match it: {', '.join(matching)}."
        else:
            defines = f" ({some_of(list(dict.fromkeys(defined)), 15)})" if defined else ""
            advice = f"No recipe matches what it defines{defines}. There are: {', '.join(recipes)}."
        raise UnsupportedError(
            f"{path}: is Python source, which Seedbed never runs to find a config. {advice} "
            "For a function of your own that returns an Experiment, write module:function."
        )
