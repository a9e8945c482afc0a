"""A stand-in for data, for measuring a recipe's speed and memory."""

from seedbed.config import setting
from seedbed.data.source import Record, Source, SourceConfig
from seedbed.errors import DataError


class Fake(SourceConfig):
    """Generated examples of the task's shapes, which `--fake-data` puts in every split."""

    examples: int = setting("The number of examples in the split.", gt=0, le=2**31 - 1)

    def open(self) -> Source:
        return _Fake(self.examples)


class _Fake(Source):
    is_fake = True

    def __init__(self, examples: int) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return self._examples

    def read(self, index: int) -> Record:
        raise DataError("Fake data has no records to read.")

    def place(self, index: int) -> str:
        return f"fake example {index}"

    def fingerprint(self) -> str:
        return f"fake {self._examples}"
