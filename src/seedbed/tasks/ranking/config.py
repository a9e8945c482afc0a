"""Fits a model's settings to a table, and builds its task."""

import contextlib
import logging
from collections.abc import Callable, Iterable
from typing import ClassVar, Self

import pydantic

from seedbed.config.base import Tree
from seedbed.data import Source, SourceConfig
from seedbed.data.formats import Formats
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import DateColumn, Schema, Target, criteo_schema
from seedbed.data.tables.source import Table
from seedbed.errors import ConfigError, DataError, some_of
from seedbed.task import Panel, ScoredSplit, WarmStart
from seedbed.task.tables import as_rows, table_reader
from seedbed.tasks.ranking.features import MAX_ROWS, Features, learn, unlearned
from seedbed.tasks.ranking.losses import loss_for
from seedbed.tasks.ranking.objectives import Objective
from seedbed.tasks.ranking.report import ranker_panels
from seedbed.tasks.ranking.settings import RankingSettings
from seedbed.tasks.ranking.task import RankingTask
from seedbed.tasks.ranking.uncertainty import CalibratedConfig
from seedbed.tasks.ranking.warm_start import RankingWarmStart

logger = logging.getLogger(__name__)

_ROLE_NAMES = {"ignored": "left out", "unique": "left out as unique to each row"}
_PLACEHOLDER_CLASSES = ("0", "1", "2")


class RankingConfig(RankingSettings, CalibratedConfig):
    """Predicts a click or any other label from a table's row: two values, a class or a number."""

    formats: ClassVar[Formats] = TABLES
    max_report_examples: ClassVar[int] = 200_000
    warm_start: ClassVar[WarmStart] = RankingWarmStart()
    ensemble_type: ClassVar[str | None] = "seedbed.tasks.ranking.ensemble:RankingEnsembleConfig"

    def build(self) -> RankingTask:
        features = self.features or self._placeholder_features()
        loss = loss_for(features.label_type, self.loss)
        return RankingTask(self.model_copy(update={"features": features, "loss": loss}), features)

    def objective(self) -> Objective:
        return self.build().objective

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Discards the learned features unless the new table has all of their columns."""
        with contextlib.suppress(pydantic.ValidationError):
            schema = Features.model_validate(tree.get("features")).as_schema()
            if isinstance(train, Table) and not train.open().has(schema):
                tree["features"] = None

    def reader(self, train: SourceConfig | None) -> Callable[[Source], Source]:
        known = self.features.as_schema(self.columns.time) if self.features else None
        return table_reader(
            train, known, lambda x: x.schema(self.columns, self._default_schema, self.positive)
        )

    def for_data(self, train: Source) -> Self:
        train = as_rows(train)
        if self.features:
            return self
        schema = train.schema
        for key, (stated, found) in self._column_counts(schema).items():
            if stated != len(found):
                raise ConfigError(
                    f"task.{key} is for {stated} columns, but the table has {len(found)} of that "
                    f"kind ({some_of(found) or 'none'}). Fix task.columns, or change task.{key}."
                )
        labels = train.target_digests()
        if len(labels) > 1 and labels.min() == labels.max() and schema.target == Target():
            logger.warning(
                "Column %s is %d in every training row, so there is nothing to learn. Add rows "
                "with the other label, or set task.columns.label to another column.",
                schema.label,
                labels[0],
            )
        _log_columns(schema)
        features = learn(train, self.table_rows, self.bins, self.min_count)
        if conflicts := self.conflicts_with(features):
            raise ConfigError(
                f"task.{conflicts[0]} does not fit this data, whose columns are fixed. Leave it "
                "out, or give a table with --data PATH."
            )
        return self._with_features(features)

    def without_data(self, replacement: Source) -> Self:
        counts = self._column_counts(replacement.schema) if isinstance(replacement, Rows) else {}
        outdated = [key for key, (stated, found) in counts.items() if stated != len(found)]
        changes: Tree = dict.fromkeys(outdated)
        if "embedding_width" in outdated and not isinstance(self.embedding_width, int):
            changes["embedding_width"] = max(self.embedding_width)
        return self.replace(**changes)

    def for_fake_data(self) -> Self:
        return self._with_features(self.features or self._placeholder_features())

    def report_panels(self, split: ScoredSplit) -> Iterable[Panel]:
        """Shows the curves that suit the label, and the importance of each column."""
        task = self.build()
        return ranker_panels(split, task.schema, task.objective)

    @property
    def _default_schema(self) -> Schema:
        """The schema that is assumed for a file without a header."""
        numeric = 13 if self.numeric_inputs is None else self.numeric_inputs
        return criteo_schema(numeric, 26 if self.table_rows is None else len(self.table_rows))

    def _placeholder_features(self) -> Features:
        """Returns the features of a run that has no data to learn them from."""
        schema = self._default_schema
        stated = self.columns
        if stated.numeric or stated.categorical or not set(stated.lists) <= set(schema.order):
            schema = Schema("label", stated.numeric, (*stated.categorical, *stated.lists))
        if any(count != len(found) for count, found in self._column_counts(schema).values()):
            raise ConfigError("task.columns lists only some columns. Add --data PATH for the rest.")
        target = Target(type=stated.label_type or "binary")
        if stated.label_type == "classes":
            target = target.replace(classes=_PLACEHOLDER_CLASSES)
        elif self.positive:
            target = target.replace(classes=(f"not {self.positive}", self.positive))
        schema = schema._replace(
            label=stated.label or "label",
            prepared=bool(stated.prepared),
            target=target,
            weight=stated.weight,
            group=stated.group,
            lists=stated.lists,
            dates=dict.fromkeys(stated.dates, DateColumn()),
        )
        return unlearned(schema, self.table_rows, self.bins).replace(min_count=self.min_count)

    def _column_counts(self, schema: Schema) -> dict[str, tuple[int, tuple[str, ...]]]:
        """Returns, by setting, the number of columns that it states and the schema's columns."""
        counts = {}
        if self.numeric_inputs is not None:
            counts["numeric_inputs"] = self.numeric_inputs, schema.numeric
        if self.table_rows is not None:
            counts["table_rows"] = len(self.table_rows), schema.categorical
        if not isinstance(self.embedding_width, int):
            counts["embedding_width"] = len(self.embedding_width), schema.categorical
        return counts

    def _with_features(self, features: Features) -> Self:
        if sum(each.rows for each in features.categorical) > MAX_ROWS:
            raise DataError(
                f"The ids need more than the limit of {MAX_ROWS:,} embedding rows. Set "
                "task.columns.prepared=false, to hash them."
            )
        return self.replace(features=features, loss=loss_for(features.label_type, self.loss))


def _log_columns(schema: Schema) -> None:
    by_role: dict[str, list[str]] = {}
    for name, role in schema.roles().items():
        by_role.setdefault(_ROLE_NAMES.get(role, role), []).append(name)
    order = ("label", "weight", "group", "time", "numeric", "dates", "categorical", "lists")
    listed = [
        f"{role} {some_of(by_role[role], 8)}"
        for role in (*order, *_ROLE_NAMES.values())
        if role in by_role
    ]
    if schema.prepared:
        listed.append("prepared")
    logger.info("Columns: %s", "; ".join(listed))
    logger.info("Label: %s", _label_sentence(schema))
    if schema.time_is_inferred:
        logger.info(
            "Column %s is taken for the time of the event, by which a holdout takes the latest "
            "rows. If it is not, set task.columns.time to another column or to null.",
            schema.time,
        )


def _label_sentence(schema: Schema) -> str:
    target = schema.target
    if target.type == "number":
        return f"{schema.label} is a number. For classes, set task.columns.label_type=classes."
    if target.type == "classes":
        return f"{schema.label} has {len(target.classes):,} classes."
    if not target.classes:
        return f"{schema.label} has two values. Scores are the probability of 1, yes or true."
    other, positive = target.classes
    return (
        f"{schema.label} has two values. Scores are the probability of {positive} and not {other}; "
        "task.positive chooses."
    )
