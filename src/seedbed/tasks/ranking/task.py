"""The ranking task."""

import copy
import logging
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from seedbed.data import Batch, Example, Source
from seedbed.data.tables.rows import Rows
from seedbed.errors import ConfigError, DataError
from seedbed.metrics import Mean, Metric
from seedbed.metrics.ranking import ScoredRows
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task.standalone import tables as table_script
from seedbed.task.tables import TableTask, as_rows
from seedbed.tasks.ranking.encoder import Encoder
from seedbed.tasks.ranking.features import Features
from seedbed.tasks.ranking.model import Ranker, table_path
from seedbed.tasks.ranking.objectives import objective_for
from seedbed.tasks.ranking.preprocessing import describe_inputs, made_up_rows
from seedbed.tasks.ranking.settings import RankingSettings
from seedbed.tasks.ranking.unseen import UnknownShares, list_columns, unknown_shares

if TYPE_CHECKING:
    from seedbed.data.tables.convert import Tables

logger = logging.getLogger(__name__)

_UNSEEN_SHARE_WORTH_A_WARNING = 0.05
_FAKE_GROUP_SIZE = 8
_IDS = 2**31 - 1
"""No prepared table has a larger id. One that was negative becomes larger in uint32."""


class Penalised(NamedTuple):
    """The outputs of a training pass under `task.embedding_l2`."""

    outputs: Array
    squares: Array
    """The sum of the squares of each row's embeddings."""


class RankingTask(TableTask):
    """Predicts a binary label, a class or a number from a row of a table."""

    preprocessing_script = table_script

    def __init__(self, config: RankingSettings, features: Features) -> None:
        super().__init__(features.as_schema())
        self.objective = objective_for(config, features)
        self._config = config
        self._features = features
        self._encoder = Encoder(features, config.scaling, config.embedding_width)
        self._refuses_large_ids = features.prepared and config.unknown_ids == "error"
        self._is_exported = False
        self._unknown: weakref.WeakKeyDictionary[Source, UnknownShares] = (
            weakref.WeakKeyDictionary()
        )

    def fake_example(self, rng: np.random.Generator) -> Example:
        return {name: column[0] for name, column in self.fake_batch(rng, 1).items()}

    def fake_batch(self, rng: np.random.Generator, size: int) -> Batch:
        numbers = rng.standard_exponential((size, len(self._features.numeric)), np.float32)
        codes = rng.integers(2**32, size=(size, len(self._encoder.sizes)), dtype=np.uint32)
        batch = {
            "numbers": numbers,
            "codes": codes % self._encoder.sizes if self._refuses_large_ids else codes,
            "label": (rng.random(size) < 0.25).astype(np.float32),
        }
        if self.schema.weight:
            batch["weight"] = np.ones(size, np.float32)
        if self.schema.group:
            batch["group"] = 1 + np.arange(size, dtype=np.uint32) // _FAKE_GROUP_SIZE
        return batch

    def build_model(self, rngs: nnx.Rngs) -> nnx.Module:
        config = self._config
        model = Ranker(
            numeric=len(self._features.numeric),
            widths=[vector.width for vector in self._encoder.vectors],
            tables=self._encoder.tables,
            deviation=config.embedding_deviation,
            bottom_mlp=config.bottom_mlp,
            interaction=config.interaction,
            bottom_to_top=config.bottom_to_top,
            top_mlp=(*config.top_mlp[:-1], self.objective.outputs),
            dropout_rate=config.dropout,
        )
        if not model.top[0].kernel.get_value().shape[0]:
            raise ConfigError("One column has no pairs to multiply. Set task.interaction=cross.")
        return model

    def lookups(self, batch: Batch) -> dict[str, Array]:
        by_width = self._encoder.ids_by_width(batch["codes"], batch["numbers"])
        return {table_path(width, by_width): ids for width, ids in by_width.items()}

    def forward(self, model: Any, batch: Batch, mode: Mode) -> Array | Penalised:
        config = self._config
        numbers = self._encoder.numbers(batch["numbers"]).astype(mode.dtype)
        embeddings = self._encoder.pooled(model.looked_up(), batch["codes"], config.pooling)
        outputs = self.objective.from_model(model(numbers, embeddings, mode))
        if not mode.training:
            return outputs if config.temperature == 1 else outputs / config.temperature
        if config.embedding_l2 and embeddings:
            squares = [jnp.square(x.astype(jnp.float32)).sum((1, 2)) for x in embeddings]
            return Penalised(outputs, sum(squares[1:], squares[0]))
        return outputs

    def loss(self, outputs: Array | Penalised, batch: Batch) -> dict[str, Mean]:
        weights = _weights(batch)
        terms = {}
        if isinstance(outputs, Penalised):
            terms["embedding_l2"] = Mean.of(
                self._config.embedding_l2 / 2 * outputs.squares, weights
            )
            outputs = outputs.outputs
        losses = self.objective.loss(self._config.loss, outputs, batch["label"])
        return {self.objective.loss_name: Mean.of(losses, weights)} | terms

    def metrics(self, outputs: Array, batch: Batch) -> dict[str, Metric]:
        labels, weights = batch["label"], _weights(batch)
        metrics = self.objective.metrics(outputs, labels, weights)
        if self._config.ranks_groups:
            metrics["by_group"] = ScoredRows.of(outputs, labels, weights, batch["group"])
        return metrics

    def predictions(self, outputs: Array, batch: Batch) -> dict[str, Array]:
        predictions = self.objective.predictions(outputs)
        if self._is_exported:
            predictions.pop("logits", None)
        return predictions

    def for_export(self) -> Self:
        """An export has one output, which is what `predict` reports."""
        other = copy.copy(self)
        other._is_exported = True
        return other

    def check_split(self, source: Source) -> None:
        rows = as_rows(source)
        if not self.schema.gives_batches_like(rows.schema):
            raise DataError("A split's columns differ from task.features. Set task.features=null.")
        if self._refuses_large_ids:
            columns = zip(self._features.categorical, rows.largest_codes, strict=True)
            for column, (largest, origin) in columns:
                if largest >= column.rows:
                    raise DataError(
                        f"{rows.locate(origin, True)}: column {column.name}: id {largest} is "
                        f"outside its {column.rows:,} rows. Raise task.table_rows, or set "
                        "task.unknown_ids=wrap to take the remainder."
                    )

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        scores = self.objective.scores(metrics)
        if "by_group" in metrics:
            rankings = metrics["by_group"].compute()
            scores |= {
                "ndcg": rankings.ndcg(self._config.ndcg_cutoff),
                "mrr": rankings.mrr(),
                "group_auc": rankings.auc(),
                "groups": rankings.groups,
            }
        return scores

    def scores_against(self, metrics: Mapping[str, Metric], source: Source) -> Scores:
        if source not in self._unknown:  # Training scores the same rows many times.
            self._unknown[source] = unknown_shares(self._features, source)
        return self.scores(metrics) | self._unknown[source].as_scores()

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        return self.objective.describe(prediction)

    def output_columns(self, predictions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self.objective.columns(predictions)

    def preprocessing(self) -> Scores:
        return describe_inputs(self._features, self._refuses_large_ids)

    def example_inputs(self) -> Sequence[Any]:
        return made_up_rows(self._features)

    def refusals(self, batch: Batch) -> dict[str, Array]:
        refused = {}
        if self._features.numeric:
            refused["A number is infinite."] = (jnp.abs(batch["numbers"]) == np.inf).any(1)
        if self._features.prepared and self._features.categorical:
            limits = self._encoder.sizes if self._refuses_large_ids else np.uint32(_IDS)
            refused["An id is outside its table."] = (batch["codes"] >= limits).any(1)
        return refused

    def rows_to_predict(self, tables: "Tables", name: str) -> Rows:
        """Also logs how many rows hold categories that were not learned."""
        rows = super().rows_to_predict(tables, name)
        if self._is_exported:  # These are the made-up rows of the worked example.
            return rows
        shares = unknown_shares(self._features, rows)
        if columns := list_columns(shares.unseen):
            is_notable = max(shares.unseen.values()) >= _UNSEEN_SHARE_WORTH_A_WARNING
            level = logging.WARNING if is_notable else logging.INFO
            logger.log(level, "%s: values unseen in training, by column: %s.", name, columns)
        # This is not a warning, because the training table has such values too.
        if columns := list_columns(shares.unseen_or_rare):
            logger.info(
                "%s: values unseen or too rare to have been learned, by column: %s.", name, columns
            )
        return rows


def _weights(batch: Batch) -> Array:
    """Returns each row's weight, which is 0 for padding."""
    return batch["valid"] * batch["weight"] if "weight" in batch else batch["valid"]
