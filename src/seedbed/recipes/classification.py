"""Defines the recipes for convolutional image classifiers."""

import math

from seedbed.backbones.darknet import DarknetConfig
from seedbed.backbones.efficientnet import EfficientNetConfig
from seedbed.backbones.resnet import ResNetConfig
from seedbed.checkpoints import CheckpointConfig
from seedbed.data.digits import Digits
from seedbed.data.records.tfds import Tfds
from seedbed.data.splits import DataConfig
from seedbed.data.transforms import (
    CenterCrop,
    Flip,
    ImageFormat,
    PadAndCrop,
    RandomResizedCrop,
    ResizeAndCrop,
)
from seedbed.experiment.config import EvalConfig, EvalSet, Experiment, LogConfig, TrainConfig
from seedbed.experiment.init import InitConfig
from seedbed.experiment.recovery import RecoveryConfig
from seedbed.nn import BatchNormConfig, VarianceScaling
from seedbed.nn.initializers import LECUN
from seedbed.optim.decay import DecayScale
from seedbed.optim.optimizers import AdamW, RateScale, Sgd
from seedbed.optim.schedules import Cosine, Polynomial
from seedbed.tasks.classification import ClassificationConfig
from seedbed.tasks.classification.losses import SoftmaxCrossEntropy

_NO_DECAY_ON_NORMS = (DecayScale(pattern=".*norm.*", scale=0),)
DIGITS = DataConfig(
    train=Digits(split="train"), validation=Digits(split="validation"), test=Digits(split="test")
)
IMAGENET = DataConfig(
    train=Tfds(name="imagenet2012", split="train"),
    validation=Tfds(name="imagenet2012", split="validation"),
    train_examples=1_281_167,
)


def digits() -> Experiment:
    """Returns a tiny ResNet that trains on the built-in 8 x 8 handwritten digits in seconds."""
    return Experiment(
        task=ClassificationConfig(
            backbone=ResNetConfig(blocks=(1, 1), width=16, stem="small"),
            loss=SoftmaxCrossEntropy(label_smoothing=0.1),
            image=ImageFormat(size=(8, 8), interpolation="area", mean=(0.3,) * 3, std=(0.4,) * 3),
            augment=(PadAndCrop(pixels=1),),
            eval_transforms=(),
        ),
        data=DIGITS,
        train=TrainConfig(epochs=30, batch_size=32),
        optimizer=Sgd(nesterov=True, weight_decay=5e-4, decay_scales=_NO_DECAY_ON_NORMS),
        schedule=Cosine(learning_rate=0.1, warmup="10%"),
        eval=EvalConfig(every="20%"),
        checkpoint=CheckpointConfig(every="20%"),
    )


def quick_resnet_on_photos() -> Experiment:
    """Returns a small ResNet that trains from scratch on 32 px images in minutes on a CPU."""
    square = CenterCrop(fraction=1.0)
    return Experiment(
        task=ClassificationConfig(
            backbone=ResNetConfig(
                blocks=(1, 1, 1),
                width=32,
                stem="v1",
                stem_pool="none",
                shortcut="average_pool",
                # At this learning rate, ReLU's kink amplifies rounding errors into a loss
                # difference of 1e-2 within ten steps.
                activation="gelu",
            ),
            head_init=VarianceScaling(scale=0.1, fan="in"),
            loss=SoftmaxCrossEntropy(label_smoothing=0.1),
            image=ImageFormat(size=(32, 32), interpolation="area"),
            augment=(square, PadAndCrop(pixels=2, fill="reflect"), Flip()),
            eval_transforms=(square,),
        ),
        data=DIGITS,
        train=TrainConfig(epochs=22, batch_size=64),
        optimizer=Sgd(nesterov=True, weight_decay=2e-3, decay_scales=_NO_DECAY_ON_NORMS),
        schedule=Polynomial(learning_rate=0.1, warmup="20%"),
        checkpoint=CheckpointConfig(best="top1"),
    )


def finetune_on_photos() -> Experiment:
    """Returns an experiment that fine-tunes a pretrained classifier on any number of photos."""
    return Experiment(
        task=ClassificationConfig(
            backbone=EfficientNetConfig(model="b0"),
            head_init=VarianceScaling(scale=0.01, fan="in"),
            image=ImageFormat(size=(160, 160), interpolation="area"),
            augment=(RandomResizedCrop(area=(0.7, 1.0)), Flip()),
            round_pixels=True,
            # This is timm's own resizing, so the model gives the same results when it goes back.
            eval_transforms=(ResizeAndCrop(fraction=1.0, odd_margin="round"),),
        ),
        init=InitConfig(weights="hf:timm/efficientnet_b0.ra_in1k"),
        data=DIGITS,
        train=TrainConfig(scaled_epochs=5, batch_size=16),
        optimizer=AdamW(
            weight_decay=0.05,
            decay_scales=(
                DecayScale(pattern=".*kernel", scale=1),
                DecayScale(pattern=".*", scale=0),
            ),
            layer_decay=0.9,
            rate_scales=(RateScale(pattern="head", scale=10),),
            freeze_statistics=True,
            clip_global_norm=1.0,
        ),
        schedule=Cosine(learning_rate=4e-4, warmup="10%"),
        eval=EvalConfig(every="25%", max_examples=5000),
        checkpoint=CheckpointConfig(best="top1"),
    )


def finetune_resnet18_on_photos() -> Experiment:
    """Returns an experiment that fine-tunes timm's ImageNet ResNet-18 on 128 px images."""
    return Experiment(
        task=ClassificationConfig(
            backbone=ResNetConfig(depth=18, norm=BatchNormConfig(unbiased_moving_variance=True)),
            head_init=VarianceScaling(scale=0.1, fan="in"),
            image=ImageFormat(size=(128, 128), interpolation="area"),
            augment=(RandomResizedCrop(area=(0.7, 1.0)), Flip()),
            eval_transforms=(CenterCrop(fraction=1.0),),
        ),
        init=InitConfig(weights="hf:timm/resnet18.a1_in1k"),
        data=DIGITS,
        train=TrainConfig(steps=750, batch_size=32),
        optimizer=AdamW(
            weight_decay=0.01,
            decay_scales=_NO_DECAY_ON_NORMS,
            rate_scales=(RateScale(pattern="head", scale=5),),
            # Updating the batch-norm statistics on small, upscaled photos costs much accuracy.
            frozen=(".*/(mean|variance)", "backbone/stem"),
            clip_global_norm=1.0,
        ),
        schedule=Cosine(learning_rate=7e-4, warmup="10%"),
        checkpoint=CheckpointConfig(best="top1"),
    )


def quick_resnet() -> Experiment:
    """Returns `quick_resnet_on_photos` for the built-in digits."""
    return without_mirroring(quick_resnet_on_photos())


def finetune() -> Experiment:
    """Returns `finetune_on_photos` for the built-in digits."""
    return without_mirroring(finetune_on_photos())


def finetune_resnet18() -> Experiment:
    """Returns `finetune_resnet18_on_photos` for the built-in digits."""
    return without_mirroring(finetune_resnet18_on_photos())


def without_mirroring(experiment: Experiment) -> Experiment:
    """Removes a classifier's flips, for classes that have a left and a right."""
    task = experiment.task
    assert isinstance(task, ClassificationConfig)
    augment = tuple(each for each in task.augment if not isinstance(each, Flip))
    return experiment.replace(task=task.replace(augment=augment))


def resnet50_imagenet() -> Experiment:
    """Returns AXLearn's ResNet-50 experiment on ImageNet."""
    # AXLearn's scale multiplies the variance, so these weights are 0.84 times He's.
    init = VarianceScaling(scale=math.sqrt(2), fan="out", distribution="normal")
    return Experiment(
        task=ClassificationConfig(
            backbone=ResNetConfig(depth=50, init=init),
            head_init=init,
            num_classes=1000,
            augment=(
                RandomResizedCrop(aspect=(0.75, 1.33), uniform_in="height", attempts=100),
                Flip(),
            ),
        ),
        data=IMAGENET,
        train=TrainConfig(epochs=90, batch_size=1024, precision="bfloat16"),
        optimizer=Sgd(momentum=0.9, weight_decay=1e-4, decay_scales=_NO_DECAY_ON_NORMS),
        schedule=Cosine(learning_rate=0.4, warmup="5 epochs"),
        eval=EvalConfig(
            every="10 epochs",
            batch_size=80,
            sets={
                "eval_train": EvalSet(split="train", max_examples=50_000),
                "validation": EvalSet(),
            },
        ),
        checkpoint=CheckpointConfig(every="10 epochs", keep_last=1, keep_every="10 epochs"),
        log=LogConfig(every=100),
    )


def darknet53_imagenet() -> Experiment:
    """Returns Model Garden's Darknet53 experiment on ImageNet."""
    return Experiment(
        task=ClassificationConfig(
            backbone=DarknetConfig(),
            head_init=LECUN,
            num_classes=1001,
            label_offset="stored",
            image=ImageFormat(size=(256, 256), mean=(0, 0, 0), std=(1, 1, 1)),
            augment=(RandomResizedCrop(uniform_in="height"), Flip()),
        ),
        data=IMAGENET,
        train=TrainConfig(steps=6_400_000, batch_size=16, precision="float16"),
        optimizer=Sgd(rate_in_momentum=True, kernel_l2_loss=5e-4),
        schedule=Polynomial(
            learning_rate=0.0125,
            warmup=8000,
            decay_start=0,
            decay_length=6_392_000,
            final_factor=0.001,
            power=4,
        ),
        recovery=RecoveryConfig(loss_bound=1e6),
        eval=EvalConfig(every=10_000),
        checkpoint=CheckpointConfig(every=10_000, keep_last=5),
        log=LogConfig(every=10_000),
    )
