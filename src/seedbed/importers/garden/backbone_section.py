"""A view of one backbone's keys, for the readers of each type of backbone."""

from collections.abc import Mapping
from typing import Any

from seedbed.importers.garden.parse import leaves
from seedbed.importers.ledger import Section


class BackboneSection:
    """The section of one type of backbone, whose keys go into `task.backbone`.

    A file may select a backbone that its base experiment lacks, so each has its own defaults.
    """

    def __init__(self, section: Section, defaults: Mapping[str, Any]) -> None:
        self.section = section
        self.defaults = {".".join(path): value for path, value in leaves(defaults)}

    def put(self, target: str, value: Any, name: str = "") -> None:
        """Writes a setting of the backbone."""
        self.section.put(f"task.backbone.{target}", value, name)

    def map(self, name: str, target: str, kind: Any) -> Any:
        """Marks a key as `mapped`, and returns its value or upstream's default."""
        return self.section.map(name, f"task.backbone.{target}", kind, self.defaults[name])

    def copy(self, name: str, target: str, kind: Any) -> Any:
        """Copies a key to a setting of the backbone, and returns its value."""
        return self.section.copy(name, f"task.backbone.{target}", kind, self.defaults[name])

    def copy_rate(self, name: str, target: str) -> float:
        """Copies a rate for which null means 0, and returns it."""
        rate = self.map(name, target, float | None) or 0
        self.put(target, rate, name)
        return rate

    def choose(self, name: str, target: str, table: Mapping[Any, Any]) -> Any:
        """Marks a key as `mapped`, and returns the table's entry for it."""
        return self.section.choose(name, f"task.backbone.{target}", table, self.defaults[name])

    def copy_choice(self, name: str, target: str, table: Mapping[Any, Any]) -> Any:
        """Writes the table's entry for a key to a setting of the backbone, and returns it."""
        return self.section.copy_choice(name, f"task.backbone.{target}", table, self.defaults[name])
