"""Defines the Vision Transformer recipes, plain and with each method for uncertainty."""

from typing import Any

from seedbed.backbones.vit import VitConfig
from seedbed.checkpoints import CheckpointConfig
from seedbed.data.scaling import ScaleAndCrop
from seedbed.data.splits import DataConfig
from seedbed.data.transforms import (
    CenterCrop,
    Flip,
    ImageFormat,
    PadAndCrop,
    RandomResizedCrop,
)
from seedbed.experiment.config import Experiment, TrainConfig
from seedbed.experiment.init import InitConfig
from seedbed.nn import VarianceScaling
from seedbed.nn.batch_ensemble import BatchEnsembleConfig
from seedbed.nn.initializers import LECUN
from seedbed.nn.spectral_norm import SpectralNormConfig
from seedbed.optim.decay import DecayAfterUpdate, DecayRule
from seedbed.optim.optimizers import Adam, AdamW, Sgd
from seedbed.optim.schedules import Cosine, Polynomial
from seedbed.recipes.classification import DIGITS, IMAGENET, without_mirroring
from seedbed.tasks.classification import ClassificationConfig
from seedbed.tasks.classification.gaussian_process import GaussianProcessConfig
from seedbed.tasks.classification.heteroscedastic import HeteroscedasticConfig
from seedbed.tasks.classification.losses import SigmoidCrossEntropy

_ZEROS = VarianceScaling(scale=0)
_FROM_MINUS_ONE_TO_ONE = ImageFormat(mean=(0.5,) * 3, std=(0.5,) * 3)
_INCEPTION_CROP = RandomResizedCrop(
    area=(0.05, 1.0), aspect=(0.75, 1.33), uniform_in="height", attempts=100
)


def quick_vit_on_photos() -> Experiment:
    """Returns a small Vision Transformer that trains on 32 px images in minutes on a CPU."""
    square = CenterCrop(fraction=1.0)
    return Experiment(
        task=ClassificationConfig(
            backbone=VitConfig(width=96, depth=4, heads=3, mlp_width=192, patch=8, pooling="mean"),
            head_init=_ZEROS,
            image=ImageFormat(size=(32, 32), interpolation="area"),
            augment=(square, PadAndCrop(pixels=2, fill="reflect"), Flip()),
            eval_transforms=(square,),
        ),
        data=DIGITS,
        train=TrainConfig(epochs=30, batch_size=64),
        optimizer=Adam(
            clip_global_norm=1.0,
            decay_after_update=DecayAfterUpdate(rules=(DecayRule(pattern=".*kernel", rate=0.1),)),
        ),
        schedule=Cosine(learning_rate=2e-3, warmup="10%"),
        checkpoint=CheckpointConfig(best="top1"),
    )


def quick_heteroscedastic_on_photos() -> Experiment:
    """Returns the small Vision Transformer with a heteroscedastic head, for noisy labels."""
    noise = HeteroscedasticConfig(factors=3, samples=100, eval_samples=1000)
    return _with(quick_vit_on_photos(), heteroscedastic=noise)


def quick_sngp_on_photos() -> Experiment:
    """Returns the small Vision Transformer with a spectral norm and a Gaussian-process head."""
    return _with(
        quick_vit_on_photos(),
        gaussian_process=GaussianProcessConfig(features=512, feature_scale=0.5, length_scale=2),
        spectral_norm=SpectralNormConfig(),
    )


def quick_batchensemble_on_photos() -> Experiment:
    """Returns the small Vision Transformer with three members, which part in its last block."""
    return _with(quick_vit_on_photos(), batch_ensemble=BatchEnsembleConfig(members=3, blocks=(3,)))


def quick_vit() -> Experiment:
    """Returns the small Vision Transformer for the built-in digits."""
    return _for_digits(quick_vit_on_photos())


def quick_heteroscedastic() -> Experiment:
    """Returns its heteroscedastic form for the built-in digits."""
    return _for_digits(quick_heteroscedastic_on_photos())


def quick_sngp() -> Experiment:
    """Returns its SNGP form for the built-in digits."""
    return _for_digits(quick_sngp_on_photos())


def quick_batchensemble() -> Experiment:
    """Returns its BatchEnsemble form for the built-in digits."""
    return _for_digits(quick_batchensemble_on_photos())


def vit_b16_imagenet21k() -> Experiment:
    """Returns Uncertainty Baselines' ViT-B/16 pretraining experiment on ImageNet-21k."""
    return Experiment(
        task=ClassificationConfig(
            backbone=VitConfig(size="B", patch=16, representation=768, dropout=0.1),
            head_init=_ZEROS,
            head_bias=-10,
            num_classes=21_843,
            multi_label=True,
            loss=SigmoidCrossEntropy(label_smoothing=2e-4),  # Targets of 0.9999 and 0.0001.
            image=_FROM_MINUS_ONE_TO_ONE,
            augment=(_INCEPTION_CROP, Flip()),
            eval_transforms=(ScaleAndCrop(),),
        ),
        data=DataConfig(train_examples=14_197_122 - 102_400),  # Upstream holds out 102,400.
        train=TrainConfig(epochs=90, batch_size=1024),
        optimizer=AdamW(weight_decay=0.03),
        schedule=Polynomial(learning_rate=1e-3, warmup=10_000, final_factor=0.01),
    )


def vit_b16_imagenet21k_heteroscedastic() -> Experiment:
    """Returns `vit_b16_imagenet21k` with a heteroscedastic head of 50 factors."""
    plain = vit_b16_imagenet21k()
    head = HeteroscedasticConfig(factors=50, temperature=0.4, samples=1000)
    task = plain.task.replace(heteroscedastic=head, head_init=LECUN, head_bias=0)
    return plain.replace(task=task)


def vit_b16_imagenet21k_sngp() -> Experiment:
    """Returns `vit_b16_imagenet21k` with a Gaussian-process head.

    As upstream's ViTs, it has no spectral norm, and leaves the mean field to fine-tuning.
    """
    process = GaussianProcessConfig(momentum=0.999, mean_field_factor=0)
    return _with(vit_b16_imagenet21k(), gaussian_process=process, head_init=LECUN, head_bias=0)


def vit_b16_imagenet21k_hetsngp() -> Experiment:
    """Returns `vit_b16_imagenet21k_sngp` with heteroscedastic noise of 50 factors."""
    noise = HeteroscedasticConfig(factors=50, temperature=1.5, samples=1000)
    return _with(vit_b16_imagenet21k_sngp(), heteroscedastic=noise)


def vit_b16_imagenet21k_batchensemble() -> Experiment:
    """Returns `vit_b16_imagenet21k` with the three members of upstream's ViT-B/16 for JFT."""
    ensemble = BatchEnsembleConfig(members=3, blocks=(9, 11), init="signs")
    return _with(vit_b16_imagenet21k(), batch_ensemble=ensemble)


def vit_b16_finetune() -> Experiment:
    """Returns an experiment that fine-tunes Google's ImageNet-21k ViT-B/16 on ImageNet."""
    return Experiment(
        task=ClassificationConfig(
            backbone=VitConfig(size="B", patch=16, activation="exact_gelu", norm_epsilon=1e-12),
            head_init=_ZEROS,
            num_classes=1000,
            image=_FROM_MINUS_ONE_TO_ONE.replace(size=(512, 512)),
            augment=(_INCEPTION_CROP, Flip()),
            eval_transforms=(),
        ),
        init=InitConfig(
            weights="hf:google/vit-base-patch16-224-in21k",
            part="backbone",
            resize_positions="bilinear",
        ),
        data=IMAGENET,
        train=TrainConfig(steps=20_000, batch_size=512),
        optimizer=Sgd(momentum=0.9, clip_global_norm=1.0),
        schedule=Cosine(learning_rate=0.06, warmup=500),
    )


def _with(experiment: Experiment, **task_settings: Any) -> Experiment:
    return experiment.replace(task=experiment.task.replace(**task_settings))


def _for_digits(experiment: Experiment) -> Experiment:
    """The digits are so few that a ViT needs more epochs than on photos."""
    return without_mirroring(experiment).replace(train=experiment.train.replace(epochs=60))
