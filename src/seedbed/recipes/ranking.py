"""Defines the DLRM and DCN recipes, which predict a label from the rows of a table."""

import math
from typing import Any

import numpy as np

from seedbed.checkpoints import CheckpointConfig
from seedbed.data import Source
from seedbed.data.splits import DataConfig
from seedbed.data.tables.digits import DigitRows
from seedbed.data.tables.schema import TERABYTE_ROWS
from seedbed.experiment.config import EvalConfig, Experiment, LogConfig, TrainConfig
from seedbed.optim.optimizers import Adam
from seedbed.optim.schedules import ConstantSchedule, Cosine, Polynomial
from seedbed.optim.sparse import EmbeddingsConfig
from seedbed.task.tables import as_rows
from seedbed.tasks.ranking.config import RankingConfig
from seedbed.tasks.ranking.features import codes_by_column
from seedbed.tasks.ranking.interactions import Cross, Dot, Interaction

_CRITEO_STEPS_PER_EPOCH = 4_195_197_692 // 16_384
_BEST_BY = {"binary": "auc", "classes": "log_loss", "number": "rmse"}
_MIN_COUNTS = (3, 5, 10)
_EMBEDDING_RATES = (0.5, 8)
"""The lowest rate for a batch of 64, and the highest for any, which is below Model Garden's 10."""
_DENSE_RATE = 0.001
_ROWS_FOR_HASHING = 8_000_000
"""From here on there is a single epoch, so a model cannot learn rare values by heart."""


def quick_dlrm() -> Experiment:
    """Returns a small DLRM for any table."""
    return _quick(Dot(), epochs=4, dropout=0.1, embedding_rate=2.0)


def quick_dcn() -> Experiment:
    """Returns a small DCN with two low-rank cross layers, for any table."""
    return _quick(Cross(layers=2, rank=32), epochs=5, dropout=0.2, embedding_rate=0.3)


def settings_for_table(recipe: Experiment, train: Source) -> dict[str, Any]:
    """Returns the settings of the quick recipes that follow the training rows, by their keys.

    Larger tables get larger batches, fewer epochs and less decay. It is the embeddings of rare
    categories that overfit, so a run has at most one epoch for each row that it has per category.
    """
    task = recipe.task
    if not isinstance(task, RankingConfig):
        return {}
    rows = as_rows(train)
    count, sample = len(rows), rows.sample()
    columns = codes_by_column(sample, rows.schema).values()
    occurrences = np.concatenate([[0], *(np.unique(x, return_counts=True)[1] for x in columns)])
    epochs = min(20 * (1000 / count) ** (1 / 3), 40)
    for min_count in _MIN_COUNTS:
        rows_per_category = count / max(int((occurrences >= min_count).sum()), 1)
        if rows_per_category >= epochs:
            break
    epochs = min(epochs, rows_per_category)
    batch_size = min(2 ** math.ceil(math.log2(count) / 2), 16_384)
    settings: dict[str, Any] = {
        "train.epochs": _rounded(max(epochs, 1)),
        "train.batch_size": batch_size,
        "checkpoint.best": _BEST_BY[rows.schema.target.type],
        "task.embedding_l2": 0.1,
    }
    if not (recipe.init.weights or task.features or task.table_rows):
        settings["task.min_count"] = min_count if count < _ROWS_FOR_HASHING else None
    if type(recipe.optimizer) is Adam:
        shrinkage_per_step = 0.005 * math.sqrt(1000 / max(count, 250))
        rate = max(recipe.schedule.learning_rate, _DENSE_RATE)
        settings |= {
            "schedule.learning_rate": _DENSE_RATE,
            "optimizer.decay_mode": "decoupled",
            "optimizer.weight_decay": _rounded(shrinkage_per_step / rate),
        }
    if recipe.embeddings and recipe.embeddings.schedule and recipe.embeddings.optimizer == "sgd":
        lowest, highest = _EMBEDDING_RATES
        rate = max(recipe.embeddings.schedule.learning_rate, lowest) * math.sqrt(batch_size / 64)
        settings["embeddings.schedule.learning_rate"] = _rounded(min(rate, highest))
    return settings


def dlrm_criteo() -> Experiment:
    """Returns Model Garden's DLRM experiment on the Criteo Terabyte click logs."""
    return _criteo(Dot(full_matrix=True), (512, 256, 64), (1024, 1024, 512, 256, 1), epochs=1)


def dcn_criteo() -> Experiment:
    """Returns Model Garden's DCN experiment on the Criteo Terabyte click logs."""
    return _criteo(Cross(), (512, 256, 64), (1024, 1024, 512, 256, 1), epochs=1)


def dlrm_criteo_small() -> Experiment:
    """Returns Model Garden's smaller Criteo DLRM, whose embeddings have width 8."""
    return _criteo(Dot(full_matrix=True), (64, 32, 8), (64, 32, 1), epochs=2)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _quick(
    interaction: Interaction, epochs: int, dropout: float, embedding_rate: float
) -> Experiment:
    return Experiment(
        task=RankingConfig(
            min_count=10,
            bins=16,
            embedding_deviation=0.01,
            interaction=interaction,
            dropout=dropout,
        ),
        data=DataConfig(train=DigitRows(), validation=DigitRows(split="validation")),
        train=TrainConfig(epochs=epochs, batch_size=64),
        optimizer=Adam(),
        schedule=Cosine(learning_rate=5e-4, warmup="5%"),
        embeddings=EmbeddingsConfig(schedule=Cosine(learning_rate=embedding_rate, warmup="5%")),
        eval=EvalConfig(every="10%", batch_size=4096),
        checkpoint=CheckpointConfig(best="auc"),
    )


def _criteo(
    interaction: Interaction, bottom: tuple[int, ...], top: tuple[int, ...], epochs: int
) -> Experiment:
    embedding_schedule = Polynomial(
        learning_rate=1.25 * 16_384 / 2048,
        warmup=8000,
        decay_start=70_000,
        decay_length=30_000,
        power=2,
        min_rate=0.01,
    )
    return Experiment(
        task=RankingConfig(
            numeric_inputs=13,
            table_rows=TERABYTE_ROWS,
            scaling="log",
            embedding_width=bottom[-1],
            bottom_mlp=bottom,
            interaction=interaction,
            top_mlp=top,
        ),
        train=TrainConfig(steps=epochs * _CRITEO_STEPS_PER_EPOCH, batch_size=16_384),
        optimizer=Adam(epsilon=1e-7, epsilon_before_correction=True),
        schedule=ConstantSchedule(learning_rate=0.001),
        embeddings=EmbeddingsConfig(schedule=embedding_schedule),
        eval=EvalConfig(every=epochs * _CRITEO_STEPS_PER_EPOCH // 2),
        checkpoint=CheckpointConfig(every=None, every_minutes=15, keep_last=5),
        log=LogConfig(every=1000),
    )
