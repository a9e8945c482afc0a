"""The ranking task."""

import importlib.util
import logging
import math
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from seedbed.data import Batch, Example, Fetch, Source
from seedbed.data.tables.rows import Rows
from seedbed.data.tables.source import open_tables, tables_under
from seedbed.errors import ConfigError, DataError, InputError
from seedbed.metrics import Mean, Metric
from seedbed.metrics.binary import Roc, between_thresholds
from seedbed.metrics.classes import CalibrationError
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task import Task
from seedbed.tasks.ranking.features import Encoder, Features
from seedbed.tasks.ranking.losses import BinaryCrossEntropy
from seedbed.tasks.ranking.model import Ranker
from seedbed.tasks.ranking.settings import RankingSettings
from seedbed.tasks.ranking.unseen import UnknownShares, list_columns, unknown_shares

if TYPE_CHECKING:
    from seedbed.data.tables.convert import Tables

logger = logging.getLogger(__name__)

_UNSEEN_SHARE_WORTH_A_WARNING = 0.05
_CODES = (
    "cells as text, trimmed and in NFC, with 3.0 as 3 and True as true. None is 0, and eight hex "
    "digits are their value. Any other is the low 32 bits of m(sum of m(256 * place + byte + 1)) "
    "over its UTF-8 bytes, where m is SplitMix64's finaliser and places count from 0."
)
_FORMATS = (
    "In the columns of `formats`, NA, N/A, n/a, #N/A, #NA, <NA>, NaN, nan, -NaN, -nan, NULL, null "
    "and None are empty cells. A number has no plus sign and no leading or trailing zeros, with "
    "true as 1. A boolean is true or false. A date is in UTC, as 2024-12-31 23:59:59.5, without a "
    "fraction of zero or a time of midnight."
)


class RankingTask(Task):
    """Predicts a binary label from a row of a table.

    A batch holds the unscaled `numbers`, the `codes` of the categories, and the `label`.
    """

    def __init__(self, config: RankingSettings, features: Features) -> None:
        self._config = config
        self._features = features
        self._encoder = Encoder(features, config.scaling)
        self._refuses_large_ids = features.prepared and config.unknown_ids == "error"
        self._unknown: weakref.WeakKeyDictionary[Source, UnknownShares] = (
            weakref.WeakKeyDictionary()
        )

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        return fetch(index)

    def blank_example(self) -> Example:
        return {
            "numbers": np.zeros(len(self._features.numeric), np.float32),
            "codes": np.zeros(len(self._features.categorical), np.uint32),
            "label": np.float32(0),
        }

    def fake_example(self, rng: np.random.Generator) -> Example:
        return {name: column[0] for name, column in self.fake_batch(rng, 1).items()}

    def fake_batch(self, rng: np.random.Generator, size: int) -> Batch:
        numbers = rng.standard_exponential((size, len(self._features.numeric)), np.float32)
        codes = rng.integers(2**32, size=(size, len(self._encoder.sizes)), dtype=np.uint32)
        return {
            "numbers": numbers,
            "codes": codes % self._encoder.sizes if self._refuses_large_ids else codes,
            "label": (rng.random(size) < 0.25).astype(np.float32),
        }

    def build_model(self, rngs: nnx.Rngs) -> nnx.Module:
        config = self._config
        model = Ranker(
            numeric=len(self._features.numeric),
            vectors=self._encoder.vectors,
            rows=self._encoder.rows,
            width=config.embedding_width,
            deviation=config.embedding_deviation,
            bottom_mlp=config.bottom_mlp,
            interaction=config.interaction,
            bottom_to_top=config.bottom_to_top,
            top_mlp=config.top_mlp,
            dropout_rate=config.dropout,
        )
        if not model.top[0].kernel.get_value().shape[0]:
            raise ConfigError("One column has no pairs to multiply. Set task.interaction=cross.")
        return model

    def lookups(self, batch: Batch) -> dict[str, Array]:
        if not self._encoder.rows:
            return {}
        return {"embeddings": self._encoder.ids(batch["codes"], batch["numbers"])}

    def forward(self, model: Any, batch: Batch, mode: Mode) -> Array:
        return model(self._encoder.numbers(batch["numbers"]).astype(mode.dtype), mode)

    def loss(self, outputs: Array, batch: Batch) -> dict[str, Mean]:
        return {"click": Mean.of(self._config.loss(outputs, batch["label"]), batch["valid"])}

    def metrics(self, outputs: Array, batch: Batch) -> dict[str, Metric]:
        probabilities = jax.nn.sigmoid(outputs)
        labels, valid = batch["label"], batch["valid"]
        thresholds = self._config.auc_thresholds
        ranks = between_thresholds(probabilities, thresholds) if thresholds else outputs
        return {
            "auc": Roc.of(ranks, labels > 0, valid),
            "log_loss": Mean.of(BinaryCrossEntropy()(outputs, labels), valid),
            "accuracy": Mean.of((outputs > 0) == (labels > 0), valid),
            "ece": CalibrationError.of(probabilities, labels > 0, valid),
            "mean_score": Mean.of(probabilities, valid),
            "positive_rate": Mean.of(labels, valid),
        }

    def predictions(self, outputs: Array, batch: Batch) -> dict[str, Array]:
        score = jax.nn.sigmoid(outputs)
        if self._refuses_large_ids:  # An export cannot raise the error that `check_split` does.
            is_outside = batch["codes"] >= self._encoder.sizes
            score = jnp.where(is_outside.astype(jnp.int32).sum(1) > 0, jnp.nan, score)
        return {"score": score}

    def check_split(self, source: Source) -> None:
        if not isinstance(source, Rows):
            raise DataError("A split is not a table, which ranking needs. Give --data PATH.")
        expected, found = self._features.as_schema(), source.schema
        if (expected.numeric, expected.categorical) != (found.numeric, found.categorical):
            raise DataError("A split's columns differ from task.features. Set task.features=null.")
        if self._refuses_large_ids:
            columns = zip(self._features.categorical, source.largest_codes, strict=True)
            for column, (largest, origin) in columns:
                if largest >= column.rows:
                    raise DataError(
                        f"{source.locate(origin, True)}: column {column.name}: id {largest} is "
                        f"outside its {column.rows:,} rows. Raise task.table_rows, or set "
                        "task.unknown_ids=wrap to take the remainder."
                    )

    def scores(self, metrics: Mapping[str, Metric]) -> Scores:
        scores = super().scores(metrics)
        rate = scores["positive_rate"]
        scores["calibration"] = scores["mean_score"] / rate if rate else math.nan
        if math.isnan(scores["auc"]):
            scores["note"] = "the AUC is undefined, as all labels are the same"
        return {"auc": scores["auc"], "log_loss": scores["log_loss"]} | scores

    def scores_against(self, metrics: Mapping[str, Metric], source: Source) -> Scores:
        if source not in self._unknown:  # Training scores the same rows many times.
            self._unknown[source] = unknown_shares(self._features, source)
        return self.scores(metrics) | self._unknown[source].as_scores()

    def input_files(self, folder: Path) -> list[str]:
        return tables_under(folder)

    def rows_in(self, file: Path) -> Source:
        if not file.is_file():
            raise DataError(f"{file}: is not a file. Give CSV, TSV or Parquet files.")
        return self._unlabelled(open_tables([file]), str(file))

    def examples_in(self, values: Any) -> Source:
        if not importlib.util.find_spec("pyarrow"):
            raise InputError("Reading a table needs: pip install 'seedbed[tables]'")
        from seedbed.data.tables.in_memory import TableInMemory

        return self._unlabelled(TableInMemory(values), "The table")

    def preprocessing(self) -> Scores:
        codes = _CODES
        if self._features.prepared:
            beyond = "gives the score NaN" if self._refuses_large_ids else "wraps to its remainder"
            codes = f"ids, with 0 for none. An id that is not below its column's `rows` {beyond}."
        elif self._features.formats is not None:
            codes += " A number such as 1.7e+10 is first written out, as 17000000000."
        names = [each.name for each in self._features.categorical]
        all_formats = self._features.formats or {}
        formats = {name: kind for name, kind in all_formats.items() if name in names}
        description: Scores = {
            "numbers": "The `numeric` cells as they are, with NaN for none. The model scales them.",
            "codes": f"The `categorical` {codes}",
            "numeric": [each.name for each in self._features.numeric],
            "categorical": names,
        }
        if self._features.prepared:
            description["rows"] = [each.rows for each in self._features.categorical]
        if formats:
            return description | {"codes": f"{description['codes']} {_FORMATS}", "formats": formats}
        return description

    def _unlabelled(self, tables: "Tables", name: str) -> Source:
        """Reads the rows to predict, and logs how many hold categories that were not learned."""
        schema = self._features.as_schema()._replace(is_labelled=False)
        rows = tables.rows(schema, cached=False)
        self.check_split(rows)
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
