"""Defines the RetinaNet, Mask R-CNN, YOLOv4 and DETR recipes."""

from typing import Any

from seedbed.backbones.darknet import DarknetConfig
from seedbed.backbones.darknet_tiny import TinyDarknetConfig
from seedbed.backbones.fpn import FpnConfig
from seedbed.backbones.resnet import ResNetConfig
from seedbed.backbones.spinenet import SpineNetConfig
from seedbed.checkpoints import CheckpointConfig
from seedbed.data.objects.records import TfdsObjects
from seedbed.data.objects.scenes import DigitScenes
from seedbed.data.splits import DataConfig
from seedbed.data.transforms import ImageFormat
from seedbed.experiment.config import EvalConfig, Experiment, LogConfig, TrainConfig
from seedbed.experiment.init import InitConfig
from seedbed.experiment.recovery import RecoveryConfig
from seedbed.nn import BatchNormConfig
from seedbed.optim.decay import DecayScale
from seedbed.optim.optimizers import AdamW, RateScale, Sgd
from seedbed.optim.schedules import Cosine, Stepwise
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
from seedbed.tasks.detection.yolo.grid import AssignmentConfig
from seedbed.tasks.detection.yolo.loss import YoloLoss
from seedbed.tasks.detection.yolo.neck import NeckConfig

_COCO_EXAMPLES = 118_287
_STEPS_PER_EPOCH = _COCO_EXAMPLES // 256
_COCO = DataConfig(
    train=TfdsObjects(name="coco/2017", split="train"),
    validation=TfdsObjects(name="coco/2017", split="validation"),
    train_examples=_COCO_EXAMPLES,
)
_WIDE_JITTER = JitterConfig(scale=(0.5, 2.0))
_RESNET50 = InitConfig(weights="hf:timm/resnet50.a1_in1k", part="backbone")
_YOLO_ANCHORS = (
    *((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146)),
    *((142, 110), (192, 243), (459, 401)),
)
_COCO_LIMITS: dict[str, Any] = {
    "num_classes": 91,
    "max_objects": 100,
    "detections": SelectionConfig(count=100),
}
_ON_SPINENET: dict[str, Any] = {
    "backbone": SpineNetConfig(),
    "neck": None,
    "levels": (3, 7),
    "augment": _WIDE_JITTER,
    **_COCO_LIMITS,
}


def retinanet_resnetfpn_coco() -> Experiment:
    """Returns Model Garden's ResNet-50 FPN RetinaNet on COCO, starting from timm's weights."""
    task = RetinaNetConfig(backbone=_resnet50(0.99), augment=_WIDE_JITTER, **_COCO_LIMITS)
    train = TrainConfig(steps=72 * _STEPS_PER_EPOCH, batch_size=256, precision="bfloat16")
    schedule = _stepwise(0.28, 500, 57 * _STEPS_PER_EPOCH, 67 * _STEPS_PER_EPOCH)
    return _on_coco(task, train, schedule, 1e-4, _STEPS_PER_EPOCH).replace(init=_RESNET50)


def retinanet_spinenet_coco() -> Experiment:
    """Returns Model Garden's SpineNet-49 RetinaNet on COCO, trained from scratch."""
    task = RetinaNetConfig(anchors=AnchorConfig(size=3), **_ON_SPINENET)
    train = TrainConfig(steps=350 * _STEPS_PER_EPOCH, batch_size=256)
    return _on_coco(
        task,
        train,
        _stepwise(0.28, 2000, 320 * _STEPS_PER_EPOCH, 340 * _STEPS_PER_EPOCH),
        4e-5,
        _STEPS_PER_EPOCH,
    )


def maskrcnn_resnetfpn_coco() -> Experiment:
    """Returns Model Garden's ResNet-50 FPN Mask R-CNN on COCO, starting from timm's weights."""
    task = MaskRcnnConfig(
        backbone=_resnet50(0.997),
        norm=BatchNormConfig(momentum=0.997, epsilon=1e-4),
        image=ImageFormat(size=(1024, 1024)),
        augment=JitterConfig(scale=(0.8, 1.25)),
        **_COCO_LIMITS,
    )
    train = TrainConfig(steps=22_500, batch_size=64, precision="bfloat16")
    schedule = _stepwise(0.12, 500, 15_000, 20_000)
    return _on_coco(task, train, schedule, 4e-5, 500).replace(init=_RESNET50)


def maskrcnn_spinenet_coco() -> Experiment:
    """Returns Model Garden's SpineNet-49 Mask R-CNN on COCO, trained from scratch."""
    task = MaskRcnnConfig(anchors=AnchorConfig(size=3, scales=1), **_ON_SPINENET)
    epoch = _STEPS_PER_EPOCH + 1
    train = TrainConfig(steps=350 * epoch, batch_size=256, precision="bfloat16")
    return _on_coco(task, train, _stepwise(0.28, 2000, 320 * epoch, 340 * epoch), 4e-5, epoch)


def yolo_v4_coco() -> Experiment:
    """Returns the Purdue fork's YOLOv4 on COCO, trained from scratch.

    The batch size is 1, so every duration counts images, and `train.batch_size=64 --rescale` gives
    Darknet's step counts.
    """
    norm = BatchNormConfig(momentum=0.99, epsilon=1e-3, unbiased_moving_variance=True)
    task = YoloConfig(
        backbone=DarknetConfig(csp=True, norm=norm),
        neck=NeckConfig(norm=norm),
        num_classes=80,
        max_objects=200,
        anchors=_YOLO_ANCHORS,
        assignment=AssignmentConfig(also_from=0.213),
        augment=AugmentConfig(
            translate=0.1, box_noise=0.005, hue=0.3, saturation=1.25, brightness=1.1
        ),
        detections=SelectionConfig(min_score=0.45, iou=0.45, count=200),
    )
    schedule = Stepwise(
        learning_rate=0.00261 / 64,
        warmup=64 * 1000,
        boundaries=(64 * 400_000, 64 * 450_000),
        factors=(0.1, 0.01),
        boundary_keeps_old_rate=True,
        float32_step=True,
    )
    train = TrainConfig(steps=64 * 1_200_000, batch_size=1)
    return _on_coco(task, train, schedule, 5e-4, 10_000).replace(
        eval=EvalConfig(every=10_000, batch_size=1, max_examples=1000), log=LogConfig(every=8000)
    )


def yolo_v4_tiny_coco() -> Experiment:
    """Returns the Purdue fork's YOLOv4-tiny on COCO, trained from scratch."""
    full = yolo_v4_coco()
    assert isinstance(full.task, YoloConfig)
    task = full.task.replace(
        backbone=TinyDarknetConfig(norm=full.task.neck.norm),
        neck=full.task.neck.replace(kind="tiny"),
        levels=(4, 5),
        anchors=((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)),
    )
    return full.replace(
        task=task,
        train=TrainConfig(steps=500_200, batch_size=64),
        schedule=full.schedule.replace(
            learning_rate=0.00261, warmup=1000, boundaries=(400_000, 450_000), float32_step=False
        ),
        eval=EvalConfig(every=10_000, batch_size=8),
    )


def detr_resnet50_coco() -> Experiment:
    """Returns DETR on COCO with its paper's 300 epochs, starting from timm's ResNet-50."""
    task = DetrConfig(
        image=ImageFormat(size=(1333, 1333), interpolation="antialiased"),
        shortest_side=800,
        round_pixels=True,
        augment=DetrAugment(scale=(0.6, 1.0), crop=0.5),
    )
    epoch = _COCO_EXAMPLES // 64
    return Experiment(
        task=task,
        init=_RESNET50,
        data=_COCO,
        train=TrainConfig(epochs=300, batch_size=64),
        optimizer=AdamW(
            weight_decay=1e-4,
            rate_scales=(RateScale(pattern="backbone", scale=0.1),),
            frozen=("backbone/(stem|stage0)", r"backbone/.*/norm\d*"),
            clip_global_norm=0.1,
        ),
        schedule=Stepwise(learning_rate=1e-4, boundaries=("200 epochs",), factors=(0.1,)),
        eval=EvalConfig(every=epoch, batch_size=8),
        checkpoint=CheckpointConfig(every=epoch, keep_last=5),
    )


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


def retinanet_resnetfpn_on_photos() -> Experiment:
    """Returns `retinanet_resnetfpn_coco` for `--data`, without COCO's limits on objects."""
    return _with_limits_from_the_data(retinanet_resnetfpn_coco())


def retinanet_spinenet_on_photos() -> Experiment:
    """Returns `retinanet_spinenet_coco` for `--data`, without COCO's limits on objects."""
    return _with_limits_from_the_data(retinanet_spinenet_coco())


def maskrcnn_resnetfpn_on_photos() -> Experiment:
    """Returns `maskrcnn_resnetfpn_coco` for `--data`, without COCO's limits on objects."""
    return _with_limits_from_the_data(maskrcnn_resnetfpn_coco())


def maskrcnn_spinenet_on_photos() -> Experiment:
    """Returns `maskrcnn_spinenet_coco` for `--data`, without COCO's limits on objects."""
    return _with_limits_from_the_data(maskrcnn_spinenet_coco())


def yolo_v4_on_photos() -> Experiment:
    """Returns `yolo_v4_coco` for `--data`, without COCO's limits on objects."""
    return _with_limits_from_the_data(yolo_v4_coco())


def yolo_v4_tiny_on_photos() -> Experiment:
    """Returns `yolo_v4_tiny_coco` for `--data`, without COCO's limits on objects."""
    return _with_limits_from_the_data(yolo_v4_tiny_coco())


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


_QUICK: dict[str, Any] = {
    "backbone": ResNetConfig(blocks=(1, 1, 1), width=24),
    "neck": FpnConfig(width=64),
    "levels": (3, 4),
    "norm": BatchNormConfig(),
    "image": ImageFormat(size=(96, 96), interpolation="area"),
    "augment": JitterConfig(scale=(0.8, 1.25), flip=False),
}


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


def _with_limits_from_the_data(experiment: Experiment) -> Experiment:
    """Unsets the limits chosen for COCO, and keeps all the detections that AP needs."""
    task = experiment.task
    assert isinstance(task, DetectionConfig)
    detections = task.detections.replace(count=None, min_score=task.ap_min_score)
    return experiment.replace(task=task.replace(max_objects=None, detections=detections))


def _resnet50(momentum: float) -> ResNetConfig:
    """Returns a ResNet-50 with the padding and epsilon that timm's weights were trained with."""
    return ResNetConfig(depth=50, norm=BatchNormConfig(momentum=momentum))


def _stepwise(rate: float, warmup: int, *boundaries: int) -> Stepwise:
    return Stepwise(
        learning_rate=rate,
        warmup=warmup,
        warmup_from=0.0067,
        boundaries=boundaries,
        factors=(0.1, 0.01),
        boundary_keeps_old_rate=True,
    )


def _on_coco(
    task: DetectionConfig, train: TrainConfig, schedule: Stepwise, l2: float, epoch: int
) -> Experiment:
    return Experiment(
        task=task,
        data=_COCO,
        train=train,
        optimizer=Sgd(rate_in_momentum=True, kernel_l2_loss=l2),
        schedule=schedule,
        recovery=RecoveryConfig(loss_bound=1e6),
        eval=EvalConfig(every=epoch, batch_size=8),
        checkpoint=CheckpointConfig(every=epoch, keep_last=5),
        log=LogConfig(every=epoch),
    )
