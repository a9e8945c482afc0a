"""The account of an import: a foreign config's keys, what became of each, and the new settings."""

import contextlib
import difflib
import functools
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import pydantic

from seedbed.config.yaml_io import Document
from seedbed.errors import ConfigError

Status = Literal["unsupported", "changed", "mapped", "inert"]


class Entry(NamedTuple):
    """One leaf of a foreign config."""

    key: str
    value: Any
    place: str
    line: int | None = None


class Finding(NamedTuple):
    key: str
    line: int | None
    value: Any
    status: Status
    note: str
    place: str
    is_misspelt: bool = False


def is_under(key: str, prefix: str) -> bool:
    return key == prefix or key.startswith((f"{prefix}.", f"{prefix}["))


class Ledger:
    """`defaults` are the leaves that upstream has where the file is silent."""

    def __init__(self, source: str, entries: list[Entry], as_upstream: bool) -> None:
        self.source, self.as_upstream = source, as_upstream
        self.entries = {entry.key: entry for entry in entries}
        """By the name that the tables use. An entry's own key is the file's spelling."""
        self.defaults: Mapping[str, Any] = {}
        self.allowed: Sequence[str] = ()
        self.min_devices = 1
        self.draft = Document({}, {(): source})
        self.mistakes: list[str] = []
        self.findings: dict[str, Finding] = {}
        self.repeated: list[Finding] = []
        self.assumed: dict[str, tuple[Any, str]] = {}
        self._known: set[str] = set()
        self._last_words: list[tuple[str, Status, str]] = []

    def __getitem__(self, prefix: str) -> "Section":
        return Section(self, prefix)

    def value_of(self, key: str, default: Any) -> Any:
        self._known.add(key)
        return self.entries[key].value if key in self.entries else self.defaults.get(key, default)

    def place_of(self, key: str) -> str:
        return self.entries[key].place if key in self.entries else self.source

    def misspelling_of(self, key: str) -> Entry | None:
        """What the file has in place of a key that it lacks, if that is nearly the same."""
        if key in self.entries:
            return None
        strange = (x for x in self.entries if x not in self._known and x not in self.defaults)
        return next((self.entries[x] for x in strange if _nearest(x, [key]) == key), None)

    def settle(self, key: str, status: Status, note: str, value: Any = None) -> None:
        """A later word replaces an earlier one, unless that was `unsupported`."""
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

    def last_word(self, prefix: str, status: Status, note: str) -> None:
        """For the keys under a prefix that are `mapped` when all have been read."""
        self._last_words.append((prefix, status, note))

    def set_again(self, entry: Entry) -> None:
        note = "It is set again further down, and the later one counts."
        self.repeated.append(
            Finding(entry.key, entry.line, entry.value, "inert", note, entry.place)
        )

    @contextlib.contextmanager
    def collecting_mistakes(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.mistakes.append(str(error))

    def close(self) -> None:
        """Accounts for the keys that nothing has asked for."""
        for prefix, status, note in self._last_words:
            for key in self[prefix].stated():
                if key in self.findings and self.findings[key].status == "mapped":
                    self.settle(key, status, note)
        known = sorted({*self._known, *self.defaults})
        for key, entry in self.entries.items():
            if key in self.findings:
                continue
            if entry.value in (None, {}) and any(is_under(other, key) for other in known):
                self.settle(key, "inert", "It is an empty section.")
                continue
            nearest = _nearest(key, known)
            spelt = self.entries[nearest].key if nearest in self.entries else nearest
            hint = f" Did you mean {spelt}?" if nearest else ""
            self.settle(key, "unsupported", f"Seedbed does not know this key.{hint}")
            self.findings[key] = self.findings[key]._replace(is_misspelt=bool(nearest))


class Section:
    """The keys under a prefix. `target` is the Seedbed key that one of them goes into."""

    def __init__(self, ledger: Ledger, prefix: str) -> None:
        self.ledger, self.prefix = ledger, prefix

    def __getitem__(self, name: str) -> "Section":
        return Section(self.ledger, self.key(name))

    def key(self, name: str) -> str:
        joint = "." if self.prefix and name and name[0] != "[" else ""
        return f"{self.prefix}{joint}{name}"

    def stated(self, name: str = "") -> list[str]:
        """The file's own keys, at or under a name."""
        return [key for key in self.ledger.entries if is_under(key, self.key(name))]

    @property
    def is_set(self) -> bool:
        """Whether an optional section is there, in the file or else by default."""
        if stated := self.stated():
            return stated != [self.prefix] or self.get("") is not None
        return any(key.startswith(f"{self.prefix}.") for key in self.ledger.defaults)

    def get(self, name: str, kind: Any = Any, default: Any = None) -> Any:
        """The value, checked against the annotation `kind`. It settles nothing."""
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
            wanted = error.errors()[0]["msg"].removeprefix("Input should be ").partition(",")[0]
            fault = (
                "is not set" if value is None else f"must be {wanted}, not {reprlib.repr(value)}"
            )
            raise ConfigError(f"{self.ledger.place_of(key)}: {key} {fault}.") from None

    def put(self, target: str, value: Any, name: str = "") -> None:
        """Sets a Seedbed key. A fault in it is then reported at the key `name`."""
        *parents, last = path = tuple(target.split("."))
        node = self.ledger.draft.tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
        self.ledger.draft.places[path] = (
            f"{self.ledger.place_of(self.key(name))} ({self.key(name)})"
        )

    def map(self, name: str, target: str, kind: Any = Any, default: Any = None) -> Any:
        """The value, which the caller works into `target`."""
        value = self.get(name, kind, default)
        self.ledger.settle(self.key(name), "mapped", target, value)
        return value

    def copy(self, name: str, target: str, kind: Any, default: Any = None) -> Any:
        self.put(target, value := self.map(name, target, kind, default), name)
        return value

    def choose(self, name: str, target: str, table: Mapping[Any, Any], default: Any = None) -> Any:
        """What the table has for the value. For any other, its first entry stands in."""
        value = self.map(name, target, Any, default)
        if any(value == choice for choice in table):
            return table[value]
        choices = ", ".join(str(choice) for choice in table if choice is not None)
        self.unsupported(name, f"Seedbed has no {reprlib.repr(value)} here. It has: {choices}.")
        return next(iter(table.values()))

    def only(self, name: str, *accepted: Any, lacking: str = "") -> None:
        """A key that is either off, or at the one value that upstream's own models have."""
        value = self.get(name, Any, accepted[0])
        if value in accepted and self.stated(name) in ([], [self.key(name)]):
            self.inert(
                "It is off." if lacking else "It is the standard form, the only one here.", name
            )
        elif lacking:
            self.unsupported(name, f"Seedbed has no {lacking}.")
        else:
            self.unsupported(name, f"Seedbed has only {accepted[0]!r} here.")

    def despite_upstream(self, name: str, target: str, kind: Any, neutral: Any) -> Any:
        """For a setting that upstream accepts and ignores: the value to act on."""
        value = self.get(name, kind, neutral)
        if value == neutral:
            self.inert("Upstream ignores it, and at this value it asks for nothing.", name)
        elif self.ledger.as_upstream:
            self.inert("Upstream ignores it.", name)
        else:
            self.changed(name, f"Upstream ignores it. Seedbed applies it, as {target}.")
            return value
        return neutral

    def inert(self, reason: str, *names: str) -> None:
        self._settle_all("inert", reason, names or ("",))

    def inert_by_table(self, names_by_reason: Mapping[str, str]) -> None:
        for reason, names in names_by_reason.items():
            self.inert(reason, *names.split())

    def changed(self, name: str, note: str) -> None:
        self._settle_all("changed", note, [name])

    def unsupported(self, name: str, note: str) -> None:
        self._settle_all("unsupported", note, [name])

    def _settle_all(self, status: Status, note: str, names: Any) -> None:
        for name in names:
            for key in self.stated(name) or [self.key(name)]:
                self.ledger.settle(key, status, note, self.ledger.value_of(key, None))


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind, config=pydantic.ConfigDict(allow_inf_nan=False))


def _nearest(key: str, known: list[str]) -> str | None:
    """A known key that differs in one part, and there only a little."""
    parts = key.split(".")
    for place, part in enumerate(parts):
        before = "".join(f"{each}." for each in parts[:place])
        names = {x.removeprefix(before).partition(".")[0] for x in known if x.startswith(before)}
        if part not in names:
            by_folded = {name.lower(): name for name in sorted(names)}
            folded = difflib.get_close_matches(part.lower()[:200], by_folded, 1, 0.8)
            close = [by_folded[name] for name in folded]
            return ".".join([*parts[:place], *close, *parts[place + 1 :]]) if close else None
    return None
