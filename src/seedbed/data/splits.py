"""The settings that name a run's splits, and the class that opens them."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pydantic

from seedbed.config import Config, Share, setting
from seedbed.data.digests import is_among
from seedbed.data.holdout import Groups, hold_out_by_name
from seedbed.data.membership import MAX_TRAINED, NO_DIGESTS, Membership, union
from seedbed.data.records.shards import allowing_missing_shards
from seedbed.data.source import Source, SourceConfig, Subset
from seedbed.data.split_names import STANDARD_SPLITS
from seedbed.data.workers.choice import WorkerType
from seedbed.errors import DataError, did_you_mean
from seedbed.plurals import counted

logger = logging.getLogger(__name__)

Purpose = Literal["start", "resume", "evaluate"]

_LATE = 0.75
"""A test split is a forecast if half of it is later than this share of the training data."""
ExamplesOf = Callable[[Source, Callable[[], Source]], Source]
"""See `TaskConfig.examples_of`."""


class DataConfig(Config):
    """The `data` section of a config: the splits, the holdout and how they are read."""

    train: SourceConfig | None = setting("The training split. `--data` sets it.", default=None)
    validation: SourceConfig | None = setting(
        "The split that is scored during training.", default=None
    )
    test: SourceConfig | None = setting(
        "The split that `seedbed eval` scores. Training scores it only if there is no validation "
        "split.",
        default=None,
    )
    extra: dict[str, SourceConfig] = setting("More splits to evaluate on, by name.", default={})
    holdout: Share = setting(
        "The share of each training class that becomes the validation split.", default=0.0
    )
    fold: int | None = setting(
        "For cross-validation, the part of the training data that becomes the validation split, "
        "counted from 0. It takes the place of `validation` and `holdout`.",
        default=None,
        ge=0,
    )
    folds: int = setting("The number of parts that `fold` chooses from.", default=5, ge=2, le=1000)
    group_by: str | None = setting(
        "Examples that share this stay on one side of the holdout or fold: a column's name, or a "
        "regular expression over file names, such as `patient(\\d+)`. If unset, the clips or "
        "frames of one recording are grouped.",
        default=None,
        min_length=1,
    )
    train_examples: int | None = setting(
        "The training split's size, filled in when it is opened. With it, `check` can turn epochs "
        "into steps without the data.",
        default=None,
        gt=0,
    )
    open_urls: bool = setting(
        "Whether a split may be read from an object store. An imported config that names a bucket "
        "turns it off, since the bucket is often its author's. `--data` turns it on.",
        default=True,
    )
    max_unreadable: float = setting(
        "The share of a split, rounded up, that may be corrupt before the run stops.",
        default=0.1,
        ge=0,
        le=1,
    )
    workers: int | None = setting(
        "The number of threads or processes that make each host's batches. If unset, about one "
        "per core, up to 32 threads or 64 processes.",
        default=None,
        gt=0,
        le=1024,
    )
    worker_type: WorkerType = setting(
        "Whether threads or processes make the batches, which are the same either way. auto "
        "takes processes on Linux with an accelerator and at least six cores.",
        default="auto",
    )

    @property
    def held_out_share(self) -> float:
        """The share of the training data that `fold` or `holdout` takes for validation."""
        return self.holdout if self.fold is None else 1 / self.folds

    @property
    def sources(self) -> dict[str, SourceConfig]:
        """The splits that have a source of their own, by name."""
        standard = {name: getattr(self, name) for name in STANDARD_SPLITS}
        if self.fold is not None:
            del standard["validation"]
        return {name: source for name, source in standard.items() if source} | self.extra

    @property
    def split_names(self) -> list[str]:
        """The names of all splits, including a held-out validation split."""
        names = set(self.sources)
        if self.held_out_share:
            names.add("validation")
        return [name for name in (*STANDARD_SPLITS, *self.extra) if name in names]

    def inert_settings(self) -> dict[str, str]:
        if self.fold is not None:
            return dict.fromkeys(("validation", "holdout"), "data.fold gives the validation split")
        inert = {"folds": "data.fold is not set"}
        return inert if self.holdout else inert | {"group_by": "nothing is held out"}

    @pydantic.model_validator(mode="after")
    def _each_split_has_one_origin(self) -> Self:
        if self.holdout and self.validation:
            raise ValueError(
                "set holdout to 0 or validation to null: each gives the validation split."
            )
        if self.fold is not None and self.fold >= self.folds:
            raise ValueError(
                f"fold is {self.fold}, but the {self.folds} folds count from 0 to "
                f"{self.folds - 1}. For more, set data.folds."
            )
        if taken := [name for name in self.extra if name in STANDARD_SPLITS]:
            raise ValueError(f"write data.{taken[0]}, not data.extra.{taken[0]}.")
        return self


def settings_for(sources: Mapping[str, SourceConfig]) -> dict[str, Any]:
    """Returns the changes to a `DataConfig` that make it read these splits and no others."""
    standard = {name: sources.get(name) for name in STANDARD_SPLITS}
    extra = {name: source for name, source in sources.items() if name not in standard}
    return {**standard, "extra": extra, "holdout": 0.0, "train_examples": None, "open_urls": True}


class _Parts(NamedTuple):
    train: Source
    validation: Source
    membership: Membership
    """The earlier membership, with the digests of these two parts added."""


class Splits:
    """Opens each split when it is first asked for.

    `earlier` lists the examples that the weights have already seen: in this run before it stopped,
    or in the run that they come from. It keeps the holdout unchanged, and no trained example ever
    enters the holdout.
    """

    def __init__(
        self,
        config: DataConfig,
        records_of: Callable[[Source], Source] = lambda source: source,
        earlier: Membership | None = None,
        purpose: Purpose = "start",
        opened: Mapping[str, Source] | None = None,
        examples_of: ExamplesOf = lambda split, train: split,
    ) -> None:
        self.config = config
        self._records_of = records_of
        self._earlier = earlier or Membership()
        self._purpose = purpose
        self._stored = dict(opened or {})
        self._examples_of = examples_of
        self._examples: dict[str, Source] = {}

    def __getitem__(self, name: str) -> Source:
        if name not in self._examples:
            self._examples[name] = self._examples_of(self._part(name), lambda: self._part("train"))
        if not len(self._examples[name]):
            raise DataError(f"The {name} split has nothing to score. Give other data.")
        return self._examples[name]

    def _part(self, name: str) -> Source:
        if self.config.held_out_share and name == "train":
            source = self._parts.train
        elif self.config.held_out_share and name == "validation":
            source = self._parts.validation
        else:
            source = self.stored(name)
        if len(source):
            return source
        if self.config.held_out_share and name == "validation":
            raise DataError(
                "None of the examples that the run held out is left in its data, and any other "
                "may be an edited copy of a trained one. Restore the data, or give a validation "
                "split of its own."
            )
        raise DataError(f"The {name} split is empty.")

    def stored(self, name: str) -> Source:
        """Returns a split as its files hold it, before any part is held out."""
        if name not in self._stored:
            # A run that began before missing shards were refused goes on without them.
            with allowing_missing_shards(self._earlier.is_migrated):
                self._stored[name] = self._records_of(self._source(name).open())
        return self._stored[name]

    def holding_out(self, share: float) -> "Splits":
        """Returns the same splits with another holdout, without listing any files again."""
        config = self.config.replace(holdout=share)
        return Splits(
            config, self._records_of, self._earlier, self._purpose, self._stored, self._examples_of
        )

    @functools.cached_property
    def membership(self) -> Membership:
        """The trained and held-out examples, which a run that trains on these splits stores."""
        if self.config.held_out_share:
            return self._parts.membership
        units = self._units(self["train"])
        digests = units.digests() if len(units) <= MAX_TRAINED else None
        trained = None if digests is None else union(digests, self._earlier.trained)
        return dataclasses.replace(
            self._earlier, trained=trained, held_out=NO_DIGESTS, share=0.0, fold=None, by_name=None
        )

    def overlap(self, name: str) -> np.ndarray | None:
        """Returns a mask of the split's records that training also has, or None if unknown."""
        source = self[name]
        trained = (self._earlier if self._purpose == "evaluate" else self.membership).trained
        if trained is None:
            return None
        units = self._units(source)
        digests = units.digests()
        if digests is None:
            return None
        is_trained = is_among(digests, trained)
        return is_trained if units is source else source.records_touching(is_trained)

    @functools.cached_property
    def _parts(self) -> _Parts:
        """The training data, divided into its trained and held-out parts."""
        whole = self.stored("train")
        earlier = self._earlier
        config = self.config
        if not len(whole):
            raise DataError("The train split is empty.")
        rule = (config.held_out_share, config.fold, config.group_by)
        is_same_rule = (earlier.share, earlier.fold, earlier.group_by) == rule
        if is_same_rule and earlier.by_name and earlier.by_name == names_and_content(whole):
            return _Parts(*hold_out_by_name(whole, earlier.share), earlier)
        if is_same_rule and earlier.held_out is None:
            raise DataError(
                "Which examples were held out is not known: the model has no list of them, and its "
                "training data cannot be found unchanged. Restore the data, or score other data "
                "with --data PATH. To train further, start a new run with init.weights set to "
                "this one."
            )
        if not is_same_rule and self._purpose == "evaluate":
            raise DataError(
                "The held-out examples were chosen when the run was trained. Leave out the "
                "override of data.holdout, data.fold or data.group_by."
            )

        units = self._units(whole)
        groups = Groups(units, config.group_by)
        trained = NO_DIGESTS if earlier.trained is None else earlier.trained
        held_out = NO_DIGESTS if earlier.held_out is None else earlier.held_out
        was_trained = is_among(groups.digests, trained)
        was_held = is_among(groups.digests, held_out)
        is_new_data = self._purpose == "start" and not (was_trained | was_held).any()
        if is_same_rule and not is_new_data:
            is_held = was_held & ~was_trained
            # A new frame of a held-out recording must not be trained on. Neither is it scored,
            # since no hash can tell a new example from an edited copy of a trained one.
            is_trained = was_trained | ~groups.spread(is_held)
            is_future = self._future_of_a_fold(units, is_held) & ~was_trained
            present = [x[~is_future] for x in (groups.digests, is_held, is_trained, was_trained)]
            self._log_changes(len(held_out), *present)
            is_trained &= ~is_future
        elif config.fold is not None:
            times = self._holdout_times(units)
            is_trained, is_held = groups.fold(config.fold, config.folds, trained, times)
        else:
            is_held = groups.choose(config.holdout, trained, held_out, self._holdout_times(units))
            is_trained = ~is_held
        # What is absent now is held out no longer: an edited form of it may be trained on.
        membership = dataclasses.replace(
            earlier,
            trained=union(trained, groups.digests[is_trained]),
            held_out=union(groups.digests[is_held]),
            share=config.held_out_share,
            fold=config.fold,
            group_by=config.group_by,
            by_name=None,
        )
        if units is whole and whole.units() is not whole:
            train = Subset(whole, np.flatnonzero(is_trained))
            return _Parts(train, Subset(whole, np.flatnonzero(is_held)), membership)
        return _Parts(whole.keeping(is_trained), whole.keeping(is_held), membership)

    def _future_of_a_fold(self, units: Source, is_held: np.ndarray) -> np.ndarray:
        """Returns a mask of the other units that are not before the period of a fold."""
        times = None if self.config.fold is None else self._holdout_times(units)
        if times is None:
            return np.zeros(len(units), bool)
        return ~is_held & (times >= times[is_held].min(initial=np.inf))

    def _holdout_times(self, train: Source) -> np.ndarray | None:
        """Returns the times by which the latest examples are held out, or None to draw at random.

        Validation should be like the test. If that is no forecast, holding out the latest examples
        would only keep the model from learning about their users and items.
        """
        times = train.times()
        if times is None or not (train.has_inferred_times and self.config.test):
            return times
        with contextlib.suppress(DataError):  # Whatever scores the split reports its faults.
            of_test = self.stored("test").times()
            if of_test is not None and np.nanmedian(of_test) < np.nanquantile(times, _LATE):
                logger.info(
                    "The test split has the training data's period, so the holdout does too."
                )
                return None
        return times

    def _log_changes(
        self,
        held_before: int,
        digests: np.ndarray,
        held: np.ndarray,
        trained: np.ndarray,
        was_trained: np.ndarray,
    ) -> None:
        gone = held_before - len(union(digests[held]))
        if gone:
            logger.info("Gone or edited: %s.", counted(gone, "held-out example"))
        if self._purpose != "evaluate":
            if unused := np.count_nonzero(~held & ~trained):
                logger.info("Left out: %s of held-out groups.", counted(int(unused), "new example"))
        elif new := np.count_nonzero(~held & ~was_trained):
            logger.info(
                "New or edited since training, and so not in the validation split: %s. To score "
                "such data, give it alone as --data.",
                counted(int(new), "example"),
            )

    def _units(self, source: Source) -> Source:
        return source if self._earlier.by_record else source.units()

    def _source(self, name: str) -> SourceConfig:
        if source := self.config.sources.get(name):
            # A task may consult the training split to read another.
            if not self.config.open_urls and (url := url_in(source) or url_in(self.config.train)):
                raise DataError(
                    f"{url}: Seedbed opens no data in a bucket that an imported config names. Add "
                    "--data PATH, or set data.open_urls=true if you have access to it."
                )
            return source
        if name == "train":
            raise DataError("The config names no training data. Give --data PATH, or data.train.")
        raise DataError(f"There is no split {name}. {did_you_mean(name, self.config.split_names)}")


def url_in(source: Config | None) -> str | None:
    """Returns the first URL among a source's settings, if there is one."""
    for _, value in source or ():
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, str) and "://" in each:
                return each
            if isinstance(each, Config) and (url := url_in(each)):
                return url
    return None


def names_and_content(source: Source) -> str:
    """Returns a fingerprint that changes with any record's name, label or content."""
    return f"{source.fingerprint()} {source.content_fingerprint()}"
