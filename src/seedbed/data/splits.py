"""A run's data: its named splits, and how they are opened."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import pydantic

from seedbed.config import Config, Share, setting
from seedbed.data.holdout import hold_out
from seedbed.data.source import Source, SourceConfig
from seedbed.errors import DataError, did_you_mean

STANDARD_SPLITS = ("train", "validation", "test")


class DataConfig(Config):
    train: SourceConfig | None = setting("The training split. `--data` sets it.", default=None)
    validation: SourceConfig | None = setting("What training is scored on.", default=None)
    test: SourceConfig | None = setting(
        "Scored by `seedbed eval`, and in training only if there is no validation.", default=None
    )
    extra: dict[str, SourceConfig] = setting("More splits to evaluate on, by name.", default={})
    holdout: Share = setting(
        "The share of each training class that becomes the validation split.", default=0.0
    )
    train_examples: int | None = setting(
        "The training split's size, filled in when it is opened. With it, `check` can turn epochs "
        "into steps without the data.",
        default=None,
        gt=0,
    )
    max_unreadable: float = setting(
        "The share of a split, rounded up, that may be corrupt before the run stops.",
        default=0.1,
        ge=0,
        le=1,
    )
    workers: int | None = setting(
        "Threads that decode. Unset: one a core, up to 32.", default=None, gt=0, le=1024
    )

    @property
    def sources(self) -> dict[str, SourceConfig]:
        standard = {name: getattr(self, name) for name in STANDARD_SPLITS}
        return {name: source for name, source in standard.items() if source} | self.extra

    @property
    def split_names(self) -> list[str]:
        names = {*self.sources, *(["validation"] if self.holdout else [])}
        return [name for name in (*STANDARD_SPLITS, *self.extra) if name in names]

    @pydantic.model_validator(mode="after")
    def _each_split_has_one_origin(self) -> Self:
        if self.holdout and self.validation:
            raise ValueError(
                "set holdout to 0 or validation to null: each gives the validation split."
            )
        if taken := [name for name in self.extra if name in STANDARD_SPLITS]:
            raise ValueError(f"write data.{taken[0]}, not data.extra.{taken[0]}.")
        return self


def settings_for(sources: Mapping[str, SourceConfig]) -> dict[str, Any]:
    """The changes to a `DataConfig` that make it read these splits and no others."""
    standard = {name: sources.get(name) for name in STANDARD_SPLITS}
    extra = {name: source for name, source in sources.items() if name not in standard}
    return {**standard, "extra": extra, "holdout": 0.0, "train_examples": None}


class Splits:
    """Opens each split when it is first asked for."""

    def __init__(
        self, config: DataConfig, records_of: Callable[[Source], Source] = lambda source: source
    ) -> None:
        self.config, self._records_of = config, records_of
        self._opened: dict[str, Source] = {}

    def __getitem__(self, name: str) -> Source:
        if name not in self._opened:
            source = self._open(name)
            if len(source) == 0:
                cure = " Add examples, or set data.holdout=0." if self.config.holdout else ""
                raise DataError(f"The {name} split is empty.{cure}")
            self._opened[name] = source
        return self._opened[name]

    def holding_out(self, share: float) -> "Splits":
        """For splits that hold nothing out yet. It saves listing the training files again."""
        splits = Splits(self.config.replace(holdout=share), self._records_of)
        splits._train_and_validation = hold_out(self["train"], share)
        return splits

    def _open(self, name: str) -> Source:
        if self.config.holdout and name in ("train", "validation"):
            return self._train_and_validation[name == "validation"]
        return self._records_of(self._source(name).open())

    @functools.cached_property
    def _train_and_validation(self) -> tuple[Source, Source]:
        return hold_out(self._records_of(self._source("train").open()), self.config.holdout)

    def _source(self, name: str) -> SourceConfig:
        if source := self.config.sources.get(name):
            return source
        if name == "train":
            raise DataError("The config names no training data. Give --data PATH, or data.train.")
        raise DataError(f"There is no split {name}. {did_you_mean(name, self.config.split_names)}")
