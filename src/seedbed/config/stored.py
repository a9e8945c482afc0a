"""Type names that come from a stored run or export, and so are not imported without a check."""

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn, Self

import pydantic

from seedbed.config.imports import imported_object, is_reference
from seedbed.config.modules import is_seedbed
from seedbed.config.trust import has_consent, import_stored
from seedbed.errors import InputError

Need = Literal["required", "optional", "unused"]
"""A required type must be imported, an optional one is if possible, and an unused one is not."""


@dataclasses.dataclass(frozen=True)
class ImportPolicy:
    """How the types in one part of a stored config are treated."""

    need: Need = "required"
    run: Path | None = None
    """The local run folder that holds the config."""
    trusted: bool = dataclasses.field(default_factory=has_consent)


class StoredName(str):
    """A `module:Class` from a stored config. It keeps its policy wherever its tree is copied."""

    policy: ImportPolicy

    def __new__(cls, text: str, policy: ImportPolicy) -> Self:
        name = super().__new__(cls, text)
        name.policy = policy
        return name

    def __getnewargs__(self) -> tuple[Any, ...]:
        return str(self), self.policy

    def load(self, family: type[pydantic.BaseModel]) -> object:
        """Returns the named class, or a placeholder if it is neither available nor required."""
        policy = self.policy
        if policy.need == "required":
            return import_stored(str(self), policy.run, policy.trusted)
        reason = "it is not imported for reading."
        try:
            member = None
            if policy.need == "optional" or is_seedbed(self):
                member = import_stored(str(self), policy.run, policy.trusted)
            elif self.partition(":")[0] in sys.modules:
                member = imported_object(str(self))
            if isinstance(member, type) and issubclass(member, family):
                return member
        except ValueError as error:
            reason = str(error)
        return self.placeholder(family, reason)

    def placeholder(self, family: type[pydantic.BaseModel], reason: str) -> type["Placeholder"]:
        """Returns a member of the family whose abstract methods raise an error with `reason`."""

        def refuse(*_: Any, **__: Any) -> NoReturn:
            raise InputError(f"The type {self} cannot be used: {reason}")

        members = dict.fromkeys(family.__abstractmethods__, refuse) | {"__module__": __name__}
        placeholder: Any = type("NotImported", (Placeholder, family), members)
        placeholder.stored_name = self
        placeholder.family = family
        return placeholder


class Placeholder:
    """Stands in for a config whose class was not imported. It keeps the settings as stored."""

    stored_name: ClassVar[StoredName]
    family: ClassVar[type[pydantic.BaseModel]]

    @classmethod
    def type_name(cls) -> str:
        """Returns the name that the stored config gives."""
        return cls.stored_name

    @classmethod
    def holding(cls, settings: dict[str, Any]) -> Self:
        """Returns an instance with these settings. Fields of the family's base class are parsed."""
        model: Any = cls
        known = {}
        for name in cls.family.model_fields.keys() & settings.keys():
            with contextlib.suppress(pydantic.ValidationError):  # A subclass may redefine it.
                annotation: Any = cls.family.model_fields[name].annotation
                known[name] = pydantic.TypeAdapter(annotation).validate_python(settings[name])
        placeholder = model.model_construct()
        vars(placeholder).update(known, _settings=settings)
        return placeholder

    def to_tree(self) -> dict[str, Any]:
        """Returns the settings exactly as they were stored."""
        return {"type": self.stored_name, **copy.deepcopy(vars(self)["_settings"])}

    def __eq__(self, other: object) -> bool:
        return hasattr(other, "to_tree") and self.to_tree() == other.to_tree()

    def __hash__(self) -> int:
        return hash(self.stored_name)


def marked(tree: Any, policy: ImportPolicy) -> Any:
    """Returns a copy in which every string of the form `module:name` is a `StoredName`."""
    if isinstance(tree, dict):
        return {key: marked(value, policy) for key, value in tree.items()}
    if isinstance(tree, list):
        return [marked(value, policy) for value in tree]
    return StoredName(tree, policy) if isinstance(tree, str) and is_reference(tree) else tree


def stored_names(tree: Any) -> Iterator[StoredName]:
    """Yields every `StoredName` in a tree."""
    if isinstance(tree, StoredName):
        yield tree
    elif isinstance(tree, Mapping):
        yield from stored_names(list(tree.values()))
    elif isinstance(tree, list):
        for value in tree:
            yield from stored_names(value)
