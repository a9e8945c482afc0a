"""The two base classes of every config."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self, get_args

import pydantic
from pydantic_core import InitErrorDetails, PydanticCustomError, PydanticUndefined

from seedbed.config.imports import import_object, is_reference
from seedbed.config.modules import is_seedbed
from seedbed.config.stored import Placeholder, StoredName
from seedbed.credentials import Secret, redact_tree
from seedbed.errors import did_you_mean

Tree = dict[str, Any]
"""A config as plain dicts, lists and scalars."""

Share = Annotated[float, pydantic.Field(ge=0, lt=1)]
"""A rate or a probability that is at least 0 and less than 1."""


def setting(description: str, *, default: Any = PydanticUndefined, **limits: Any) -> Any:
    """Declares a config field. `limits` are pydantic's: `ge`, `gt`, `min_length` and so on."""
    return pydantic.Field(default, description=description, **limits)


class Config(pydantic.BaseModel):
    """The base class of frozen, validated settings. Unknown keys are an error."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    alternatives: ClassVar[tuple[str, ...]] = ()
    """Fields of which exactly one is set. An override of one clears the others."""

    outdated_by: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Fields that a run fills in from others. A change to one of those others clears them."""

    particular: ClassVar[tuple[str, ...]] = ()
    """Fields whose values would mean something else to another type, so none inherits them."""

    def replace(self, **changes: Any) -> Self:
        """Returns a validated copy with some fields changed."""
        if any(changes.get(name) is not None for name in self.alternatives):
            changes = dict.fromkeys(self.alternatives) | changes
        origins = changes.keys() & itertools.chain(*self.outdated_by.values())
        changed = [name for name in origins if changes[name] != getattr(self, name)]
        return type(self)(**(dict(self) | self.cleared_by(changed) | changes))

    @classmethod
    def cleared_by(cls, changed: Collection[object]) -> dict[str, None]:
        """Returns None for each field that is out of date once these fields have changed."""
        return {
            name: None
            for name, origins in cls.outdated_by.items()
            if any(origin in changed for origin in origins)
        }

    def to_tree(self) -> Tree:
        """Returns every field as plain data, from which `model_validate` rebuilds the config."""
        return {name: plain(value) for name, value in self}

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        shown = redact_tree({"type": type(self).__module__ + ":", **vars(self)})
        is_builtin = is_seedbed(type(self).__module__)
        for name, value in super().__repr_args__():
            yield name, redact_tree(value) if is_builtin else shown.get(name, value)

    def inert_settings(self) -> dict[str, str]:
        """Returns the fields that other settings leave without effect, each with the reason.

        The user is warned only about those that differ from their defaults. A field of a nested
        config is named with dots.
        """
        return {}

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _refuse_true_as_a_number(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, bool) for item in items):
            accepted = set(_leaf_types(cls.model_fields[str(info.field_name)].annotation))
            if accepted & {int, float} and bool not in accepted:
                raise ValueError("expected a number, not true or false.")
        return value

    @pydantic.model_validator(mode="after")
    def _require_one_alternative(self) -> Self:
        chosen = [name for name in self.alternatives if getattr(self, name) is not None]
        if self.alternatives and len(chosen) != 1:
            *others, last = self.alternatives
            raise ValueError(f"set exactly one of {', '.join(others)} and {last}.")
        return self


class Choice(Config):
    """A family of configs, among which `type:` selects by short name or by `module:Class`.

    The family's base class defines `types`, the table of built-in names.
    """

    types: ClassVar[Mapping[str, str]]

    @classmethod
    def select(cls, name: object) -> type[Self]:
        """Returns the member of this family that `name` selects, or raises ValueError."""
        if name is None:
            raise ValueError(f"is missing. Choose from: {', '.join(cls.types)}, or module:Class.")
        reference = cls.types.get(str(name), str(name))
        if "<locals>" in reference:
            raise ValueError(f"define {name} at the top of its module, so that a run can find it.")
        if not is_reference(reference):
            raise ValueError(f"{name} is not a known type. {did_you_mean(str(name), cls.types)}")
        member = name.load(cls) if isinstance(name, StoredName) else import_object(reference)
        if not (isinstance(member, type) and issubclass(member, cls)):
            raise ValueError(f"{name} must be a subclass of {cls.__module__}.{cls.__name__}.")
        if missing := sorted(member.__abstractmethods__):
            raise ValueError(f"{name} must define {', '.join(missing)}.")
        return member

    @classmethod
    def type_name(cls) -> str:
        """Returns the value of `type:` that selects this class: a short name or `module:Class`."""
        reference = f"{cls.__module__}:{cls.__qualname__}"
        return next((name for name, known in cls.types.items() if known == reference), reference)

    @classmethod
    def is_family(cls) -> bool:
        """Returns whether this is the base class of a family, which defines `types`."""
        return "types" in vars(cls)

    def to_tree(self) -> Tree:
        return {"type": self.type_name(), **super().to_tree()}

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _validate_as_selected_type(cls, value: Any, validate: Any) -> Any:
        if isinstance(value, Placeholder) and isinstance(value, cls):
            return value
        if isinstance(value, str):
            value = {"type": value}
        if not isinstance(value, dict) or not (cls.is_family() or "type" in value):
            return validate(value)
        try:
            member = cls.select(value.get("type"))
        except ValueError as error:
            mistake = PydanticCustomError("bad_type", "{cause}", {"cause": str(error)})
            details = InitErrorDetails(type=mistake, loc=("type",), input=value)
            raise pydantic.ValidationError.from_exception_data(cls.__name__, [details]) from None
        settings = {key: item for key, item in value.items() if key != "type"}
        if issubclass(member, Placeholder):
            return member.holding(settings)
        try:
            return member.model_validate(settings)
        except pydantic.ValidationError as error:
            name = value["type"]
            if not isinstance(name, StoredName) or name.policy.need == "required":
                raise
            reason = f"its stored settings are no longer valid: {error.errors()[0]['msg']}."
            return name.placeholder(cls, reason).holding(settings)


def plain(value: Any) -> Any:
    """Converts a config, or any value in one, to plain dicts, lists and scalars."""
    if isinstance(value, Config):
        return value.to_tree()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, pydantic.SecretStr):
        return Secret(value.get_secret_value())
    if isinstance(value, StoredName | Secret):
        return value
    return _ANY.dump_python(value, mode="json")


def _leaf_types(annotation: Any) -> Iterator[Any]:
    arguments = get_args(annotation)
    if not arguments and isinstance(annotation, type | bool):
        yield bool if isinstance(annotation, bool) else annotation
    for argument in arguments:
        yield from _leaf_types(argument)


_ANY: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(Any)
