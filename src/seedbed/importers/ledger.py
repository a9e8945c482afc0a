"""Tracks what happens to every key of a foreign config while it is translated.

A dialect's parser flattens the file into `Entry` leaves and puts them in a `Ledger`. Its readers
then go through the keys with `Section` views, write Seedbed settings into `Ledger.draft`, and give
each key one status:

- `mapped`: it goes into a Seedbed setting.
- `inert`: it cannot affect the results.
- `changed`: Seedbed deliberately behaves differently.
- `unsupported`: it stops the import. This is also the status of a key that no reader handles.

"Upstream" always means the framework that the file was written for.
"""

import contextlib
import copy
import difflib
import functools
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pydantic

from seedbed.config.yaml_io import Document
from seedbed.errors import ConfigError
from seedbed.importers.grids import Grid
from seedbed.importers.reasons import STANDARD_VALUE

Status = Literal["unsupported", "changed", "mapped", "inert"]


class Entry(NamedTuple):
    """One leaf of a foreign config. `place` is its location in messages, such as `run.yaml:14`."""

    key: str
    value: Any
    place: str
    line: int | None = None


class Finding(NamedTuple):
    """The status of one key, with a note that names its Seedbed setting or gives the reason."""

    key: str
    line: int | None
    value: Any
    status: Status
    note: str
    place: str
    is_typo: bool = False


def is_under(key: str, prefix: str) -> bool:
    """Returns whether `key` is `prefix` itself or is nested inside it."""
    return key == prefix or key.startswith((f"{prefix}.", f"{prefix}["))


class Ledger:
    """The state of one import: the file's keys, their statuses and the Seedbed config so far.

    Attributes:
        source: The name of the file, for messages.
        as_upstream: Whether to reproduce upstream's quirks instead of correcting them.
        entries: The file's leaves, by the canonical key that readers use. `Entry.key` keeps the
            file's own spelling.
        defaults: Upstream's values for the keys that the file omits.
        allowed: The keys and sections given to `--allow`.
        min_devices: A lower bound on the number of devices that the run will have.
        draft: The Seedbed config being built, with the origin of each setting.
        errors: Error messages, collected so that they can be reported together.
        findings: The status of each key, by canonical key.
        extra_findings: Findings for text that is not in `entries`, such as an overwritten
            duplicate.
        assumed: The upstream defaults that were used, each with its value and a note.
        kept_with_new_data: The task's settings that `--data` may not reset, as it does those
            that were written for a file's own data.
        sweep: The grids of the sweep that the file defines beside its config, if any.
    """

    def __init__(self, source: str, entries: list[Entry], as_upstream: bool) -> None:
        self.source = source
        self.as_upstream = as_upstream
        self.entries = {entry.key: entry for entry in entries}
        self.defaults: Mapping[str, Any] = {}
        self.allowed: Sequence[str] = ()
        self.min_devices = 1
        self.draft = Document({}, {(): source})
        self.errors: list[str] = []
        self.findings: dict[str, Finding] = {}
        self.extra_findings: list[Finding] = []
        self.assumed: dict[str, tuple[Any, str]] = {}
        self.kept_with_new_data: set[str] = set()
        self.sweep: list[Grid] = []
        self._known: set[str] = set()
        self._mapped_overrides: list[tuple[str, Status, str]] = []

    def __getitem__(self, prefix: str) -> "Section":
        return Section(self, prefix)

    def value_of(self, key: str, default: Any) -> Any:
        """Returns the file's value, or else upstream's default, or else `default`."""
        self._known.add(key)
        return self.entries[key].value if key in self.entries else self.defaults.get(key, default)

    def place_of(self, key: str) -> str:
        """Returns a key's location for messages, or the file name if the file omits the key."""
        return self.entries[key].place if key in self.entries else self.source

    def is_overridden(self, key: str) -> bool:
        """Returns whether a key has its value from the command line."""
        return self.place_of(key).startswith("override ")

    def misspelling_of(self, key: str) -> Entry | None:
        """Returns the entry that looks like a typo for a missing `key`, if there is one."""
        if key in self.entries:
            return None
        for name, entry in self.entries.items():
            is_unknown = name not in self._known and name not in self.defaults
            if is_unknown and _closest_key(name, [key]) == key:
                return entry
        return None

    def record(self, key: str, status: Status, note: str, value: Any = None) -> None:
        """Sets the status of a key, replacing any earlier status except `unsupported`.

        If the file omits the key, `value` is the default that applies, and it is listed in
        `assumed` when it affects the run.
        """
        self._known.add(key)
        if key in self.findings and self.findings[key].status == "unsupported":
            return
        if entry := self.entries.get(key):
            self.findings[key] = Finding(
                entry.key, entry.line, entry.value, status, note, entry.place
            )
        elif status == "unsupported":
            self.findings[key] = Finding(key, None, value, status, note, self.source)
        elif status != "inert" and value is not None:
            self.assumed[key] = value, note

    def override_mapped(self, prefix: str, status: Status, note: str) -> None:
        """Replaces the status of the keys under `prefix` that are `mapped` when `close` runs."""
        self._mapped_overrides.append((prefix, status, note))

    def record_overwritten(self, entry: Entry) -> None:
        """Reports an entry as inert because the file sets the same key again later."""
        note = "It is set again further down, and the later value is used."
        self.extra_findings.append(
            Finding(entry.key, entry.line, entry.value, "inert", note, entry.place)
        )

    @contextlib.contextmanager
    def collecting_errors(self) -> Iterator[None]:
        """Catches a `ConfigError` and adds it to `errors`, so that the import can continue."""
        try:
            yield
        except ConfigError as error:
            self.errors.append(str(error))

    def close(self) -> None:
        """Applies `override_mapped`, then gives a status to every key that no reader handled."""
        for prefix, status, note in self._mapped_overrides:
            for key in self[prefix].stated():
                if key in self.findings and self.findings[key].status == "mapped":
                    self.record(key, status, note)
        known = sorted({*self._known, *self.defaults})
        for key, entry in self.entries.items():
            if key in self.findings:
                continue
            if entry.value in (None, {}) and any(is_under(other, key) for other in known):
                self.record(key, "inert", "It is an empty section.")
                continue
            nearest = _closest_key(key, known)
            hint = ""
            if nearest:
                spelling = self.entries[nearest].key if nearest in self.entries else nearest
                hint = f" Did you mean {spelling}?"
            self.record(key, "unsupported", f"Seedbed does not know this key.{hint}")
            self.findings[key] = self.findings[key]._replace(is_typo=bool(nearest))


class Section:
    """A view of the keys under one prefix, through which readers translate them.

    In its methods, `name` is a foreign key relative to the prefix, `target` is the dotted Seedbed
    setting that it goes into, and `kind` is a type annotation that the value must match. For
    example, this copies `trainer.train_steps` to `train.steps` and marks it as `mapped`:

    `ledger["trainer"].copy("train_steps", "train.steps", int)`
    """

    def __init__(self, ledger: Ledger, prefix: str) -> None:
        self.ledger = ledger
        self.prefix = prefix

    def __getitem__(self, name: str) -> "Section":
        return Section(self.ledger, self.key(name))

    def key(self, name: str) -> str:
        """Returns the full key for `name`. An empty name stands for the section itself."""
        separator = "." if self.prefix and name and name[0] != "[" else ""
        return f"{self.prefix}{separator}{name}"

    def stated(self, name: str = "") -> list[str]:
        """Returns the keys that the file itself sets at or under `name`."""
        return [key for key in self.ledger.entries if is_under(key, self.key(name))]

    @property
    def is_set(self) -> bool:
        """Returns whether an optional section is present, in the file or else by default."""
        if stated := self.stated():
            return stated != [self.prefix] or self.get("") is not None
        return any(key.startswith(f"{self.prefix}.") for key in self.ledger.defaults)

    def get(self, name: str, kind: Any = Any, default: Any = None) -> Any:
        """Returns the value, checked against `kind`, without giving the key a status."""
        key = self.key(name)
        value = self.ledger.value_of(key, default)
        try:
            if isinstance(value, bool) and kind not in (Any, bool, bool | None):
                raise ConfigError(f"{self.ledger.place_of(key)}: {key} cannot be true or false.")
            return _adapter(kind).validate_python(value)
        except pydantic.ValidationError as error:
            if typo := self.ledger.misspelling_of(key):
                raise ConfigError(
                    f"{typo.place}: {typo.key} is set, but {key} is not. Did you mean {key}?"
                ) from None
            if value is None:
                problem = "is not set"
            else:
                wanted = error.errors()[0]["msg"].removeprefix("Input should be ").partition(",")[0]
                problem = f"must be {wanted}, not {reprlib.repr(value)}"
            raise ConfigError(f"{self.ledger.place_of(key)}: {key} {problem}.") from None

    def put(self, target: str, value: Any, name: str = "") -> None:
        """Writes a Seedbed setting.

        If it is invalid, the error points at the foreign key `name`.
        """
        path = tuple(target.split("."))
        *parents, last = path
        node = self.ledger.draft.tree
        for parent in parents:
            node = node.setdefault(parent, {})
        # Later writes and overrides change the draft in place, and readers pass their constants.
        node[last] = copy.deepcopy(value)
        key = self.key(name)
        self.ledger.draft.places[path] = f"{self.ledger.place_of(key)} ({key})"
        if parents == ["task"] and type(value) is int and self.ledger.is_overridden(key):
            self.ledger.kept_with_new_data.add(target)

    def map(self, name: str, target: str, kind: Any = Any, default: Any = None) -> Any:
        """Marks a key as `mapped` and returns its value.

        The caller converts it and writes `target`.
        """
        value = self.get(name, kind, default)
        self.ledger.record(self.key(name), "mapped", target, value)
        return value

    def copy(self, name: str, target: str, kind: Any, default: Any = None) -> Any:
        """Marks a key as `mapped`, writes its value to `target` unchanged, and returns it."""
        value = self.map(name, target, kind, default)
        self.put(target, value, name)
        return value

    def choose(self, name: str, target: str, table: Mapping[Any, Any], default: Any = None) -> Any:
        """Marks a key as `mapped` and returns the entry of `table` for its value.

        A value that is not in the table is `unsupported`. The first entry is then returned, so that
        the rest of the file can still be checked.
        """
        value = self.map(name, target, Any, default)
        if any(value == choice for choice in table):
            return table[value]
        choices = ", ".join(str(choice) for choice in table if choice is not None)
        self.unsupported(
            name, f"Seedbed has no {reprlib.repr(value)} here. It supports: {choices}."
        )
        return next(iter(table.values()))

    def copy_choice(
        self, name: str, target: str, table: Mapping[Any, Any], default: Any = None
    ) -> Any:
        """Writes the entry that `choose` returns to `target`, and returns it."""
        value = self.choose(name, target, table, default)
        self.put(target, value, name)
        return value

    def require(self, name: str, *accepted: Any, feature: str = "") -> None:
        """Marks a key as `inert` if it has an accepted value, and as `unsupported` otherwise.

        The first accepted value is the default. If the key turns on something that Seedbed lacks,
        `feature` names it for the note.
        """
        value = self.get(name, Any, accepted[0])
        if value in accepted and self.stated(name) in ([], [self.key(name)]):
            self.inert("It is off." if feature else STANDARD_VALUE, name)
        elif feature:
            self.unsupported(name, f"Seedbed has no {feature}.")
        else:
            self.unsupported(name, f"Seedbed supports only {accepted[0]!r} here.")

    def ignored_upstream(self, name: str, target: str, kind: Any, neutral: Any) -> Any:
        """Returns the value to use for a setting that upstream accepts but ignores.

        Seedbed applies the file's value, and reports the key as `changed` unless that is `neutral`,
        the value that upstream behaves as. With `--as-upstream` it returns `neutral`.
        """
        value = self.get(name, kind, neutral)
        if self.ledger.as_upstream:
            self.inert("Upstream ignores it.", name)
        elif value == neutral:
            if self.stated(name):  # It is not inert, since another value would be applied.
                self._record_all("mapped", target, [name])
        else:
            self.changed(name, f"Upstream ignores it. Seedbed applies it as {target}.")
            return value
        return neutral

    def inert(self, reason: str, *names: str) -> None:
        """Marks the keys at or under each name as `inert`.

        Without names, it marks the whole section.
        """
        self._record_all("inert", reason, names or ("",))

    def inert_by_table(self, names_by_reason: Mapping[str, str]) -> None:
        """Marks keys as `inert`, given a mapping from each reason to space-separated names."""
        for reason, names in names_by_reason.items():
            self.inert(reason, *names.split())

    def changed(self, name: str, note: str) -> None:
        """Marks the keys at or under `name` as `changed`."""
        self._record_all("changed", note, [name])

    def unsupported(self, name: str, note: str) -> None:
        """Marks the keys at or under `name` as `unsupported`."""
        self._record_all("unsupported", note, [name])

    def _record_all(self, status: Status, note: str, names: Sequence[str]) -> None:
        for name in names:
            for key in self.stated(name) or [self.key(name)]:
                self.ledger.record(key, status, note, self.ledger.value_of(key, None))


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind, config=pydantic.ConfigDict(allow_inf_nan=False))


def _closest_key(key: str, known: list[str]) -> str | None:
    """Returns `key` with its first unknown part corrected, if a known name is close enough."""
    parts = key.split(".")
    for index, part in enumerate(parts):
        parent = "".join(f"{each}." for each in parts[:index])
        siblings = {
            other.removeprefix(parent).partition(".")[0]
            for other in known
            if other.startswith(parent)
        }
        if part in siblings:
            continue
        by_lowercase = {name.lower(): name for name in sorted(siblings)}
        matches = difflib.get_close_matches(part.lower()[:200], by_lowercase, n=1, cutoff=0.8)
        if not matches:
            return None
        return ".".join([*parts[:index], by_lowercase[matches[0]], *parts[index + 1 :]])
    return None
