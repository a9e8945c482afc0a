"""Fits a click model's settings to a table, and builds its task."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable
from typing import ClassVar, Self

import pydantic

from seedbed.config.base import Tree
from seedbed.data import Source, SourceConfig
from seedbed.data.formats import Formats
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import Schema, criteo_schema
from seedbed.data.tables.source import Table
from seedbed.errors import ConfigError, DataError, some_of
from seedbed.task import Panel, ScoredSplit, WarmStart
from seedbed.tasks.ranking.features import MAX_ROWS, Features, learn, unlearned
from seedbed.tasks.ranking.report import ranker_panels
from seedbed.tasks.ranking.settings import RankingSettings
from seedbed.tasks.ranking.task import RankingTask
from seedbed.tasks.ranking.warm_start import RankingWarmStart

logger = logging.getLogger(__name__)


class RankingConfig(RankingSettings):
    """Predicts the probability of a click, or any other binary label, from a table's row."""

    formats: ClassVar[Formats] = TABLES
    max_report_examples: ClassVar[int] = 200_000
    warm_start: ClassVar[WarmStart] = RankingWarmStart()

    def build(self) -> RankingTask:
        return RankingTask(self, self.features or self._placeholder_features())

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """Discards the learned features unless the new table has all of their columns."""
        with contextlib.suppress(pydantic.ValidationError):
            schema = Features.model_validate(tree.get("features")).as_schema()
            if isinstance(train, Table) and not train.open().has(schema):
                tree["features"] = None

    def reader(self, train: SourceConfig | None) -> Callable[[Source], Source]:
        @functools.cache
        def schema() -> Schema:
            if self.features:
                return self.features.as_schema(self.columns.time)
            if not isinstance(train, Table):
                raise DataError("Tables need a table to train on. Give --data PATH, or data.train.")
            return train.open().schema(self.columns, self._default_schema)

        return lambda source: source.rows(schema()) if hasattr(source, "rows") else source

    def for_data(self, train: Source) -> Self:
        if not isinstance(train, Rows):
            raise DataError("data.train is not a table, which ranking needs. Give --data PATH.")
        if self.features:
            return self
        schema = train.schema
        for key, (stated, found) in self._column_counts(schema).items():
            if stated != len(found):
                raise ConfigError(
                    f"task.{key} is for {stated} columns, but the table has {len(found)} of that "
                    f"kind ({some_of(found) or 'none'}). Fix task.columns, or set task.{key}=null."
                )
        labels = train.target_digests()
        if len(labels) > 1 and labels.min() == labels.max():
            logger.warning(
                "Column %s is %d in every training row, so there is nothing to learn. Add rows "
                "with the other label, or set task.columns.label to another column.",
                schema.label,
                labels[0],
            )
        _log_columns(schema)
        return self._with_features(learn(train, self.table_rows, self.bins, self.min_count))

    def without_data(self, replacement: Source) -> Self:
        counts = self._column_counts(replacement.schema) if isinstance(replacement, Rows) else {}
        outdated = [key for key, (stated, found) in counts.items() if stated != len(found)]
        return self.replace(**dict.fromkeys(outdated))

    def for_fake_data(self) -> Self:
        return self._with_features(self.features or self._placeholder_features())

    def report_panels(self, split: ScoredSplit) -> Iterable[Panel]:
        """Shows the ROC curve, precision and recall, and the reliability diagram."""
        return ranker_panels(split)

    @property
    def _default_schema(self) -> Schema:
        """The schema that is assumed for a file without a header."""
        numeric = 13 if self.numeric_inputs is None else self.numeric_inputs
        return criteo_schema(numeric, 26 if self.table_rows is None else len(self.table_rows))

    def _placeholder_features(self) -> Features:
        """Returns the features of a run that has no data to learn them from."""
        schema = self._default_schema
        stated = self.columns
        if stated.numeric or stated.categorical:
            schema = Schema("label", stated.numeric, stated.categorical)
        if any(count != len(found) for count, found in self._column_counts(schema).values()):
            raise ConfigError("task.columns lists only some columns. Add --data PATH for the rest.")
        schema = schema._replace(label=stated.label or "label", prepared=bool(stated.prepared))
        return unlearned(schema, self.table_rows, self.bins).replace(min_count=self.min_count)

    def _column_counts(self, schema: Schema) -> dict[str, tuple[int, tuple[str, ...]]]:
        """Returns, by setting, the number of columns that it states and the schema's columns."""
        counts = {}
        if self.numeric_inputs is not None:
            counts["numeric_inputs"] = self.numeric_inputs, schema.numeric
        if self.table_rows is not None:
            counts["table_rows"] = len(self.table_rows), schema.categorical
        return counts

    def _with_features(self, features: Features) -> Self:
        if sum(each.rows for each in features.categorical) > MAX_ROWS:
            raise DataError(
                f"The ids need more than the limit of {MAX_ROWS:,} embedding rows. Set "
                "task.columns.prepared=false, to hash them."
            )
        return self.replace(features=features)


def _log_columns(schema: Schema) -> None:
    used = {schema.label, schema.time, *schema.numeric, *schema.categorical}
    roles = {
        "label": [schema.label],
        "time": [schema.time] if schema.time else [],
        "numeric": schema.numeric,
        "categorical": schema.categorical,
        "left out": [name for name in schema.order if name and name not in used],
    }
    listed = [f"{role} {some_of(names, 8)}" for role, names in roles.items() if names]
    if schema.prepared:
        listed.append("prepared")
    logger.info("Columns: %s", "; ".join(listed))
    if schema.time_is_inferred:
        logger.info(
            "Column %s is taken for the time of the event, so a holdout takes the latest rows. "
            "If it is not, set task.columns.time to another column or to null.",
            schema.time,
        )
