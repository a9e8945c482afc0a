"""The `Experiment`, which says everything about a run."""

import math
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import pydantic

from seedbed.backbones import BackboneConfig
from seedbed.callbacks import CallbackConfig
from seedbed.checkpoints import CheckpointConfig
from seedbed.config import Clock, Config, Interval, setting
from seedbed.config.yaml_io import dump_yaml
from seedbed.data.membership import Membership
from seedbed.data.paths import LocalPath
from seedbed.data.splits import DataConfig, Purpose, Splits
from seedbed.devices.mesh import MeshConfig
from seedbed.devices.numerics import MatmulPrecision, Numerics
from seedbed.errors import ConfigError
from seedbed.experiment.init import InitConfig
from seedbed.experiment.profiling import ProfileConfig
from seedbed.experiment.recovery import RecoveryConfig
from seedbed.experiment.robustness import DataSet, FewShotConfig, OodMeasure
from seedbed.optim import OptimizerConfig, Schedule
from seedbed.optim.averaging import EmaConfig
from seedbed.optim.loss_scale import MAX_SCALE
from seedbed.optim.optimizers import Sgd
from seedbed.optim.sparse import EmbeddingsConfig
from seedbed.task import TaskConfig

CONFIG_VERSION = 1
MAX_STEPS = 2**31 - 1
MAX_BATCH_SIZE = 2**24
MIN_SCALED_EPOCHS = 2

Precision = Literal["float32", "bfloat16", "float16"]


class TrainConfig(Config):
    """The length of a run, its batch size and its precision."""

    alternatives: ClassVar[tuple[str, ...]] = ("steps", "epochs", "scaled_epochs")

    steps: int | None = setting(
        "The number of updates. Set only one of this, `epochs` and `scaled_epochs`.",
        default=None,
        gt=0,
        le=MAX_STEPS,
    )
    epochs: float | None = setting(
        "The length in epochs, in place of `steps`. An epoch has one step per whole batch of the "
        "training split.",
        default=None,
        gt=0,
    )
    scaled_epochs: float | None = setting(
        "The length in epochs for 1,000 training examples. Four times the examples get half the "
        "epochs, so that one setting suits small and large data sets. A value of 2 or more never "
        "gives fewer than 2.",
        default=None,
        gt=0,
    )
    batch_size: int = setting(
        "The number of examples per update, over all devices.", gt=0, le=MAX_BATCH_SIZE
    )
    microbatches: int = setting(
        "Split each batch into this many passes, to save memory. Only batch norm is affected: "
        "its statistics then cover one pass.",
        default=1,
        gt=0,
    )
    precision: Precision = setting(
        "The precision of the forward and backward passes. Weights stay in float32.",
        default="float32",
    )
    matmul_precision: MatmulPrecision = setting(
        "What float32 means for matmuls and convolutions on an accelerator, in evaluation too. "
        "default is TF32 on a GPU and bfloat16 on a TPU; high is TF32 on a GPU and three bfloat16 "
        "passes on a TPU; highest is true float32, which a CPU always computes.",
        default="default",
    )
    deterministic: bool = setting(
        "Use only GPU kernels whose results repeat bit for bit, so that a resumed run equals an "
        "unbroken one. false trades that for speed. CPUs and TPUs always repeat.",
        default=True,
    )
    loss_scale: Literal["dynamic"] | Annotated[float, pydantic.Field(gt=0, le=MAX_SCALE)] | None = (
        setting(
            "The loss scale for float16: dynamic, a fixed number, or null for none.",
            default="dynamic",
        )
    )
    initial_loss_scale: float = setting(
        "The first value of a dynamic loss scale.", default=32768.0, ge=1, le=MAX_SCALE
    )
    loss_scale_growth: int = setting(
        "A dynamic scale doubles after this many steps without an overflow.",
        default=2000,
        gt=0,
        le=MAX_STEPS,
    )
    remat: bool = setting(
        "Store only each block's input, and compute the rest again in the backward pass.",
        default=False,
    )
    steps_per_dispatch: int = setting(
        "The number of steps that the device takes without waiting for the host.",
        default=1,
        gt=0,
        le=256,
    )

    @property
    def scaling(self) -> Literal["dynamic"] | float | None:
        """The loss scale that is in effect."""
        return self.loss_scale if self.precision == "float16" else None

    @property
    def numerics(self) -> Numerics:
        """How the devices round."""
        return Numerics(self.deterministic, self.matmul_precision)

    def inert_settings(self) -> dict[str, str]:
        inert = {}
        if self.precision != "float16" and self.loss_scale is not None:
            inert["loss_scale"] = "only float16 needs it"
        if self.scaling != "dynamic":
            keys = ("initial_loss_scale", "loss_scale_growth")
            inert |= dict.fromkeys(keys, "the loss is not scaled dynamically")
        return inert

    @pydantic.model_validator(mode="after")
    def _microbatches_divide_the_batch(self) -> Self:
        if self.batch_size % self.microbatches:
            raise ValueError(
                f"microbatches is {self.microbatches}, and must divide the batch_size of "
                f"{self.batch_size}."
            )
        return self


class EvalSet(Config):
    """One split to score during training, with any settings of its own."""

    split: str | None = setting(
        "The split to score. By default it is the one with the set's name.", default=None
    )
    every: Interval | None = setting(
        "How often to score it. The default is `eval.every`.", default=None
    )
    batch_size: int | None = setting(
        "Its batch size. The default is `eval.batch_size`.", default=None, gt=0, le=MAX_BATCH_SIZE
    )
    max_examples: int | None = setting(
        "Score at most this many examples. `eval.max_examples` applies as well.", default=None, gt=0
    )


class EvalPlan(NamedTuple):
    """An evaluation set, with what it inherits filled in."""

    split: str
    every: int | str | None
    batch_size: int
    max_examples: int | None


class EvalConfig(Config):
    """What is scored, and how often."""

    every: Interval | None = setting(
        "How often to evaluate. If null, only the end of the run is evaluated.", default="10%"
    )
    batch_size: int | None = setting(
        "The batch size for evaluation. By default it is that of one training microbatch.",
        default=None,
        gt=0,
        le=MAX_BATCH_SIZE,
    )
    precision: Precision | None = setting(
        "The precision for evaluation. The default is `train.precision`.", default=None
    )
    max_examples: int | None = setting(
        "Score a fixed random sample of this size from each set. `seedbed eval` scores all, "
        "unless its own command line sets this.",
        default=None,
        gt=0,
    )
    sets: dict[str, EvalSet] | None = setting(
        "The sets that are scored during training, by name. The default is the validation "
        "split, or else the test split.",
        default=None,
    )
    ood: dict[str, DataSet] = setting(
        "Images from other distributions by name, each a path or a source. `seedbed eval` scores "
        "them against each split, and `--ood` replaces them.",
        default={},
    )
    ood_measures: tuple[OodMeasure, ...] | None = setting(
        "The out-of-distribution measures. The default is all that the model has, except the two "
        "Mahalanobis distances, which need a pass over the training split.",
        default=None,
        min_length=1,
    )
    corrupted: LocalPath | None = setting(
        "A folder that is laid out like CIFAR-10-C or ImageNet-C, which `seedbed eval` scores by "
        "corruption and severity. `--corrupted` replaces it.",
        default=None,
    )
    soft_labels: dict[str, LocalPath] = setting(
        "A file of several people's labels, such as CIFAR-10H or ImageNet ReaL, by the name of "
        "the split that it labels. `seedbed eval` reads it, and `--soft-labels` replaces it.",
        default={},
    )
    few_shot: FewShotConfig = setting(
        "The few-shot linear evaluation that `seedbed eval` runs.", default=FewShotConfig()
    )

    @pydantic.field_validator("sets")
    @classmethod
    def _train_is_taken(cls, sets: dict[str, EvalSet] | None) -> dict[str, EvalSet] | None:
        if "train" in (sets or {}):
            raise ValueError("the log keeps the name train. Write eval_train: {split: train}.")
        return sets


class LogConfig(Config):
    """How often training metrics are logged, and where."""

    every: Interval | None = setting(
        "How often to log. Each line has the mean loss since the previous one. The default is "
        "every hundredth of the run, and at least every 50 steps.",
        default=None,
    )
    tensorboard: bool = setting("Mirror `metrics.jsonl` for TensorBoard.", default=True)


class Provenance(Config):
    """A record of the foreign config that an experiment was imported from."""

    dialect: str = setting("The dialect of the config that this one was imported from.")
    base: str | None = setting("The upstream experiment that the config overrode.", default=None)
    as_upstream: bool = setting("Whether `--as-upstream` was given.", default=False)
    waived: tuple[str, ...] = setting("The unsupported keys that were left out.", default=())


class Experiment(Config):
    """The complete config of a run. Together with the data, it determines the result."""

    version: int = setting("The version of the config format.", default=CONFIG_VERSION, gt=0)
    seed: int = setting("All of the run's randomness derives from it.", default=0, ge=0)
    task: TaskConfig = setting("The model, its inputs, its loss and its scores.")
    init: InitConfig = setting("The weights to start from.", default=InitConfig())
    data: DataConfig = setting("The splits of the data.", default=DataConfig())
    train: TrainConfig = setting("The run's length and batch size.")
    optimizer: OptimizerConfig = setting("The optimizer, including weight decay.", default=Sgd())
    schedule: Schedule = setting("The learning rate over time.")
    embeddings: EmbeddingsConfig | None = setting(
        "Update only the table rows that a batch reads. If null, `optimizer` updates whole tables.",
        default=None,
    )
    ema: EmaConfig | None = setting(
        "Keep an average of the weights, which evaluation then uses.", default=None
    )
    mesh: MeshConfig = setting("How the devices share the work.", default=MeshConfig())
    recovery: RecoveryConfig = setting(
        "What to do when training diverges.", default=RecoveryConfig()
    )
    eval: EvalConfig = setting("What is scored, and when.", default=EvalConfig())
    checkpoint: CheckpointConfig = setting(
        "When checkpoints are saved, and which are kept.", default=CheckpointConfig()
    )
    log: LogConfig = setting("When metrics are logged.", default=LogConfig())
    callbacks: tuple[CallbackConfig, ...] = setting(
        "Callbacks that are notified of the run's events.", default=()
    )
    profile: ProfileConfig = setting("What the profiler traces.", default=ProfileConfig())
    imported: Provenance | None = setting(
        "Where the config was imported from. It has no effect on the run.", default=None
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _not_from_the_future(cls, tree: Any) -> Any:
        version = tree.get("version") if isinstance(tree, dict) else None
        if isinstance(version, int) and version > CONFIG_VERSION:
            raise ValueError(f"a newer Seedbed wrote this config (version {version}). Upgrade.")
        return tree

    def to_yaml(self) -> str:
        """Returns every setting as YAML, in the form that a run stores."""
        return dump_yaml(self.to_tree())

    def splits(self, earlier: Membership | None = None, purpose: Purpose = "start") -> Splits:
        """Returns the data's splits, given what the weights have trained on and held out."""
        reader = self.task.reader(self.data.train)
        return Splits(self.data, reader, earlier, purpose, examples_of=self.task.examples_of)

    def clock(self) -> Clock:
        """Returns the clock that converts epochs and percentages into steps."""
        examples = self.data.train_examples
        per_epoch = max(examples // self.train.batch_size, 1) if examples else examples
        if self.train.steps:
            return Clock(self.train.steps, per_epoch)
        key = "train.epochs" if self.train.epochs else "train.scaled_epochs"
        if not examples or not per_epoch:
            raise ConfigError(
                f"{key} needs the size of the training split. "
                "Give --data PATH, or set data.train_examples."
            )
        epochs = self.train.epochs
        if scaled := self.train.scaled_epochs:
            epochs = scaled * math.sqrt(1000 / examples)
            if scaled >= MIN_SCALED_EPOCHS:
                epochs = max(epochs, MIN_SCALED_EPOCHS)
        steps = max(round(Fraction(str(epochs)) * per_epoch), 1)
        if steps > MAX_STEPS:
            raise ConfigError(f"{key} comes to more than {MAX_STEPS:,} steps. Lower it.")
        return Clock(steps, per_epoch)

    def decayed_layers(self) -> list[tuple[str, ...]]:
        """Returns the path prefixes of each layer that `optimizer.layer_decay` slows, in order."""
        if self.optimizer.layer_decay == 1:
            return []
        backbone = getattr(self.task, "backbone", None)
        layers = backbone.layer_paths() if isinstance(backbone, BackboneConfig) else []
        if not layers:
            raise ConfigError(
                "optimizer.layer_decay needs a task.backbone that lists its layers in "
                "`layer_paths`. Set it to 1, and use optimizer.rate_scales."
            )
        return [tuple(f"backbone/{prefix}" for prefix in layer) for layer in layers]

    @property
    def embedding_schedule(self) -> Schedule:
        """The learning rate schedule of the embedding tables."""
        if self.embeddings and self.embeddings.schedule:
            return self.embeddings.schedule
        return self.schedule

    @property
    def eval_batch_size(self) -> int:
        """The batch size for evaluation, with its default filled in."""
        return self.eval.batch_size or self.train.batch_size // self.train.microbatches

    def eval_sets(self) -> dict[str, EvalPlan]:
        """Returns the sets that training scores."""
        if self.eval.sets is not None:
            return {name: self.eval_set(name) for name in self.eval.sets}
        usual = [name for name in ("validation", "test") if name in self.data.split_names]
        return {name: self.eval_set(name) for name in usual[:1]}

    def eval_set(self, name: str) -> EvalPlan:
        """Returns the set with this name, or else the split with this name as a set."""
        stated = (self.eval.sets or {}).get(name, EvalSet())
        limits = [limit for limit in (stated.max_examples, self.eval.max_examples) if limit]
        return EvalPlan(
            split=stated.split or name,
            every=stated.every or self.eval.every,
            batch_size=stated.batch_size or self.eval_batch_size,
            max_examples=min(limits, default=None),
        )

    def with_train_examples(self, count: int) -> Self:
        """Returns a copy that records the size of the training split."""
        return self.replace(data=self.data.replace(train_examples=count))
