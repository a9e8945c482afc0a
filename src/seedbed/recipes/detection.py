"""Defines the small detectors, and those that are fine-tuned on the user's photos."""

from typing import Any

from seedbed.backbones.darknet_tiny import TinyDarknetConfig
from seedbed.backbones.fpn import FpnConfig
from seedbed.backbones.resnet import ResNetConfig
from seedbed.checkpoints import CheckpointConfig
from seedbed.data.objects.scenes import DigitScenes
from seedbed.data.splits import DataConfig
from seedbed.data.transforms import ImageFormat
from seedbed.experiment.config import EvalConfig, Experiment, TrainConfig
from seedbed.experiment.init import InitConfig
from seedbed.nn import BatchNormConfig
from seedbed.optim.decay import DecayScale
from seedbed.optim.optimizers import AdamW, RateScale
from seedbed.optim.schedules import Cosine
from seedbed.tasks.detection.anchors import AnchorConfig
from seedbed.tasks.detection.config import DetectionConfig
from seedbed.tasks.detection.detr.augment import DetrAugment
from seedbed.tasks.detection.detr.config import DetrConfig
from seedbed.tasks.detection.detr.settings import QuerySelection
from seedbed.tasks.detection.detr.transformer import TransformerConfig
from seedbed.tasks.detection.layers import TowerConfig
from seedbed.tasks.detection.matching import MatchConfig, SampleConfig
from seedbed.tasks.detection.nms import SelectionConfig
from seedbed.tasks.detection.preparation import JitterConfig
from seedbed.tasks.detection.rcnn.config import MaskRcnnConfig
from seedbed.tasks.detection.rcnn.heads import BoxHeadConfig, MaskHeadConfig
from seedbed.tasks.detection.rcnn.proposals import ProposalConfig
from seedbed.tasks.detection.rcnn.rpn import RpnConfig
from seedbed.tasks.detection.retinanet.config import RetinaNetConfig
from seedbed.tasks.detection.yolo.augment import AugmentConfig, MosaicConfig
from seedbed.tasks.detection.yolo.config import YoloConfig
from seedbed.tasks.detection.yolo.loss import YoloLoss
from seedbed.tasks.detection.yolo.neck import NeckConfig

_QUICK: dict[str, Any] = {
    "backbone": ResNetConfig(blocks=(1, 1, 1), width=24),
    "neck": FpnConfig(width=64),
    "levels": (3, 4),
    "norm": BatchNormConfig(),
    "image": ImageFormat(size=(96, 96), interpolation="area"),
    "augment": JitterConfig(scale=(0.8, 1.25), flip=False),
}


def finetune_detector() -> Experiment:
    """Returns a RetinaNet on timm's ResNet-18, whose length follows the number of photos."""
    quick = quick_retinanet_on_photos()
    task = quick.task.replace(
        levels=(3, 7),
        image=ImageFormat(size=(384, 384), interpolation="area"),
        anchors=AnchorConfig(size=3, scales=2),
        augment=JitterConfig(scale=(0.75, 1.33)),
    )
    return quick.replace(
        task=task,
        train=TrainConfig(scaled_epochs=9, batch_size=4),
        eval=EvalConfig(every="20%", max_examples=500),
    )


def finetune_detr() -> Experiment:
    """Returns the published DETR, to be fine-tuned at 320 px with its backbone frozen."""
    task = DetrConfig(
        image=ImageFormat(size=(320, 320), interpolation="antialiased"),
        augment=DetrAugment(scale=(0.8, 1.25)),
        transformer=TransformerConfig(dropout=0, attention_dropout=0, hidden_dropout=0),
        # A short run has not yet learned to leave out every duplicate.
        detections=QuerySelection(iou=0.7),
    )
    return _quick(task, steps=1000).replace(
        train=TrainConfig(scaled_epochs=5, batch_size=4),
        init=InitConfig(weights="hf:facebook/detr-resnet-50"),
        optimizer=AdamW(
            weight_decay=1e-4,
            rate_scales=(RateScale(pattern="per_class", scale=10),),
            frozen=("backbone",),
            clip_global_norm=0.1,
        ),
        schedule=Cosine(learning_rate=2e-4, warmup="5%"),
        eval=EvalConfig(every="20%", max_examples=250),
    )


def quick_retinanet() -> Experiment:
    """Returns a small RetinaNet that trains on generated scenes of digits."""
    return _quick(
        RetinaNetConfig(
            head=TowerConfig(depth=2, width=64),
            anchors=AnchorConfig(size=2, scales=2),
            matching=MatchConfig(positive=0.5, negative=0.4),
            **_QUICK,
        ),
        steps=1000,
    )


def quick_maskrcnn() -> Experiment:
    """Returns a small Mask R-CNN that trains on generated scenes of digits."""
    return _quick(
        MaskRcnnConfig(
            anchors=AnchorConfig(size=2, scales=2),
            rpn=RpnConfig(
                width=64,
                sample=SampleConfig(count=128),
                proposals=ProposalConfig(candidates=200, count=100),
                eval_proposals=ProposalConfig(candidates=None, count=None),
            ),
            box_head=BoxHeadConfig(
                depth=0,
                dense_depth=2,
                dense_width=256,
                sample=SampleConfig(count=48, positive_share=0.25),
            ),
            masks=MaskHeadConfig(depth=2, width=32, count=12, stored_size=56),
            **_QUICK,
        ),
        steps=1000,
    )


def quick_yolo() -> Experiment:
    """Returns a small YOLOv4 that trains on generated scenes of digits."""
    task = YoloConfig(
        backbone=TinyDarknetConfig(stages=2, width=16, norm=BatchNormConfig()),
        levels=(3, 4),
        neck=NeckConfig(depth=1, norm=BatchNormConfig()),
        image=ImageFormat(size=(96, 96), interpolation="area"),
        augment=AugmentConfig(
            flip=False, scale=(0.8, 1.25), translate=0.1, least_visible=0.5, drop_thin=False
        ),
        scale_xy=1.2,
        loss=YoloLoss(darknet_gradient=False, box_weight=2),
        detections=SelectionConfig(min_score=0.001),
    )
    return _quick(task, steps=2000)


def quick_yolo_on_photos() -> Experiment:
    """Returns the variant of `quick_yolo` for `--data`, which starts from timm's ResNet-18."""
    quick = quick_yolo()
    augment = AugmentConfig(
        jitter=0.1,
        scale=(0.7, 1.4),
        translate=0.1,
        mosaic=MosaicConfig(probability=0.5, jitter=0.1, scale=(0.8, 1.3)),
        least_visible=0.3,
        drop_thin=False,
        hue=0.02,
        saturation=1.3,
        brightness=1.3,
    )
    task = quick.task.replace(
        levels=(3, 5),
        neck=NeckConfig(width=64, depth=1, norm=BatchNormConfig()),
        image=ImageFormat(size=(256, 256), interpolation="area"),
        augment=augment,
    )
    return _from_resnet18(quick.replace(task=task, train=quick.train.replace(steps=1000)))


def quick_retinanet_on_photos() -> Experiment:
    """Returns the variant of `quick_retinanet` for `--data`, which starts from timm's ResNet-18."""
    return _pretrained(quick_retinanet(), side=256, anchor_size=2)


def quick_maskrcnn_on_photos() -> Experiment:
    """Returns the variant of `quick_maskrcnn` for `--data`, which starts from timm's ResNet-18."""
    return _pretrained(quick_maskrcnn(), side=384, anchor_size=1.5)


def _quick(task: DetectionConfig, steps: int) -> Experiment:
    return Experiment(
        task=task,
        data=DataConfig(
            train=DigitScenes(split="train"),
            validation=DigitScenes(split="validation"),
            test=DigitScenes(split="test"),
        ),
        train=TrainConfig(steps=steps, batch_size=4),
        optimizer=AdamW(
            weight_decay=0.05,
            decay_scales=(DecayScale(pattern=".*(norm.*|bias)", scale=0),),
            clip_global_norm=5.0,
        ),
        schedule=Cosine(learning_rate=2e-3, warmup="10%"),
        # Scoring a sample keeps ten evaluations cheap next to training on 4,000 examples.
        eval=EvalConfig(every="10%", max_examples=250),
        checkpoint=CheckpointConfig(best="ap"),
    )


def _pretrained(quick: Experiment, side: int, anchor_size: float) -> Experiment:
    task = quick.task.replace(
        levels=(3, 6),
        image=ImageFormat(size=(side, side), interpolation="area"),
        anchors=AnchorConfig(size=anchor_size, scales=2),
        augment=JitterConfig(scale=(0.7, 1.5)),
    )
    return _from_resnet18(quick.replace(task=task))


def _from_resnet18(quick: Experiment) -> Experiment:
    return quick.replace(
        task=quick.task.replace(backbone=ResNetConfig(depth=18)),
        init=InitConfig(weights="hf:timm/resnet18.a1_in1k", part="backbone"),
        optimizer=quick.optimizer.replace(
            rate_scales=(RateScale(pattern="backbone", scale=0.2),),
            # Four images are too few for batch statistics, and the early layers are the slowest.
            frozen=("backbone/.*/(mean|variance)", "backbone/(stem|stage0)"),
        ),
    )
