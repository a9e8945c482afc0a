"""The two classes that every task implements."""

import abc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from flax import nnx
from jax import Array

from seedbed.config import Choice
from seedbed.config.base import Tree
from seedbed.data import Batch, Example, Fetch, Record, Source, SourceConfig
from seedbed.data.discovery import LABELLED_IMAGES, Formats
from seedbed.errors import InputError
from seedbed.metrics import Mean, Metric
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task.warm_start import WarmStart


class TaskConfig(Choice):
    types: ClassVar[Mapping[str, str]] = {
        "classification": "seedbed.tasks.classification.config:ClassificationConfig",
        "retinanet": "seedbed.tasks.detection.retinanet.config:RetinaNetConfig",
        "mask_rcnn": "seedbed.tasks.detection.rcnn.config:MaskRcnnConfig",
        "yolo": "seedbed.tasks.detection.yolo.config:YoloConfig",
        "sequence": "seedbed.tasks.sequence.config:SequenceConfig",
        "video": "seedbed.tasks.classification.video.config:VideoConfig",
        "ranking": "seedbed.tasks.ranking.config:RankingConfig",
    }

    formats: ClassVar[Formats] = LABELLED_IMAGES
    """What `--data` looks for."""

    training_only: ClassVar[tuple[str, ...]] = ()
    """Fields that evaluation never reads, so that `eval` refuses to override them."""

    evaluation_only: ClassVar[tuple[str, ...]] = ()
    """Fields that training never reads, so that a resumed run may change them."""

    warm_start: ClassVar[WarmStart] = WarmStart()
    """What `init.weights` adopts from its source, and what it matches by name."""

    ensemble_type: ClassVar[str | None] = None
    """The `module:Class` of the task that `--with` makes of several of these, if there is one."""

    @abc.abstractmethod
    def build(self) -> "Task": ...

    @classmethod
    def ensemble_of(cls, members: Sequence[tuple[str, "TaskConfig"]]) -> "TaskConfig":
        """Joins several tasks into one. Each comes with its run's name, for messages.

        An `ensemble_type` overrides this. It keeps the tasks in a field called `members`, and
        their models at the paths `members/NUMBER`.
        """
        for name, task in members:
            if task.ensemble_type is None:
                raise InputError(f"{name}: is no classifier, and only those form an ensemble.")
        return TaskConfig.select(members[0][1].ensemble_type).ensemble_of(members)

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Fits the task's settings to the format of `--data`, before any override applies."""
        return

    def records_of(self, source: Source) -> Source:
        """The source as the task counts its examples: a long text is many."""
        return source

    def reader(self, train: SourceConfig | None) -> Callable[[Source], Source]:
        """`records_of`, for a task that needs the training split to tell how to read the others."""
        return self.records_of

    def for_data(self, train: Source) -> Self:
        """Fills in what comes from the training split, which is then stored with the run."""
        return self

    def without_data(self, replacement: Source) -> Self:
        """Forgets what came from other data, when `--data` replaces it."""
        return self

    def for_scoring(self, source: Source) -> Self:
        """Adapts the settings that must fit the split being scored, such as limits on objects."""
        return self

    def with_labels_spelt_as(self, split: Source) -> Self:
        """Returns a published model's task with its classes named as the split names them."""
        return self

    def for_fake_data(self) -> Self:
        """Makes up what `for_data` would fill in."""
        return self


class Task(abc.ABC):
    """One kind of problem. It has no train step: it supplies the parts of the shared one."""

    # On the host, in background threads.

    @abc.abstractmethod
    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        """Prepares record `index`, and may fetch others. All randomness must come from `rng`.

        A record that is decoded only here may raise UnreadableRecordError here.
        """

    @abc.abstractmethod
    def blank_example(self) -> Example:
        """Gives every example's shapes and dtypes, and fills the padding rows."""

    def for_evaluation(self) -> "Task":
        """Another task, if the examples then have other shapes. It only makes batches."""
        return self

    def fake_example(self, rng: np.random.Generator) -> Example:
        """For `--fake-data`. By default, the blank with noise for its floating-point values."""
        return {
            name: rng.random(x.shape).astype(x.dtype) if x.dtype.kind == "f" else x
            for name, x in self.blank_example().items()
        }

    def fake_batch(self, rng: np.random.Generator, size: int) -> Batch | None:
        """A whole training batch at once, where single examples would be too slow."""
        return None

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        """Work on whole columns. A host sees only its own rows, so none may depend on another."""
        return batch

    # On the device, compiled. Rows where `batch["valid"]` is false must count for nothing.

    @abc.abstractmethod
    def build_model(self, rngs: nnx.Rngs) -> nnx.Module: ...

    def mix_batch(self, batch: Batch, key: Array) -> Batch:
        """Work across the rows of the whole training batch, such as mixup."""
        return batch

    def lookups(self, batch: Batch) -> dict[str, Array]:
        """The rows that the batch reads from embedding tables, by the table's parameter path.

        The model then holds `table[rows]` in place of each of these tables. One that is declared
        with `nn.table` must be named here, and can be updated sparsely.
        """
        return {}

    @abc.abstractmethod
    def forward(self, model: Any, batch: Batch, mode: Mode) -> Any:
        """Computes in `mode.dtype`. The methods below get its outputs in float32."""

    @abc.abstractmethod
    def loss(self, outputs: Any, batch: Batch) -> dict[str, Mean]:
        """Named terms, each a sum and its weight. The loss is the sum of their means."""

    def training_scores(self, outputs: Any, batch: Batch) -> dict[str, Mean]:
        """Cheap measures of a training batch, for the log."""
        return {}

    @abc.abstractmethod
    def metrics(self, outputs: Any, batch: Batch) -> dict[str, Metric]: ...

    @abc.abstractmethod
    def predictions(self, outputs: Any, batch: Batch) -> dict[str, Array]:
        """Arrays with a row for each example."""

    # On the host, before and after.

    @property
    def labels(self) -> tuple[str, ...]:
        """Class names by id, for a task that has classes."""
        return ()

    def check_split(self, source: Source) -> None:
        """Raises DataError, before anything compiles, if the task cannot use this source."""
        return

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        """From the metrics of a whole evaluation set."""
        return {name: np.asarray(metric.compute()).tolist() for name, metric in metrics.items()}

    def scores_against(self, metrics: Mapping[str, Metric], source: Source) -> Scores:
        """For scores that need more of the records than fits a batch, which `id` finds again."""
        return self.scores(metrics)

    def score_names(self, metrics: Mapping[str, Metric]) -> list[str]:
        """Of the single numbers among the scores. `metrics` have real shapes and no real values."""
        return [name for name, value in self.scores(metrics).items() if isinstance(value, float)]

    def input_files(self, folder: Path) -> list[str]:
        """The files that `predict` takes from a folder."""
        raise InputError(f"{folder}: is a folder. Name the files in it.")

    def read_input(self, file: Path) -> Record:
        """A file given to `predict`, as a record without targets."""
        raise InputError(f"{type(self).__name__} does not predict from files.")

    def rows_in(self, file: Path) -> Source | None:
        """In place of `read_input`, for a task whose files each hold many examples."""
        return None

    def examples_in(self, values: Any) -> Source:
        """What `predict` was given in place of files: an array, a list of them, or a table."""
        raise InputError(f"{type(self).__name__} predicts only from files.")

    def for_export(self) -> "Task":
        """Another task with the same model, if a deployed one should predict more."""
        return self

    def preprocessing(self) -> Scores:
        """Stored with an export: how its inputs are made, for a program without Seedbed."""
        return {}

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        """One row of `predictions`, as `predict` reports it."""
        return {name: value.tolist() for name, value in prediction.items()}
