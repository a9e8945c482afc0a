"""Defines the Reformer recipes, which model images, text or token ids as sequences."""

import math

from seedbed.checkpoints import CheckpointConfig
from seedbed.data.records.tfds import Tfds
from seedbed.data.splits import DataConfig
from seedbed.experiment.config import EvalConfig, Experiment, TrainConfig
from seedbed.optim.optimizers import Adam
from seedbed.optim.schedules import Cosine, InverseSqrt
from seedbed.recipes.classification import DIGITS
from seedbed.tasks.sequence import SequenceConfig
from seedbed.tasks.sequence.attention.lsh import Lsh
from seedbed.tasks.sequence.attention.softmax import Local
from seedbed.tasks.sequence.models import Reformer
from seedbed.tasks.sequence.positions import Axial
from seedbed.tasks.sequence.shorten import Shorten
from seedbed.tasks.sequence.tokens import Pixels


def quick_reformer() -> Experiment:
    """Returns a small Reformer for your own text, token ids or images.

    Evaluations during training score only a sample of each set.
    """
    return Experiment(
        task=SequenceConfig(
            tokens=Pixels(size=(32, 32)),
            model=Shorten(
                width=64,
                embedding_width=48,
                depth=2,
                heads=2,
                mlp_width=128,
                attention=(Local(chunk=32), Lsh(chunk=32)),
            ),
        ),
        data=DIGITS,
        train=TrainConfig(steps=2000, batch_size=2),
        optimizer=Adam(beta2=0.98, clip_global_norm=1.0),
        schedule=Cosine(learning_rate=5e-3, warmup="5%"),
        eval=EvalConfig(every="10%", max_examples=256),
        checkpoint=CheckpointConfig(best="bits_per_token"),
    )


def reformer_imagenet64() -> Experiment:
    """Returns Trax's Reformer experiment on 64 px ImageNet, with causal LSH attention."""

    def images(split: str) -> Tfds:
        return Tfds(name="downsampled_imagenet/64x64", split=split, label_key=None)

    lsh = Lsh(key_width=64, parallel_heads=1, dropout=0.2, memory=12_288, forget=256, buckets=192)
    return Experiment(
        task=SequenceConfig(
            tokens=Pixels(size=(64, 64)),
            vocabulary=256,
            model=Reformer(
                width=1024,
                mlp_width=4096,
                attention=(lsh,),
                positions=Axial(shape=(64, 64, 3), widths=(384, 384, 256)),
            ),
        ),
        data=DataConfig(train=images("train"), validation=images("validation")),
        train=TrainConfig(steps=500_000, batch_size=8),  # One for each of eight devices.
        optimizer=Adam(beta2=0.98, epsilon=1e-9, first_update=2),
        schedule=InverseSqrt(learning_rate=0.03125 / math.sqrt(8000), warmup=8000, first_step=1),
        eval=EvalConfig(every=500, max_examples=512),
        checkpoint=CheckpointConfig(every=500, keep_every=100_000),
    )
