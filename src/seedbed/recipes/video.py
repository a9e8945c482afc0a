"""Defines the ResNet3D recipes for video classification."""

from seedbed.backbones.resnet3d import ResNet3dConfig
from seedbed.checkpoints import CheckpointConfig
from seedbed.data.splits import DataConfig
from seedbed.data.transforms import Flip, ImageFormat, RandomResizedCrop
from seedbed.data.video.digits import MovingDigits
from seedbed.experiment.config import EvalConfig, Experiment, LogConfig, TrainConfig
from seedbed.experiment.init import InitConfig
from seedbed.nn import BatchNormConfig, VarianceScaling
from seedbed.nn.initializers import LECUN
from seedbed.optim.optimizers import AdamW, RateScale, Sgd
from seedbed.optim.schedules import Cosine
from seedbed.tasks.classification.video.config import VideoConfig
from seedbed.tasks.classification.video.sampling import Clip, Views

_KINETICS_BATCH = 1024
_KINETICS_EPOCHS = 44


def quick_video() -> Experiment:
    """Returns a small ResNet3D that trains on generated clips of moving digits."""
    backbone = ResNet3dConfig(
        blocks=(1, 1), width=16, stem="small", stem_pool="max", stem_temporal_kernel=3
    )
    return Experiment(
        task=VideoConfig(backbone=backbone, image=ImageFormat(size=(32, 32)), augment=()),
        data=DataConfig(train=MovingDigits(), validation=MovingDigits(split="validation")),
        train=TrainConfig(steps=200, batch_size=16),
        optimizer=AdamW(),
        schedule=Cosine(learning_rate=5e-3, warmup="5%"),
        eval=EvalConfig(every="10%"),
        checkpoint=CheckpointConfig(best="top1"),
    )


def quick_video_on_files() -> Experiment:
    """Returns the variant of `quick_video` for `--data`, which starts from timm's ResNet-18.

    It does not flip the clips, because direction may distinguish the classes.
    """
    backbone = ResNet3dConfig(
        depth=18,
        norm=BatchNormConfig(unbiased_moving_variance=True),
        temporal_kernels=((3, 1),) * 4,
        temporal_strides=(1, 2, 1, 2),
    )
    return Experiment(
        task=VideoConfig(
            backbone=backbone,
            head_init=VarianceScaling(scale=0.1, fan="in"),
            dropout=0.2,
            image=ImageFormat(size=(112, 112), interpolation="area"),
            augment=(RandomResizedCrop(area=(0.4, 1.0)),),
            clip=Clip(frames=4, stride=2),
            views=Views(clips=4),
        ),
        init=InitConfig(weights="hf:timm/resnet18.a1_in1k"),
        train=TrainConfig(steps=300, batch_size=8),
        optimizer=AdamW(
            rate_scales=(RateScale(pattern="head", scale=10),),
            frozen=(".*/(mean|variance)", "backbone/stem"),
            clip_global_norm=1.0,
        ),
        schedule=Cosine(learning_rate=3e-4, warmup="10%"),
        eval=EvalConfig(every="10%", max_examples=256),
        checkpoint=CheckpointConfig(best="top1"),
    )


def video_classification() -> Experiment:
    """Returns Model Garden's generic ResNet3D-50 experiment, for your own videos.

    Upstream defines no training length or optimizer for it, so these come from the Kinetics
    experiments, scaled to this batch size.
    """
    norm = BatchNormConfig(momentum=0.99, epsilon=1e-3, unbiased_moving_variance=True)
    return Experiment(
        task=_resnet3d50(norm, None, Views(short_side=256)),
        train=TrainConfig(epochs=_KINETICS_EPOCHS, batch_size=128, precision="bfloat16"),
        optimizer=Sgd(nesterov=True, rate_in_momentum=True),
        schedule=Cosine(learning_rate=0.2, warmup="11%", decay_start=0),
    )


def video_classification_kinetics400() -> Experiment:
    """Returns Model Garden's ResNet3D-50 experiment on Kinetics-400."""
    return _kinetics(400, 215_570, BatchNormConfig(unbiased_moving_variance=True))


def video_classification_kinetics600() -> Experiment:
    """Returns Model Garden's ResNet3D-50 experiment on Kinetics-600."""
    return _kinetics(600, 366_016, BatchNormConfig())


def _kinetics(classes: int, videos: int, norm: BatchNormConfig) -> Experiment:
    steps_per_epoch = videos // _KINETICS_BATCH
    return Experiment(
        task=_resnet3d50(norm, classes, Views(frames=250, short_side=256)),
        data=DataConfig(train_examples=videos),
        train=TrainConfig(
            steps=_KINETICS_EPOCHS * steps_per_epoch,
            batch_size=_KINETICS_BATCH,
            precision="bfloat16",
        ),
        optimizer=Sgd(
            nesterov=True,
            rate_in_momentum=True,
            kernel_l2_loss=1e-4,
            kernel_l2_exempt=(".*/self_gate/kernel",),
        ),
        schedule=Cosine(learning_rate=1.6, warmup=5 * steps_per_epoch, decay_start=0),
        eval=EvalConfig(every=steps_per_epoch, batch_size=64),
        checkpoint=CheckpointConfig(every=steps_per_epoch, keep_last=5),
        log=LogConfig(every=steps_per_epoch),
    )


def _resnet3d50(norm: BatchNormConfig, classes: int | None, views: Views) -> VideoConfig:
    backbone = ResNet3dConfig(
        depth=50,
        padding="same",
        norm=norm,
        init=LECUN,
        stem_temporal_kernel=5,
        stem_temporal_stride=2,
        pool_temporal_stride=2,
        temporal_kernels=((3, 3, 3), (3, 1, 3, 1), (3, 1, 3, 1, 3, 1), (1, 3, 1)),
        temporal_strides=(1,) * 4,
        self_gating=(True,) * 4,
    )
    crop = RandomResizedCrop(area=(0.49, 1.0), aspect=(0.5, 2.0), uniform_in="height", attempts=100)
    return VideoConfig(
        backbone=backbone,
        dropout=0.2,
        head_init=VarianceScaling(scale=0.05**2 / 3, fan="none", distribution="uniform"),
        num_classes=classes,
        image=ImageFormat(mean=(0, 0, 0), std=(1, 1, 1)),
        augment=(crop, Flip()),
        clip=Clip(frames=64),
        views=views,
    )
