"""Defines the DLRM and DCN recipes, which predict clicks."""

from seedbed.checkpoints import CheckpointConfig
from seedbed.data.splits import DataConfig
from seedbed.data.tables.digits import DigitRows
from seedbed.data.tables.schema import TERABYTE_ROWS
from seedbed.experiment.config import EvalConfig, Experiment, LogConfig, TrainConfig
from seedbed.optim.optimizers import Adam
from seedbed.optim.schedules import ConstantSchedule, Cosine, Polynomial
from seedbed.optim.sparse import EmbeddingsConfig
from seedbed.tasks.ranking.config import RankingConfig
from seedbed.tasks.ranking.interactions import Cross, Dot, Interaction

_CRITEO_STEPS_PER_EPOCH = 4_195_197_692 // 16_384


def quick_dlrm() -> Experiment:
    """Returns a small DLRM for any table with a binary label."""
    return _quick(Dot(), epochs=4, dropout=0.1, embedding_rate=2.0)


def quick_dcn() -> Experiment:
    """Returns a small DCN with two low-rank cross layers, for any table with a binary label."""
    return _quick(Cross(layers=2, rank=32), epochs=5, dropout=0.2, embedding_rate=0.3)


def dlrm_criteo() -> Experiment:
    """Returns Model Garden's DLRM experiment on the Criteo Terabyte click logs."""
    return _criteo(Dot(full_matrix=True), (512, 256, 64), (1024, 1024, 512, 256, 1), epochs=1)


def dcn_criteo() -> Experiment:
    """Returns Model Garden's DCN experiment on the Criteo Terabyte click logs."""
    return _criteo(Cross(), (512, 256, 64), (1024, 1024, 512, 256, 1), epochs=1)


def dlrm_criteo_small() -> Experiment:
    """Returns Model Garden's smaller Criteo DLRM, whose embeddings have width 8."""
    return _criteo(Dot(full_matrix=True), (64, 32, 8), (64, 32, 1), epochs=2)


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
