"""Reports the outcome of an import: the status of each key, and the experiment or the error."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, get_args

from seedbed.config import Choice, Config
from seedbed.config.base import plain
from seedbed.config.yaml_io import dump_yaml
from seedbed.errors import ConfigError, SeedbedError, UnsupportedError, some_of
from seedbed.experiment.config import Experiment
from seedbed.importers.grids import Grid, command_for, points_of
from seedbed.importers.ledger import Finding, Status


@dataclasses.dataclass(frozen=True)
class ImportReport:
    """The result of importing one foreign config.

    Attributes:
        dialect: The format of the file: `axlearn`, `model_garden`, `trax` or
            `uncertainty_baselines`.
        base: The Model Garden experiment that the file overrides, or the trainer of Uncertainty
            Baselines that it is for, if any.
        findings: One finding per key, in the order of the file.
        assumed: The upstream defaults that were used, each with its value and a note.
        result: The translated experiment, or the error that stopped the import.
        sweep: The grids of the sweep that the file defines, each with the values of its keys.
    """

    dialect: str
    base: str | None
    findings: list[Finding]
    assumed: dict[str, tuple[Any, str]]
    result: Experiment | SeedbedError
    sweep: list[Grid] = dataclasses.field(default_factory=list)

    @property
    def experiment(self) -> Experiment:
        """Returns the translated experiment, or raises the error that stopped the import."""
        if isinstance(self.result, SeedbedError):
            raise self.result
        return self.result

    def summary(self) -> str:
        """Returns one line with the dialect and the number of keys that have each status."""
        counts = collections.Counter(finding.status for finding in self.findings)
        listed = ", ".join(f"{counts[status]} {status}" for status in get_args(Status))
        if self.base:
            return f"{self.dialect}, on {self.base}: {listed}"
        return f"{self.dialect}: {listed}"

    def sweep_commands(self, arguments: Sequence[str]) -> list[str]:
        """Returns a shell command for each grid. `arguments` are the file and its flags."""
        return [command_for(grid, arguments) for grid in self.sweep]

    def to_tree(self) -> dict[str, Any]:
        """Returns the report, without its result, as plain data for JSON."""
        fields = ("key", "line", "value", "status", "note")
        return {
            "dialect": self.dialect,
            "base": self.base,
            "findings": [
                {name: getattr(finding, name) for name in fields} for finding in self.findings
            ],
            "assumed": [
                {"key": key, "value": value, "note": note}
                for key, (value, note) in self.assumed.items()
            ],
            "sweep": points_of(self.sweep),
        }

    def to_yaml(self) -> str:
        """Returns the experiment as YAML, omitting the settings that have their default values."""
        return dump_yaml({"version": self.experiment.version} | _without_defaults(self.experiment))


def unsupported_keys_error(findings: list[Finding]) -> SeedbedError | None:
    """Returns an error that lists every unsupported key, or None if there are none."""
    unsupported = [finding for finding in findings if finding.status == "unsupported"]
    if not unsupported:
        return None
    lines = [f"{finding.place}: {finding.key}: {finding.note}" for finding in unsupported]
    listed = some_of(lines, 200, "\n")
    if all(finding.is_typo for finding in unsupported):
        return ConfigError(listed)
    return UnsupportedError(f"{listed}\nChange these keys, or ignore one with --allow KEY.")


def _without_defaults(value: Any) -> Any:
    if isinstance(value, Config):
        fields = type(value).model_fields
        changed = {
            name: _without_defaults(item) for name, item in value if item != fields[name].default
        }
        if not isinstance(value, Choice):
            return changed
        return {"type": value.type_name(), **changed} if changed else value.type_name()
    if isinstance(value, dict):
        return {name: _without_defaults(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    return plain(value)
