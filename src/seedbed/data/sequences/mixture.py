"""Several corpora as one split, in which each has a stated share of the sequences."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

import numpy as np

from seedbed.config import Config, setting
from seedbed.data.digests import digest_of
from seedbed.data.groups import groups_by_pattern
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.errors import DataError

MAX_REPEATS = 1000
"""The most times that an epoch of a mixture may be as long as all of its parts together."""


class MixturePart(Config):
    """One corpus of a mixture."""

    source: SourceConfig = setting("The corpus, in any format of text or token ids.")
    weight: float = setting("Its share of the sequences, relative to the other weights.", gt=0)


class MixtureConfig(SourceConfig):
    """Corpora that are mixed by weight. An epoch reads each once or more, to keep its share."""

    data_kind: ClassVar[str] = "text"
    default_recipe: ClassVar[str] = "quick_gpt"

    parts: tuple[MixturePart, ...] = setting(
        "The corpora and their weights. A tokenizer is trained on the first.", min_length=1
    )

    def open(self) -> "Mixture":
        for part in self.parts:
            if part.source.data_kind not in ("text", "tokens"):
                raise DataError(
                    f"A mixture takes text and token ids, and {part.source.type_name()} holds "
                    f"{part.source.data_kind}. Remove that part."
                )
        sources = [part.source.open() for part in self.parts]
        return Mixture(sources, [part.weight for part in self.parts])


class Mixture(Source):
    """The records of its parts one after another, repeated in proportion to the `weights`.

    Without weights, each record appears once.
    """

    def __init__(self, parts: Sequence[Source], weights: Sequence[float] | None = None) -> None:
        self.parts = parts
        self.weights = weights
        self.vocabulary = max((part.vocabulary or 0 for part in parts), default=0) or None

    def mapped(self, change: Callable[[Source], Source]) -> "Mixture":
        """Returns the same mixture of the parts as `change` turns them out."""
        return Mixture([change(part) for part in self.parts], self.weights)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def read(self, index: int) -> Record:
        number, record = self._locate(index)
        return self.parts[number].read(record)

    def key(self, index: int) -> str:
        number, record = self._locate(index)
        return f"{number}/{self.parts[number].key(record)}"

    def place(self, index: int) -> str:
        number, record = self._locate(index)
        return self.parts[number].place(record)

    def digests(self) -> np.ndarray | None:
        digests = [part.digests() for part in self.parts]
        known = [each for each in digests if each is not None]
        return self._repeated(known) if len(known) == len(digests) else None

    def target_digests(self) -> np.ndarray:
        return self._repeated(part.target_digests() for part in self.parts)

    def fingerprint(self) -> str:
        return self._combined(part.fingerprint() for part in self.parts)

    def content_fingerprint(self) -> str | None:
        fingerprints = [part.content_fingerprint() for part in self.parts]
        return None if None in fingerprints else self._combined(map(str, fingerprints))

    def units(self) -> Source:
        """Has no repeats, so that a holdout leaves no copy of a passage in training."""
        return _Units([part.units() for part in self.parts])

    def keeping(self, units: np.ndarray) -> "Mixture":
        masks = zip(self.parts, self._by_part(units), strict=True)
        return Mixture([part.keeping(mask) for part, mask in masks], self.weights)

    def records_touching(self, units: np.ndarray) -> np.ndarray:
        masks = zip(self.parts, self._by_part(units), strict=True)
        return self._repeated(part.records_touching(mask) for part, mask in masks)

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        """How many records each part has in an epoch. The part that repeats least is read once."""
        sizes = np.array([len(part) for part in self.parts])
        if self.weights is None:
            return sizes
        weights = np.array(self.weights)
        counts = np.where(sizes > 0, weights * (sizes / weights).max(), 0)
        if not counts.sum() <= MAX_REPEATS * sizes.sum():
            largest = self.parts[(sizes / weights).argmax()]
            raise DataError(
                f"{largest.place(0)}: its weight in the mixture is so small that an epoch would "
                f"repeat the data over {MAX_REPEATS:,} times. Raise it, or use less of that corpus."
            )
        return np.rint(counts).astype(np.int64)

    def _locate(self, index: int) -> tuple[int, int]:
        """Returns the part and its record. The repeats are spread evenly over a part."""
        ends = self._counts.cumsum()
        number = int(ends.searchsorted(index, "right"))
        count = int(self._counts[number])
        offset = int(index) - (int(ends[number]) - count)
        return number, offset * len(self.parts[number]) // count

    def _repeated(self, columns: Iterable[np.ndarray]) -> np.ndarray:
        """Turns a value for each record of each part into one for each record of the mixture."""
        pairs = zip(columns, self._counts, strict=True)
        return np.concatenate([x[np.arange(count) * len(x) // max(count, 1)] for x, count in pairs])

    def _by_part(self, units: np.ndarray) -> list[np.ndarray]:
        return np.split(
            units, np.cumsum([len(part.units()) for part in self.parts[:-1]], dtype=int)
        )

    def _combined(self, fingerprints: Iterable[str]) -> str:
        return f"{digest_of(self._counts.tobytes(), *map(str.encode, fingerprints)):016x}"


class _Units(Mixture):
    """The units of a mixture's parts, which a holdout divides as it would each part alone."""

    def __init__(self, parts: Sequence[Source]) -> None:
        super().__init__(parts)
        # A holdout takes its share of each label, and so of each corpus.
        labels: list[str] = []
        for number, part in enumerate(parts):
            labels += [str(number)] * len(part)
        self.labels = labels

    def units(self) -> Source:
        return self

    def groups(self, by: str | None) -> np.ndarray | None:
        if by is not None:  # A match may join the documents of several parts.
            keys = [part.key(index) for part in self.parts for index in range(len(part))]
            return groups_by_pattern(by, keys)
        numbers = []
        start = 0
        for part in self.parts:
            own = part.groups(None)
            if own is None:
                own = np.arange(len(part))
            numbers.append(start + np.unique(own, return_inverse=True)[1])
            start += len(part)
        return np.concatenate(numbers)
