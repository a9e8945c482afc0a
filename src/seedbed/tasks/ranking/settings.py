"""The settings of a model of tables, and the checks that they agree with each other."""

from typing import Any, ClassVar, Literal, Self

import pydantic

from seedbed.config import Share, setting
from seedbed.data.delimited import column_key
from seedbed.data.tables.schema import Columns
from seedbed.data.tables.spelling import label_key
from seedbed.errors import InputError
from seedbed.task import TaskConfig
from seedbed.tasks.ranking.encoder import Pooling, Scaling
from seedbed.tasks.ranking.features import MAX_ROWS, Features
from seedbed.tasks.ranking.interactions import Cross, Dot, Interaction
from seedbed.tasks.ranking.losses import BinaryCrossEntropy, RankingLoss

Widths = tuple[pydantic.PositiveInt, ...]

NO_TEMPERATURE = "the label is a number, so there are no probabilities for a temperature to change."


class RankingSettings(TaskConfig):
    """The fields of `RankingConfig`, which are all that the task reads."""

    training_only: ClassVar[tuple[str, ...]] = ("dropout", "embedding_deviation", "embedding_l2")
    scoring_only: ClassVar[tuple[str, ...]] = ("auc_thresholds", "ndcg_cutoff")
    evaluation_only: ClassVar[tuple[str, ...]] = (*scoring_only, "temperature", "unknown_ids")

    columns: Columns = setting("The role of each column of the table.", default=Columns())
    positive: str | None = setting(
        "Of a label's two values, the one whose probability is predicted. If unset, it is 1, true, "
        "yes, the larger number, or else the rarer value.",
        default=None,
    )
    numeric_inputs: int | None = setting(
        "The number of numeric columns. If unset, it comes from the table, or is 13 without a "
        "table.",
        default=None,
        ge=0,
    )
    table_rows: Widths | None = setting(
        "The number of embedding rows for each categorical column. If unset, a column gets about "
        "16 per distinct value.",
        default=None,
    )
    min_count: int | None = setting(
        "If set, values are not hashed. A value that occurs this often gets its own row, and all "
        "others share one.",
        default=None,
        gt=0,
    )
    unknown_ids: Literal["error", "wrap"] = setting(
        "What to do with a prepared id that exceeds its column's rows. `wrap` takes the remainder.",
        default="error",
    )
    scaling: Scaling = setting(
        "How numbers are scaled. `standard` standardises sign(x) log(1 + |x|), and `log` is log(1 "
        "+ max(x, 0)).",
        default="standard",
    )
    bins: int = setting(
        "If above 0, each number is also embedded according to which of this many quantiles it is "
        "in.",
        default=0,
        ge=0,
        le=256,
    )
    embedding_width: pydantic.PositiveInt | Widths = setting(
        "The width of every embedding, or of each categorical column's. Bins get the widest.",
        default=16,
    )
    pooling: Pooling = setting(
        "How the embeddings of a cell with several values become one.", default="mean"
    )
    embedding_l2: float = setting(
        "Adds this times half the squared norm of each row's embeddings to the training loss.",
        default=0.0,
        ge=0,
    )
    embedding_deviation: float | None = setting(
        "The standard deviation of the initial embeddings. If unset, it is 1 / sqrt(width).",
        default=None,
        gt=0,
    )
    bottom_mlp: Widths = setting(
        "The layer widths of the MLP for the numeric columns.", default=(64, 16), min_length=1
    )
    interaction: Interaction = setting(
        "How the features interact: `dot` for DLRM, or `cross` for DCN.", default=Dot()
    )
    bottom_to_top: bool = setting(
        "Whether the top MLP also receives the bottom MLP's output.", default=True
    )
    top_mlp: Widths = setting(
        "The layer widths of the final MLP. The last must be 1, and widens to several classes.",
        default=(64, 32, 1),
        min_length=1,
    )
    dropout: Share = setting("The dropout rate before each layer of the top MLP.", default=0.0)
    loss: RankingLoss = setting(
        "The loss of each row. A built-in one is replaced by that for the label's type.",
        default=BinaryCrossEntropy(),
    )
    auc_thresholds: int | None = setting(
        "If set, the AUC is approximated with this many thresholds, as in Keras, which uses 200. "
        "Otherwise it is exact.",
        default=None,
        ge=2,
        le=10_000,
    )
    ndcg_cutoff: int | None = setting(
        "If set, `ndcg` counts only this many of each group's rows.", default=None, gt=0
    )
    temperature: float = setting(
        "Divides the logits in evaluation and prediction. `--calibrate` fits it.", default=1.0, gt=0
    )
    features: Features | None = setting(
        "The statistics and vocabularies that were learned from the training rows.", default=None
    )

    @property
    def ranks_groups(self) -> bool:
        """Whether the rows of each group are ranked. A label of several classes has no order."""
        features = self.features
        return bool(features and features.group and features.label_type != "classes")

    def refuse_a_temperature(self, temperature: float) -> None:
        """Raises InputError if there is a temperature, but no logits for it to divide."""
        if temperature != 1 and self.features and self.features.label_type == "number":
            raise InputError(f"task.temperature: {NO_TEMPERATURE} Leave it out.")

    def inert_settings(self) -> dict[str, str]:
        inert = {}
        if self.table_rows is not None or (self.features and self.features.prepared):
            inert["min_count"] = "table_rows, or a prepared table's ids, decide the rows"
        if self.features and not self.features.prepared:
            inert["unknown_ids"] = "the table is not prepared, so all its categories are hashed"
        if self.features and not self.features.numeric:
            keys = ("scaling", "bins", "bottom_mlp", "bottom_to_top")
            inert |= dict.fromkeys(keys, "there is no numeric column")
        if self.features and not self.features.lists:
            inert["pooling"] = "no column has several values per cell"
        if self.features and self.features.label_type != "binary":
            inert["auc_thresholds"] = "the label does not have two values"
        if self.features and not self.ranks_groups:
            inert["ndcg_cutoff"] = "no rows are ranked within a task.columns.group"
        return inert

    @pydantic.field_validator("positive", mode="before")
    @classmethod
    def _flag_as_text(cls, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool) else value

    @pydantic.model_validator(mode="after")
    def _layers_fit(self) -> Self:
        if self.top_mlp[-1] != 1:
            raise ValueError(f"top_mlp ends in {self.top_mlp[-1]}. End it in 1, for the one logit.")
        stated = self.embedding_width
        widths = {stated} if isinstance(stated, int) else set(stated)
        if not widths:
            raise ValueError("embedding_width is empty. Give one width, or one for each column.")
        if len(widths) > 1 and not isinstance(self.interaction, Cross):
            raise ValueError(
                "embedding_width has several widths, which only the cross interaction takes. "
                "Make them equal, or set interaction=cross."
            )
        if isinstance(self.interaction, Dot) and widths != {self.bottom_mlp[-1]}:
            raise ValueError(
                f"bottom_mlp ends in {self.bottom_mlp[-1]}, but embedding_width is "
                f"{self.embedding_width}. The dot interaction multiplies them: make them equal."
            )
        if sum(self.table_rows or ()) > MAX_ROWS:
            raise ValueError(f"table_rows add up to more than the limit of {MAX_ROWS:,}.")
        return self

    @pydantic.model_validator(mode="after")
    def _features_agree(self) -> Self:
        if not self.features:
            return self
        self.refuse_a_temperature(self.temperature)
        if conflicts := self.conflicts_with(self.features):
            raise ValueError(
                f"{conflicts[0]} differs from the features that were learned. Undo the "
                "change, or train a new run with task.features=null."
            )
        return self

    def conflicts_with(self, features: Features) -> list[str]:
        """Returns the keys of the settings that say something other than `features` do."""

        def keys(*names: str) -> set[str]:
            return set(map(column_key, names))

        stated = self.columns
        schema = features.as_schema()
        formats = {column_key(name): kind for name, kind in (features.formats or {}).items()}
        lists = {column_key(name): each for name, each in schema.lists.items()}
        inputs = (*schema.numeric, *schema.categorical, *schema.dates)
        positive = (schema.target.classes or ("1",))[-1]
        widths = self.embedding_width
        agreements = {
            "columns.label_type": stated.label_type in (None, schema.target.type),
            "columns.weight": not stated.weight or keys(stated.weight) == keys(schema.weight or ""),
            "columns.group": not stated.group or keys(stated.group) == keys(schema.group or ""),
            "columns.dates": keys(*stated.dates) <= keys(*schema.dates),
            "columns.lists": all(
                column_key(name) in lists
                and each.size in (None, lists[column_key(name)].size)
                and each.separator in (None, lists[column_key(name)].separator)
                for name, each in stated.lists.items()
            ),
            "positive": label_key(self.positive or positive) == label_key(positive),
            "embedding_width": isinstance(widths, int) or len(widths) == len(schema.categorical),
            "columns.formats": all(
                formats.get(column_key(name)) == kind for name, kind in stated.formats.items()
            ),
            "columns.label": keys(stated.label or schema.label) == keys(schema.label),
            "columns.numeric": keys(*stated.numeric) <= keys(*schema.numeric),
            "columns.categorical": keys(*stated.categorical) <= keys(*schema.categorical),
            "columns.ignored": not keys(*stated.ignored) & keys(*inputs),
            "columns.prepared": stated.prepared in (None, features.prepared),
            "numeric_inputs": self.numeric_inputs in (None, len(schema.numeric)),
            "table_rows": self.table_rows in (None, tuple(x.rows for x in features.categorical)),
            "bins": features.bins == self.bins,
            "min_count": features.min_count == self.min_count,
        }
        return [key for key, agrees in agreements.items() if not agrees]
