"""The `Experiment`, which says everything about a run."""

from fractions import Fraction
from typing import Any, ClassVar, NamedTuple, Self

import pydantic

from seedbed.checkpoints import CheckpointConfig
from seedbed.config import Clock, Config, Interval, setting
from seedbed.config.yaml_io import dump_yaml
from seedbed.data.splits import DataConfig
from seedbed.errors import ConfigError
from seedbed.optim import OptimizerConfig, Schedule
from seedbed.optim.optimizers import Sgd
from seedbed.task import TaskConfig

CONFIG_VERSION = 1
MAX_STEPS = 2**31 - 1
MAX_BATCH_SIZE = 2**24


class TrainConfig(Config):
    alternatives: ClassVar[tuple[str, ...]] = ("steps", "epochs")

    steps: int | None = setting("Updates, in place of `epochs`.", default=None, gt=0, le=MAX_STEPS)
    epochs: float | None = setting(
        "In place of `steps`. An epoch is as many steps as the split has whole batches.",
        default=None,
        gt=0,
    )
    batch_size: int = setting("Examples in each update.", gt=0, le=MAX_BATCH_SIZE)


class EvalSet(Config):
    split: str | None = setting("Unset: the split that has the set's name.", default=None)
    every: Interval | None = setting("Unset: `eval.every`.", default=None)
    batch_size: int | None = setting(
        "Unset: `eval.batch_size`.", default=None, gt=0, le=MAX_BATCH_SIZE
    )
    max_examples: int | None = setting("With `eval.max_examples`, the smaller.", default=None, gt=0)


class EvalPlan(NamedTuple):
    """An evaluation set, with what it inherits filled in."""

    split: str
    every: int | str | None
    batch_size: int
    max_examples: int | None


class EvalConfig(Config):
    every: Interval | None = setting("Unset: only when the run ends.", default="10%")
    batch_size: int | None = setting(
        "Unset: `train.batch_size`.", default=None, gt=0, le=MAX_BATCH_SIZE
    )
    max_examples: int | None = setting(
        "Score a fixed random sample of this size from each set.", default=None, gt=0
    )
    sets: dict[str, EvalSet] | None = setting(
        "What training scores, by name. Unset: validation, or else test.", default=None
    )

    @pydantic.field_validator("sets")
    @classmethod
    def _train_is_taken(cls, sets: dict[str, EvalSet] | None) -> dict[str, EvalSet] | None:
        if "train" in (sets or {}):
            raise ValueError("the log keeps the name train. Write eval_train: {split: train}.")
        return sets


class LogConfig(Config):
    every: Interval = setting("Each line has the mean loss since the one before.", default=50)
    tensorboard: bool = setting("Mirror `metrics.jsonl` for TensorBoard.", default=True)


class Experiment(Config):
    version: int = setting("The version of the config format.", default=CONFIG_VERSION, gt=0)
    seed: int = setting("All of the run's randomness derives from it.", default=0, ge=0)
    task: TaskConfig = setting("The model, its inputs, its loss and its scores.")
    data: DataConfig = setting("The splits.", default=DataConfig())
    train: TrainConfig = setting("The run's length and batch size.")
    optimizer: OptimizerConfig = setting("With weight decay.", default=Sgd())
    schedule: Schedule = setting("The learning rate over time.")
    eval: EvalConfig = setting("What is scored, and when.", default=EvalConfig())
    checkpoint: CheckpointConfig = setting("When to save.", default=CheckpointConfig())
    log: LogConfig = setting("When to log.", default=LogConfig())

    @pydantic.model_validator(mode="before")
    @classmethod
    def _not_from_the_future(cls, tree: Any) -> Any:
        version = tree.get("version") if isinstance(tree, dict) else None
        if isinstance(version, int) and version > CONFIG_VERSION:
            raise ValueError(f"a newer Seedbed wrote this config (version {version}). Upgrade.")
        return tree

    def to_yaml(self) -> str:
        return dump_yaml(self.to_tree())

    def clock(self) -> Clock:
        examples = self.data.train_examples
        per_epoch = examples and max(examples // self.train.batch_size, 1)
        if self.train.steps:
            return Clock(self.train.steps, per_epoch)
        if not per_epoch:
            raise ConfigError(
                "train.epochs needs the size of the training split. "
                "Give --data PATH, or set data.train_examples."
            )
        steps = max(round(Fraction(str(self.train.epochs)) * per_epoch), 1)
        if steps > MAX_STEPS:
            raise ConfigError(f"train.epochs comes to more than {MAX_STEPS:,} steps. Lower it.")
        return Clock(steps, per_epoch)

    def eval_sets(self) -> dict[str, EvalPlan]:
        """The sets that training scores."""
        if self.eval.sets is not None:
            return {name: self.eval_set(name) for name in self.eval.sets}
        usual = [name for name in ("validation", "test") if name in self.data.split_names]
        return {name: self.eval_set(name) for name in usual[:1]}

    def eval_set(self, name: str) -> EvalPlan:
        """The set of this name, or else the split of this name as a set."""
        stated = (self.eval.sets or {}).get(name, EvalSet())
        limits = [limit for limit in (stated.max_examples, self.eval.max_examples) if limit]
        return EvalPlan(
            split=stated.split or name,
            every=stated.every or self.eval.every,
            batch_size=stated.batch_size or self.eval.batch_size or self.train.batch_size,
            max_examples=min(limits, default=None),
        )

    def with_train_examples(self, count: int) -> Self:
        return self.replace(data=self.data.replace(train_examples=count))
