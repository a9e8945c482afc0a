"""Defines the published RetinaNet, Mask R-CNN, YOLOv4 and DETR recipes for COCO."""

from typing import Any

from seedbed.backbones.darknet import DarknetConfig
from seedbed.backbones.darknet_tiny import TinyDarknetConfig
from seedbed.backbones.resnet import ResNetConfig
from seedbed.backbones.spinenet import SpineNetConfig
from seedbed.checkpoints import CheckpointConfig
from seedbed.data.objects.records import TfdsObjects
from seedbed.data.splits import DataConfig
from seedbed.data.transforms import ImageFormat
from seedbed.experiment.config import EvalConfig, Experiment, LogConfig, TrainConfig
from seedbed.experiment.init import InitConfig
from seedbed.experiment.recovery import RecoveryConfig
from seedbed.nn import BatchNormConfig
from seedbed.optim.optimizers import AdamW, RateScale, Sgd
from seedbed.optim.schedules import Stepwise
from seedbed.tasks.detection.anchors import AnchorConfig
from seedbed.tasks.detection.config import DetectionConfig
from seedbed.tasks.detection.detr.augment import DetrAugment
from seedbed.tasks.detection.detr.config import DetrConfig
from seedbed.tasks.detection.nms import SelectionConfig
from seedbed.tasks.detection.preparation import JitterConfig
from seedbed.tasks.detection.rcnn.config import MaskRcnnConfig
from seedbed.tasks.detection.retinanet.config import RetinaNetConfig
from seedbed.tasks.detection.yolo.augment import AugmentConfig
from seedbed.tasks.detection.yolo.config import YoloConfig
from seedbed.tasks.detection.yolo.grid import AssignmentConfig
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
        num_classes=92,  # Upstream has one output for each id from 0 to 90, and one for no object.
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
