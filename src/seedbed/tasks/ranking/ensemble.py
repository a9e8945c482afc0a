"""An ensemble of models of one table, which averages their predictions."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pydantic
from jax import Array

from seedbed.config import setting
from seedbed.data import Example, Source, SourceConfig
from seedbed.data.formats import Formats
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.rows import Rows
from seedbed.errors import InputError
from seedbed.metrics import Metric
from seedbed.scores import Scores
from seedbed.task import TableTask, TaskConfig
from seedbed.task.ensemble import EnsembleTask
from seedbed.tasks.ranking.config import RankingConfig
from seedbed.tasks.ranking.objectives import Objective
from seedbed.tasks.ranking.task import RankingTask
from seedbed.tasks.ranking.uncertainty import CalibratedConfig

if TYPE_CHECKING:
    from seedbed.data.tables.convert import Tables


class RankingEnsembleConfig(CalibratedConfig):
    """The task that `--with` builds from several models of one table."""

    formats: ClassVar[Formats] = TABLES

    members: tuple[RankingConfig, ...] = setting(
        "The models, which must read the same columns and label.", min_length=2
    )
    temperature: float = setting(
        "Divides the logits of the averaged probabilities.", default=1.0, gt=0
    )

    def build(self) -> "RankingEnsemble":
        return RankingEnsemble([member.build() for member in self.members], self.temperature)

    def objective(self) -> Objective:
        return self.members[0].objective()

    def reader(self, train: SourceConfig | None) -> Callable[[Source], Source]:
        return self.members[0].reader(train)

    @classmethod
    def ensemble_of(cls, members: Sequence[tuple[str, TaskConfig]]) -> "RankingEnsembleConfig":
        """Joins models that read a table alike. Their vocabularies and layers may differ."""
        tasks = []
        for name, task in members:
            if not isinstance(task, RankingConfig):
                raise InputError(f"{name}: is not a model of a table, but {members[0][0]} is.")
            tasks.append(task)
            schema, first = task.build().schema, tasks[0].build().schema
            if not schema.gives_batches_like(first) or schema.formats != first.formats:
                raise InputError(
                    f"{name}: reads other columns or labels than {members[0][0]}, or spells them "
                    "differently. Train both on one table, with the same task.columns."
                )
        return cls(members=tuple(tasks))

    @pydantic.model_validator(mode="after")
    def _members_take_a_temperature(self) -> Self:
        self.members[0].refuse_a_temperature(self.temperature)
        return self


class RankingEnsemble(EnsembleTask[RankingTask], TableTask):
    """Averages the probabilities, or the numbers, that its members predict."""

    def __init__(self, members: Sequence[RankingTask], temperature: float) -> None:
        super().__init__(members, temperature)
        self.schema = self._first.schema

    def pooled(self, outputs: Array) -> Array:
        return self._first.objective.pooled(outputs)

    def fake_example(self, rng: np.random.Generator) -> Example:
        return self._first.fake_example(rng)

    def check_split(self, source: Source) -> None:
        for member in self._members:
            member.check_split(source)

    def scores_against(self, metrics: Mapping[str, Metric], source: Source) -> Scores:
        return self._first.scores_against(metrics, source)

    def rows_to_predict(self, tables: "Tables", name: str) -> Rows:
        rows = self._first.rows_to_predict(tables, name)
        self.check_split(rows)
        return rows

    def output_columns(self, predictions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._first.output_columns(predictions)

    def for_export(self) -> "RankingEnsemble":
        return RankingEnsemble([each.for_export() for each in self._members], self._temperature)

    def preprocessing(self) -> Scores:
        return self._first.preprocessing()
