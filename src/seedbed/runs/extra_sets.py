"""Decides what `eval` scores beyond a run's own splits, from its flags or the config."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from seedbed.config.overrides import is_affected, key_of
from seedbed.data import Source, SourceConfig
from seedbed.data.corrupted import CorruptedSet, corrupted_sets
from seedbed.data.discovery import discover
from seedbed.data.images import is_image
from seedbed.data.packed.discovery import packed_images_at
from seedbed.data.splits import DataConfig, Splits, url_in
from seedbed.errors import DataError, InputError, did_you_mean, some_of
from seedbed.experiment.config import Experiment
from seedbed.experiment.robustness import DataSet, FewShotSet
from seedbed.experiment.stored_config import refuse_masked_credentials
from seedbed.inference.inputs import InputFiles
from seedbed.task import Task

logger = logging.getLogger(__name__)

Folders = str | Path | Sequence[str | Path]
Opened = TypeVar("Opened")

_FEW_SHOT_HOLDOUT = 0.2
_SCORED_SPLITS = ("test", "validation")


class FewShotSplits(NamedTuple):
    """The opened splits of one few-shot data set."""

    train: Source
    test: Source
    ood: Source | None = None


class ExtraSets:
    """Opens each kind of set. A flag's value takes the place of the config's.

    `data` and `split` are the command's. They ask for one thing, so with either, the stored
    config's corrupted and few-shot sets are not scored.
    """

    def __init__(
        self,
        config: Experiment,
        task: Task,
        overrides: Sequence[str],
        data: str | Path | None,
        split: str | None,
    ) -> None:
        self._config, self._settings, self._task = config, config.eval, task
        self._keys = [key_of(each) for each in overrides]
        self._has_other_data = data is not None
        self._is_whole_run = data is None and split is None

    def ood(self, flag: Folders | None) -> dict[str, Source]:
        """Returns the out-of-distribution sets by name."""
        if flag:
            return {name: self._inputs(name) for name in _paths(flag)}
        if not self._settings.ood and self._is_overridden("ood_measures"):
            raise InputError("eval.ood_measures needs images to measure. Add --ood PATH.")
        return self._stated("ood", self._settings.ood, self._inputs)

    def corrupted(self, flag: str | Path | None) -> list[CorruptedSet]:
        """Returns a set for each corruption and severity."""
        formats, stated = self._config.task.formats, self._settings.corrupted
        if flag is not None:
            return corrupted_sets(Path(os.path.abspath(os.path.expanduser(flag))), formats)
        if stated and (self._is_whole_run or self._is_overridden("corrupted")):
            with self._opening("eval.corrupted", "eval.corrupted=null"):
                return corrupted_sets(Path(stated), formats)
        return []

    def soft_labels(self, flag: str | Path | None, scored: Sequence[str]) -> dict[str, Path]:
        """Returns the files of soft labels by the name of their split, among those `scored`."""
        if flag is not None:
            name = next((name for name in _SCORED_SPLITS if name in scored), scored[0])
            return {name: Path(flag).expanduser()}
        if self._has_other_data and not self._is_overridden("soft_labels"):
            return {}
        stated = self._settings.soft_labels
        if self._is_whole_run or self._is_overridden("soft_labels"):
            for name in stated.keys() - {*scored, *self._config.data.split_names}:
                hint = did_you_mean(name, scored)
                raise InputError(f"eval.soft_labels: there is no split {name}. {hint}")
        return {name: Path(file) for name, file in stated.items() if name in scored}

    def few_shot(self, flag: Folders | None, can_embed: bool) -> dict[str, FewShotSplits]:
        """Returns the few-shot data sets by name."""
        if flag:
            return {name: self._few_shot_splits(name) for name in _paths(flag)}
        stated = self._settings.few_shot.sets
        if self._is_overridden("few_shot"):
            if not stated and not self._is_overridden("few_shot", "sets"):
                raise InputError("eval.few_shot needs a data set. Add --few-shot PATH.")
        elif not self._is_whole_run:
            return {}
        elif stated and not can_embed:  # An ensemble has the config of its first member.
            logger.warning("eval.few_shot is left out, since this model has no embeddings.")
            return {}
        return self._stated("few_shot.sets", stated, self._few_shot_splits)

    def _is_overridden(self, *key: str) -> bool:
        """Returns whether the command sets this key of `eval`, a key in it, or one around it."""
        return is_affected(("eval", *key), self._keys)

    def _stated(
        self, key: str, sets: Mapping[str, Any], open_one: Callable[[Any], Opened]
    ) -> dict[str, Opened]:
        opened = {}
        for name, each in sets.items():
            # An imported config names the data that its author had, in the author's buckets.
            is_foreign = bool(self._config.imported) and not self._is_overridden(*key.split("."))
            with self._opening(f"eval.{key}.{name}", f"'eval.{key}={{}}'", is_foreign):
                if is_foreign and (url := _url_of(each)):
                    raise DataError(
                        f"{url}: Seedbed opens no bucket that an imported config names."
                    )
                opened[name] = open_one(each)
        return opened

    @contextlib.contextmanager
    def _opening(self, key: str, workaround: str, may_be_absent: bool = False) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not may_be_absent:
                raise DataError(f"{key}: {error} To go on without it, add {workaround}.") from None
            logger.warning("%s is left out. %s", key, error)

    def _inputs(self, stated: DataSet) -> Source:
        """Opens a data set whose labels are not needed. Any folder of images is one."""
        if isinstance(stated, str) and "://" not in stated:
            if not os.path.exists(stated):
                raise InputError(f"{stated}: no such folder or file. Give a folder of images.")
            files = self._task.input_files(Path(stated)) if os.path.isdir(stated) else []
            # A picture for the README may lie beside the shards of a data set.
            if files and not (is_image(files[0]) and packed_images_at(Path(stated))):
                return InputFiles(files, self._task)
        return self._split(stated, _SCORED_SPLITS)

    def _split(self, stated: DataSet, preferred: Sequence[str]) -> Source:
        """Opens a source, or at a path the first of the `preferred` splits or else the only one."""
        if isinstance(stated, SourceConfig):
            refuse_masked_credentials({"eval": stated.to_tree()})
            return stated.open()
        found = discover(stated, self._config.task.formats)
        name = next((name for name in preferred if name in found), None)
        if name is None and len(found) > 1:
            raise DataError(f"{stated}: holds several sets: {some_of(list(found))}. Give one.")
        return found[name or next(iter(found))].open()

    def _few_shot_splits(self, stated: str | FewShotSet) -> FewShotSplits:
        if isinstance(stated, FewShotSet):
            return FewShotSplits(
                self._split(stated.train, ["train"]),
                self._split(stated.test, _SCORED_SPLITS),
                None if stated.ood is None else self._inputs(stated.ood),
            )
        found = discover(stated, self._config.task.formats)
        if (train := found.get("train") or found.get("")) is None:
            raise DataError(f"{stated}: has no train split to take the shots from. Add one.")
        if test := next((found[name] for name in _SCORED_SPLITS if name in found), None):
            return FewShotSplits(train.open(), test.open())
        logger.info("%s has one split, so a fifth of it is held out and scored.", stated)
        splits = Splits(DataConfig(train=train, holdout=_FEW_SHOT_HOLDOUT))
        return FewShotSplits(splits["train"], splits["validation"])


def _paths(flag: Folders) -> list[str]:
    return [os.fspath(x) for x in ([flag] if isinstance(flag, str | os.PathLike) else flag)]


def _url_of(stated: DataSet | FewShotSet) -> str | None:
    if isinstance(stated, str):
        return stated if "://" in stated else None
    return url_in(stated)
