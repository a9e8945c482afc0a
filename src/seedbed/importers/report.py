"""The outcome of an import."""

import collections
import dataclasses
from typing import Any, get_args

from seedbed.config import Choice, Config
from seedbed.config.base import plain
from seedbed.config.yaml_io import dump_yaml
from seedbed.errors import ConfigError, SeedbedError, UnsupportedError, some_of
from seedbed.experiment.config import Experiment
from seedbed.importers.ledger import Finding, Status


@dataclasses.dataclass(frozen=True)
class ImportReport:
    dialect: str
    base: str | None
    findings: list[Finding]
    """One for each key of the file, in its order."""
    assumed: dict[str, tuple[Any, str]]
    """Upstream's defaults that count, each with where it went."""
    result: Experiment | SeedbedError

    @property
    def experiment(self) -> Experiment:
        """Raises the refusal, if the import was refused."""
        if isinstance(self.result, SeedbedError):
            raise self.result
        return self.result

    def summary(self) -> str:
        counts = collections.Counter(finding.status for finding in self.findings)
        listed = ", ".join(f"{counts[status]} {status}" for status in get_args(Status))
        return f"{self.dialect}{f', on {self.base}' if self.base else ''}: {listed}"

    def to_tree(self) -> dict[str, Any]:
        fields = ("key", "line", "value", "status", "note")
        return {
            "dialect": self.dialect,
            "base": self.base,
            "findings": [{name: getattr(x, name) for name in fields} for x in self.findings],
            "assumed": [{"key": k, "value": x, "note": n} for k, (x, n) in self.assumed.items()],
        }

    def to_yaml(self) -> str:
        """Without the settings that are at their defaults."""
        return dump_yaml({"version": self.experiment.version} | _without_defaults(self.experiment))


def refusal(findings: list[Finding]) -> SeedbedError | None:
    refused = [finding for finding in findings if finding.status == "unsupported"]
    if not refused:
        return None
    listed = some_of([f"{x.place}: {x.key}: {x.note}" for x in refused], 200, "\n")
    if all(finding.is_misspelt for finding in refused):
        return ConfigError(listed)
    return UnsupportedError(f"{listed}\nChange these, or go on without one: --allow KEY.")


def _without_defaults(value: Any) -> Any:
    if isinstance(value, Config):
        fields = type(value).model_fields
        own = {name: _without_defaults(x) for name, x in value if x != fields[name].default}
        if not isinstance(value, Choice):
            return own
        return {"type": value.type_name(), **own} if own else value.type_name()
    if isinstance(value, dict):
        return {name: _without_defaults(item) for name, item in value.items()}
    return [_without_defaults(item) for item in value] if isinstance(value, tuple) else plain(value)
