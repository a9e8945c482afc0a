"""The settings of a click model, and the checks that they agree with each other."""

from typing import ClassVar, Literal, Self

import pydantic

from seedbed.config import Share, setting
from seedbed.data.delimited import column_key
from seedbed.data.tables.schema import Columns
from seedbed.task import TaskConfig
from seedbed.tasks.ranking.features import MAX_ROWS, Features, Scaling
from seedbed.tasks.ranking.interactions import Dot, Interaction
from seedbed.tasks.ranking.losses import BinaryCrossEntropy, RankingLoss

Widths = tuple[pydantic.PositiveInt, ...]


class RankingSettings(TaskConfig):
    """The fields of `RankingConfig`, which are all that the task reads."""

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
