"""Defines the recipes that model text, token ids or images as sequences."""

import math

from seedbed.checkpoints import CheckpointConfig
from seedbed.data.records.tfds import Tfds
from seedbed.data.splits import DataConfig
from seedbed.experiment.config import EvalConfig, Experiment, TrainConfig
from seedbed.experiment.init import InitConfig
from seedbed.optim.decay import DecayScale
from seedbed.optim.optimizers import Adam, AdamW
from seedbed.optim.schedules import Cosine, InverseSqrt
from seedbed.recipes.classification import DIGITS
from seedbed.tasks.sequence import SequenceConfig
from seedbed.tasks.sequence.attention.lsh import Lsh
from seedbed.tasks.sequence.attention.softmax import Local
from seedbed.tasks.sequence.decoder import DecoderOnly
from seedbed.tasks.sequence.models import Reformer
from seedbed.tasks.sequence.pixels import Pixels
from seedbed.tasks.sequence.positions import Axial, Learned
from seedbed.tasks.sequence.shorten import Shorten
from seedbed.tasks.sequence.subwords import Subwords
from seedbed.tasks.sequence.tokens import Text

_DISTILGPT2 = "hf:distilbert/distilgpt2"
_GPT2_END = 50_256
_ONLY_MATRICES = (
    DecayScale(pattern=".*kernel|embedding/tokens", scale=1),
    DecayScale(pattern=".*", scale=0),
)


def quick_gpt() -> Experiment:
    """Returns a small decoder of bytes, with the size and budget of nanoGPT's example for CPUs."""
    return Experiment(
        task=SequenceConfig(
            tokens=Text(length=64, end_id=256, packing="documents"),
            model=DecoderOnly(width=128, depth=4, heads=4, mlp_width=344),
        ),
        train=TrainConfig(steps=2000, batch_size=12),
        optimizer=AdamW(
            beta2=0.99, weight_decay=0.1, decay_scales=_ONLY_MATRICES, clip_global_norm=1.0
        ),
        schedule=Cosine(learning_rate=2e-3, warmup="5%", final_factor=0.05),
        eval=EvalConfig(every="10%", max_examples=240),
        checkpoint=CheckpointConfig(best="bits_per_token"),
    )


def finetune_lm() -> Experiment:
    """Returns a short fine-tuning of distilgpt2. Four times the text gets twice the steps."""
    return Experiment(
        task=SequenceConfig(
            tokens=Subwords(
                tokenizer=_DISTILGPT2,
                length=512,
                start_id=_GPT2_END,
                end_id=_GPT2_END,
            ),
            vocabulary=_GPT2_END + 1,
            model=DecoderOnly(
                width=768,
                depth=6,
                heads=12,
                mlp_width=3072,
                norm="layer",
                gated=False,
                activation="gelu",
                biases=("qkv", "out", "mlp"),
                positions=Learned(length=1024),
            ),
        ),
        init=InitConfig(weights=_DISTILGPT2),
        train=TrainConfig(scaled_epochs=0.05, batch_size=2),
        optimizer=AdamW(
            beta2=0.95, weight_decay=0.01, decay_scales=_ONLY_MATRICES, clip_global_norm=1.0
        ),
        schedule=Cosine(learning_rate=1e-4, warmup="10%", final_factor=0.1),
        eval=EvalConfig(every="50%", max_examples=16),
        checkpoint=CheckpointConfig(every="50%", best="bits_per_token"),
    )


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
