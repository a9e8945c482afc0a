"""Generated problems that test a sequence model: copying a word, and adding two numbers."""

import abc
import itertools
import json
from typing import ClassVar, Self

import numpy as np
import pydantic

from seedbed.config import setting
from seedbed.data.digests import digest_of
from seedbed.data.source import Record, Source, SourceConfig

_MAX_LENGTH = 2**20


class _Problems(SourceConfig):
    """The settings that all generated problems have. Only an answer's tokens are scored."""

    data_kind: ClassVar[str] = "tokens"
    default_recipe: ClassVar[str] = "quick_reformer"

    examples: int = setting("The number of problems.", default=1_000_000, gt=0, le=2**31 - 1)
    seed: int = setting("Chooses the problems. Give each split its own.", default=0, ge=0)
    vocabulary: int = setting("The number of token ids.", default=13, ge=5, le=2**20)
    min_length: int = setting("The shortest length of a problem.", default=1, gt=0)
    max_length: int = setting("The longest length of a problem.", gt=0, le=_MAX_LENGTH)

    @abc.abstractmethod
    def draw(self, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        """Returns the tokens of a question and of its answer."""

    def open(self) -> Source:
        return _Generated(self)

    @pydantic.model_validator(mode="after")
    def _lengths_are_in_order(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError(f"min_length is {self.min_length}, which is above max_length.")
        return self


class CopyProblems(_Problems):
    """The Reformer's copy task, `0 WORD 0 WORD`. The lengths are those of the word."""

    reverse: bool = setting("Whether the answer is the word backwards.", default=False)

    def draw(self, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        length = rng.integers(self.min_length, self.max_length + 1)
        word = rng.integers(1, self.vocabulary - 1, length).tolist()
        return [0, *word, 0], word[::-1] if self.reverse else word


class AdditionProblems(_Problems):
    """Trax's addition task, `# A + B # SUM`, in base `vocabulary - 3` with the lowest digit first.

    The lengths are those of `A + B`, though Trax's rule also gives some that are shorter.
    """

    min_length: int = setting("The shortest length of a problem.", default=3, ge=3)

    def draw(self, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        base = self.vocabulary - 3
        least = (self.min_length - 1) // 2
        first_length = least + int(rng.integers((self.max_length - least + 1) // 2))
        second_length = 1 + int(rng.integers(max(self.max_length - first_length - 1, 1)))
        first, second = (_number(rng, length, base) for length in (first_length, second_length))
        total = _sum(first, second, base)
        # Id 0 is padding, so a digit's id is one higher.
        question = [base + 1, *first, base, *second, base + 1]
        return [x + 1 for x in question], [x + 1 for x in total]


def _number(rng: np.random.Generator, length: int, base: int) -> list[int]:
    """Returns random digits, of which the highest is not 0 unless it is the only one."""
    highest = rng.integers(1 if length > 1 else 0, base)
    return [*rng.integers(base, size=length - 1).tolist(), int(highest)]


def _sum(first: list[int], second: list[int], base: int) -> list[int]:
    digits, carry = [], 0
    for pair in itertools.zip_longest(first, second, fillvalue=0):
        carry, digit = divmod(sum(pair) + carry, base)
        digits.append(digit)
    return [*digits, carry] if carry else digits


class _Generated(Source):
    """Problems that are drawn as they are read, each from the seed and its index."""

    def __init__(self, problems: _Problems) -> None:
        self._problems = problems
        self.vocabulary = problems.vocabulary

    def __len__(self) -> int:
        return self._problems.examples

    def read(self, index: int) -> Record:
        question, answer = self._problems.draw(np.random.default_rng([self._problems.seed, index]))
        weights = np.repeat(np.array([0, 1], np.float32), [len(question), len(answer)])
        return {"tokens": np.array(question + answer, np.int64), "weights": weights}

    def place(self, index: int) -> str:
        return f"generated problem {index}"

    def fingerprint(self) -> str:
        settings = json.dumps(self._problems.to_tree(), sort_keys=True)
        return f"{digest_of(settings.encode()):016x}"

    def digests(self) -> None:
        """Returns None, since the settings identify the problems, and short ones must repeat."""
