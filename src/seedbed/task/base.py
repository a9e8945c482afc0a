"""The two classes that every task implements."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np
from flax import nnx
from jax import Array

from seedbed.config import Choice
from seedbed.config.base import Tree
from seedbed.data import Batch, Example, Fetch, Record, Source, SourceConfig
from seedbed.data.formats import Formats
from seedbed.data.image_decoding import ImageDecoding
from seedbed.data.image_discovery import LABELLED_IMAGES
from seedbed.errors import InputError
from seedbed.metrics import Mean, Metric
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task.warm_start import WarmStart


class TaskConfig(Choice):
    """The settings of a task, which `build` turns into a `Task`.

    A config is frozen, so the methods that fit it to some data return a changed copy.
    """

    types: ClassVar[Mapping[str, str]] = {
        "classification": "seedbed.tasks.classification.config:ClassificationConfig",
        "retinanet": "seedbed.tasks.detection.retinanet.config:RetinaNetConfig",
        "mask_rcnn": "seedbed.tasks.detection.rcnn.config:MaskRcnnConfig",
        "yolo": "seedbed.tasks.detection.yolo.config:YoloConfig",
        "detr": "seedbed.tasks.detection.detr.config:DetrConfig",
        "sequence": "seedbed.tasks.sequence.config:SequenceConfig",
        "video": "seedbed.tasks.classification.video.config:VideoConfig",
        "ranking": "seedbed.tasks.ranking.config:RankingConfig",
    }

    formats: ClassVar[Formats] = LABELLED_IMAGES
    """The data formats that `--data` looks for."""

    training_only: ClassVar[tuple[str, ...]] = ()
    """Fields that evaluation never reads, so that `eval` refuses to override them."""

    evaluation_only: ClassVar[tuple[str, ...]] = ()
    """Fields that training never reads, so that a resumed run may change them."""

    scoring_only: ClassVar[tuple[str, ...]] = ()
    """Fields that change a loss or a score but no prediction, so that `predict` refuses them."""

    max_report_examples: ClassVar[int] = 5_000
    """The most examples that `seedbed report` runs, unless `--max-examples` is given."""

    published_batch_size: ClassVar[int] = 16
    """The batch size of a published model, which has no run to take one from."""

    warm_start: ClassVar[WarmStart] = WarmStart()
    """Decides which settings `init.weights` adopts, and how its weights are matched."""

    ensemble_type: ClassVar[str | None] = None
    """The `module:Class` of the task that combines several of these for `--with`, if any."""

    decoding_field: ClassVar[str | None] = None
    """The field that holds an `ImageDecoding`, which a new run fits to its training images."""

    @property
    def image_decoding(self) -> ImageDecoding | None:
        """The settings in `decoding_field`, or None if the task reads no images."""
        value = getattr(self, self.decoding_field) if self.decoding_field else None
        return value if isinstance(value, ImageDecoding) else None

    @abc.abstractmethod
    def build(self) -> "Task":
        """Returns the task that these settings describe."""

    @classmethod
    def ensemble_of(cls, members: Sequence[tuple[str, "TaskConfig"]]) -> "TaskConfig":
        """Joins several tasks into one. Each comes with its run's name, for messages.

        An `ensemble_type` overrides this. It keeps the tasks in a field called `members`, and
        their models at the paths `members/NUMBER`.
        """
        for name, task in members:
            if task.ensemble_type is None:
                raise InputError(
                    f"{name}: cannot join an ensemble. Only classifiers and models of tables can."
                )
        return TaskConfig.select(members[0][1].ensemble_type).ensemble_of(members)

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Fits the task's settings to the format of `--data`, before any override applies."""
        return

    def records_of(self, source: Source) -> Source:
        """Returns a view of the source with one record per example.

        For example, a language model splits one long text into many windows.
        """
        return source

    def reader(self, train: SourceConfig | None) -> Callable[[Source], Source]:
        """Returns the function that is applied to each split, which by default is `records_of`.

        Override it if the training split determines how the other splits are read.
        """
        return self.records_of

    def examples_of(self, split: Source, train: Callable[[], Source]) -> Source:
        """Returns the final view of a split, once any part of the training data is held out.

        `train` gives the training split as this method receives it. For example, a language model
        learns a tokenizer from that, and packs the split's tokens.
        """
        return split

    def for_data(self, train: Source) -> Self:
        """Fills in the settings that come from the training split. The run stores the result."""
        return self

    def with_classes_by_id(self, source: Source) -> Self:
        """Orders the classes as another trainer did, for a converted run. `for_data` follows."""
        return self

    def without_data(self, replacement: Source) -> Self:
        """Unsets the settings that came from earlier data, when `--data` replaces that data."""
        return self

    def continuing(self, stored: Self, overridden: Collection[tuple[str, ...]]) -> Self:
        """Keeps a continued run's `stored` values where a default has changed since it began.

        `overridden` has the keys of the command's overrides, which take precedence.
        """
        return self

    def for_scoring(self, source: Source) -> Self:
        """Adapts the settings that must fit the split being scored, such as limits on objects."""
        return self

    def with_labels_spelt_as(self, split: Source) -> Self:
        """Returns a published model's task with its classes named as the split names them."""
        return self

    def for_fake_data(self) -> Self:
        """Returns the settings with placeholders for whatever `for_data` would fill in."""
        return self

    def without_adapters(self) -> Self:
        """Returns the settings of the model that results when its `nn.adapters` are merged."""
        return self


class Task(abc.ABC):
    """One kind of problem, such as classification or detection.

    A task has no train step of its own. It supplies the examples, the model, the loss and the
    metrics that the shared train step uses.
    """

    image_decoding: ImageDecoding | None = None
    """The config's `image_decoding`, which applies whenever an image is read for this task."""

    preprocessing_script: ModuleType | None = None
    """A module that an export carries, whose `prepare(inputs, preprocessing)` needs no Seedbed."""

    # These methods run on the host, in background threads or worker processes.

    @abc.abstractmethod
    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        """Turns record `index` into an example. It may fetch other records too.

        All randomness must come from `rng`. If the record is not decoded until here, this method
        may raise UnreadableRecordError.
        """

    @abc.abstractmethod
    def blank_example(self) -> Example:
        """Returns the example that pads a batch. All examples have its shapes and dtypes."""

    def for_evaluation(self) -> "Task":
        """Returns the task that makes evaluation batches, in case their shapes differ."""
        return self

    def fake_example(self, rng: np.random.Generator) -> Example:
        """Returns an example for `--fake-data`: by default, the blank one with random floats."""
        return {
            name: rng.random(x.shape).astype(x.dtype) if x.dtype.kind == "f" else x
            for name, x in self.blank_example().items()
        }

    def fake_batch(self, rng: np.random.Generator, size: int) -> Batch | None:
        """Returns a whole fake training batch, or None to assemble it from `fake_example`."""
        return None

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        """Transforms an assembled batch, for work that is faster on whole columns.

        Each host and each worker process sees only its own rows, so no row may depend on another.
        """
        return batch

    # These methods are compiled for the device. They must ignore the padding rows, in which
    # `batch["valid"]` is false.

    @abc.abstractmethod
    def build_model(self, rngs: nnx.Rngs) -> nnx.Module:
        """Returns a new model."""

    def mix_batch(self, batch: Batch, key: Array) -> Batch:
        """Applies augmentation that combines rows of the whole training batch, such as mixup."""
        return batch

    def lookups(self, batch: Batch) -> dict[str, Array]:
        """Returns the rows that the batch reads from each embedding table, by parameter path.

        The model then holds `table[rows]` in place of each of these tables. A table that is
        declared with `nn.table` must be named here, and can be updated sparsely.
        """
        return {}

    @abc.abstractmethod
    def forward(self, model: Any, batch: Batch, mode: Mode) -> Any:
        """Runs the model in `mode.dtype`. The methods below receive its outputs in float32."""

    @abc.abstractmethod
    def loss(self, outputs: Any, batch: Batch) -> dict[str, Mean]:
        """Returns named loss terms, each a sum and its weight. Their means add up to the loss."""

    def training_scores(self, outputs: Any, batch: Batch) -> dict[str, Mean]:
        """Returns cheap measures of a training batch, for the log."""
        return {}

    @abc.abstractmethod
    def metrics(self, outputs: Any, batch: Batch) -> dict[str, Metric]:
        """Returns the metric states of one batch, which are merged over an evaluation set."""

    @abc.abstractmethod
    def predictions(self, outputs: Any, batch: Batch) -> dict[str, Array]:
        """Returns the arrays that `predict` reports, each with one row per example."""

    # These methods run on the host, before and after the compiled ones.

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names in the order of their ids. It is empty for a task without classes."""
        return ()

    def check_split(self, source: Source) -> None:
        """Raises DataError, before anything compiles, if the task cannot use this source."""
        return

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        """Computes the scores from the merged metrics of a whole evaluation set."""
        return {name: np.asarray(metric.compute()).tolist() for name, metric in metrics.items()}

    def scores_against(self, metrics: Mapping[str, Metric], source: Source) -> Scores:
        """Computes the scores with access to the source. By default, it calls `scores`.

        Override it if scoring needs more of a record than fits in a batch. `batch["id"]` is the
        record's index in the source.
        """
        return self.scores(metrics)

    def score_names(self, metrics: Mapping[str, Metric]) -> list[str]:
        """Returns the names of the scalar scores. `metrics` have real shapes but dummy values."""
        return [name for name, value in self.scores(metrics).items() if isinstance(value, float)]

    def input_files(self, folder: Path) -> list[str]:
        """Returns the files that `predict` takes from a folder."""
        raise InputError(f"{folder}: is a folder. Name the files in it.")

    def read_input(self, file: Path) -> Record:
        """Reads a file that was given to `predict`, as a record without targets."""
        raise InputError(f"{type(self).__name__} does not predict from files.")

    def rows_in(self, file: Path) -> Source | None:
        """Returns the examples in a file that holds many, or None to use `read_input` instead."""
        return None

    def examples_in(self, values: Any) -> Source:
        """Wraps the in-memory input of `predict`: an array, a list of arrays, or a table."""
        raise InputError(f"{type(self).__name__} predicts only from files.")

    def for_export(self) -> "Task":
        """Returns the task to export. It has the same model, but may predict more outputs."""
        return self

    def preprocessing(self) -> Scores:
        """Describes how an export's inputs are made, for a program that does not use Seedbed."""
        return {}

    def example_inputs(self) -> Sequence[Any]:
        """Makes up what `examples_in` takes, for an export's worked example. It is no real data."""
        return ()

    def refusals(self, batch: Batch) -> dict[str, Array]:
        """Marks the rows that `predict` would have refused, under a sentence that gives the reason.

        An export cannot raise an error, so it compiles this and answers those rows with NaN.
        """
        return {}

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        """Converts one row of `predictions` to the plain data that `predict` reports."""
        return {name: value.tolist() for name, value in prediction.items()}
