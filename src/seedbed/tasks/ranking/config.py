"""The settings of a click model, and how they meet the data."""

import contextlib
import functools
import logging
from collections.abc import Callable
from typing import ClassVar, Literal, Self

import pydantic

from seedbed.config import Share, setting
from seedbed.config.base import Tree
from seedbed.data import Source, SourceConfig
from seedbed.data.delimited import column_key
from seedbed.data.discovery import Formats
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.schema import Columns, Schema, criteo_schema
from seedbed.data.tables.source import TABLES, Table
from seedbed.errors import ConfigError, DataError, some_of
from seedbed.task import Task, TaskConfig, WarmStart
from seedbed.tasks.ranking.features import MAX_ROWS, Features, Scaling, learn, unlearned
from seedbed.tasks.ranking.interactions import Dot, Interaction
from seedbed.tasks.ranking.losses import BinaryCrossEntropy, RankingLoss
from seedbed.tasks.ranking.warm_start import RankingWarmStart

logger = logging.getLogger(__name__)

Widths = tuple[pydantic.PositiveInt, ...]


class RankingConfig(TaskConfig):
    """The chance of a click, or of any other 0 or 1, from a row of numbers and categories."""

    formats: ClassVar[Formats] = TABLES
    warm_start: ClassVar[WarmStart] = RankingWarmStart()
    training_only: ClassVar[tuple[str, ...]] = ("dropout", "embedding_deviation")
    evaluation_only: ClassVar[tuple[str, ...]] = ("auc_thresholds", "unknown_ids")

    columns: Columns = setting("Which column is what.", default=Columns())
    numeric_inputs: int | None = setting(
        "The number of numeric columns. Unset: the table's, or 13 without one.", default=None, ge=0
    )
    table_rows: Widths | None = setting(
        "Embedding rows for each categorical column. Unset: about 16 for each of its values.",
        default=None,
    )
    min_count: int | None = setting(
        "In place of hashing: a value that is this frequent gets a row, and the rest share one.",
        default=None,
        gt=0,
    )
    unknown_ids: Literal["error", "wrap"] = setting(
        "For a prepared id beyond its rows. wrap takes the remainder.", default="error"
    )
    scaling: Scaling = setting(
        "Of numbers. standard: sign(x) log(1 + |x|), standardised. log: log(1 + max(x, 0)).",
        default="standard",
    )
    bins: int = setting(
        "Also embed each number, by which of this many quantiles it is in.", default=0, ge=0, le=256
    )
    embedding_width: int = setting("Of every embedding.", default=16, gt=0)
    embedding_deviation: float | None = setting(
        "Of the first embeddings. Unset: 1 / sqrt(width).", default=None, gt=0
    )
    bottom_mlp: Widths = setting("The layers for the numbers.", default=(64, 16), min_length=1)
    interaction: Interaction = setting("dot for DLRM, cross for DCN.", default=Dot())
    bottom_to_top: bool = setting("The top MLP also gets the bottom's output.", default=True)
    top_mlp: Widths = setting("The last layers, ending in 1.", default=(64, 32, 1), min_length=1)
    dropout: Share = setting("Before each layer of the top MLP.", default=0.0)
    loss: RankingLoss = setting("Of each row.", default=BinaryCrossEntropy())
    auc_thresholds: int | None = setting(
        "Approximate the AUC as Keras does, which takes 200. Unset: exact.",
        default=None,
        ge=2,
        le=10_000,
    )
    features: Features | None = setting("Learned from the training rows.", default=None)

    def build(self) -> Task:
        from seedbed.tasks.ranking.task import RankingTask

        return RankingTask(self, self.features or self._unlearned())

    @classmethod
    def adapt(cls, tree: Tree, train: SourceConfig) -> None:
        """What was learned from other rows stays if the new ones have its columns."""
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
            return train.open().schema(self.columns, self._layout)

        return lambda source: source.rows(schema()) if hasattr(source, "rows") else source

    def for_data(self, train: Source) -> Self:
        if not isinstance(train, Rows):
            raise DataError("data.train is no table, which ranking needs. Give --data PATH.")
        if self.features:
            return self
        schema = train.schema
        for key, (stated, found) in self._counts(schema).items():
            if stated != len(found):
                raise ConfigError(
                    f"task.{key} is for {stated} columns, but the table has {len(found)} of that "
                    f"kind ({some_of(found) or 'none'}). Mend task.columns, or set task.{key}=null."
                )
        labels = train.target_digests()
        if len(labels) > 1 and labels.min() == labels.max():
            logger.warning(
                "Column %s is %d in every training row, so there is nothing to learn. Add rows "
                "with the other label, or set task.columns.label to another column.",
                schema.label,
                labels[0],
            )
        _announce_columns(schema)
        return self._with(learn(train, self.table_rows, self.bins, self.min_count))

    def without_data(self, replacement: Source) -> Self:
        counts = self._counts(replacement.schema) if isinstance(replacement, Rows) else {}
        return self.replace(**{k: None for k, (n, found) in counts.items() if n != len(found)})

    def for_fake_data(self) -> Self:
        return self._with(self.features or self._unlearned())

    def inert_settings(self) -> dict[str, str]:
        inert = {}
        if self.table_rows is not None or (self.features and self.features.prepared):
            inert["min_count"] = "table_rows, or a prepared table's ids, decide the rows"
        if self.features and not self.features.prepared:
            inert["unknown_ids"] = "the table is not prepared, so all its categories are hashed"
        if self.features and not self.features.numeric:
            keys = ("scaling", "bins", "bottom_mlp", "bottom_to_top")
            inert |= dict.fromkeys(keys, "there is no numeric column")
        return inert

    @property
    def _layout(self) -> Schema:
        """Of a file without a header."""
        numeric = 13 if self.numeric_inputs is None else self.numeric_inputs
        return criteo_schema(numeric, 26 if self.table_rows is None else len(self.table_rows))

    def _unlearned(self) -> Features:
        """For a run without data."""
        schema, stated = self._layout, self.columns
        if stated.numeric or stated.categorical:
            schema = Schema("label", stated.numeric, stated.categorical)
        if any(n != len(found) for n, found in self._counts(schema).values()):
            raise ConfigError("task.columns lists only some columns. Add --data PATH for the rest.")
        schema = schema._replace(label=stated.label or "label", prepared=bool(stated.prepared))
        return unlearned(schema, self.table_rows, self.bins).replace(min_count=self.min_count)

    def _counts(self, schema: Schema) -> dict[str, tuple[int, tuple[str, ...]]]:
        """By setting, the number of columns that it states, and those of the schema."""
        counts = {}
        if self.numeric_inputs is not None:
            counts["numeric_inputs"] = self.numeric_inputs, schema.numeric
        if self.table_rows is not None:
            counts["table_rows"] = len(self.table_rows), schema.categorical
        return counts

    def _with(self, features: Features) -> Self:
        if sum(each.rows for each in features.categorical) > MAX_ROWS:
            raise DataError(
                f"The ids need more than the limit of {MAX_ROWS:,} embedding rows. Set "
                "task.columns.prepared=false, to hash them."
            )
        return self.replace(features=features)

    @pydantic.model_validator(mode="after")
    def _layers_fit(self) -> Self:
        if self.top_mlp[-1] != 1:
            raise ValueError(f"top_mlp ends in {self.top_mlp[-1]}. End it in 1, for the one logit.")
        if isinstance(self.interaction, Dot) and self.bottom_mlp[-1] != self.embedding_width:
            raise ValueError(
                f"bottom_mlp ends in {self.bottom_mlp[-1]}, but embedding_width is "
                f"{self.embedding_width}. The dot interaction multiplies them: make them equal."
            )
        if sum(self.table_rows or ()) > MAX_ROWS:
            raise ValueError(f"table_rows add up to more than the limit of {MAX_ROWS:,}.")
        return self

    @pydantic.model_validator(mode="after")
    def _features_agree(self) -> Self:
        if not (features := self.features):
            return self

        def keys(*names: str) -> set[str]:
            return set(map(column_key, names))

        stated, schema = self.columns, features.as_schema()
        formats = {column_key(name): x for name, x in (features.formats or {}).items()}
        agreements = {
            "columns.formats": all(
                formats.get(column_key(name)) == x for name, x in stated.formats.items()
            ),
            "columns.label": keys(stated.label or schema.label) == keys(schema.label),
            "columns.numeric": keys(*stated.numeric) <= keys(*schema.numeric),
            "columns.categorical": keys(*stated.categorical) <= keys(*schema.categorical),
            "columns.ignored": not keys(*stated.ignored)
            & keys(*schema.numeric, *schema.categorical),
            "columns.prepared": stated.prepared in (None, features.prepared),
            "numeric_inputs": self.numeric_inputs in (None, len(features.numeric)),
            "table_rows": self.table_rows in (None, tuple(x.rows for x in features.categorical)),
            "bins": features.bins == self.bins,
            "min_count": features.min_count == self.min_count,
        }
        if odd := [key for key, agrees in agreements.items() if not agrees]:
            raise ValueError(
                f"{odd[0]} differs from the features that were learned. Undo the change, or train "
                "a new run with task.features=null."
            )
        return self


def _announce_columns(schema: Schema) -> None:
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
