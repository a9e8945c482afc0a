"""Holds the defaults of the experiments that a file overrides, as of tf-models-official 2.20."""

from seedbed.importers.garden.bases.classifiers import CLASSIFIERS, RAND_AUGMENT, RESNET_RS, VIT
from seedbed.importers.garden.bases.detectors import DETECTORS
from seedbed.importers.garden.bases.ranking import RANKERS
from seedbed.importers.garden.bases.shared import DILATED_RESNET, MOBILE_BACKBONES, RESNET
from seedbed.importers.garden.bases.video import BACKBONES_3D, VIDEOS
from seedbed.importers.garden.bases.yolo import YOLOS

__all__ = [
    "BACKBONES_3D",
    "BASES",
    "CLASSIFIERS",
    "DETECTORS",
    "DILATED_RESNET",
    "MOBILE_BACKBONES",
    "RAND_AUGMENT",
    "RANKERS",
    "RESNET",
    "RESNET_RS",
    "RESTRICTIONS",
    "VIDEOS",
    "VIT",
    "YOLOS",
    "restrictions_of",
]

BASES = CLASSIFIERS | DETECTORS | YOLOS | RANKERS | VIDEOS
RESTRICTIONS = ("task.train_data.is_training != None", "task.validation_data.is_training != None")
_SAME_LEVELS = tuple(
    f"task.model.{end}_level == task.model.backbone.spinenet.{end}_level" for end in ("min", "max")
)
_SAME_CLASSES = ("task.train_data.num_classes == task.validation_data.num_classes",)


def restrictions_of(base: str) -> tuple[str, ...]:
    """Returns the restrictions that upstream declares for a base experiment."""
    restrictions: tuple[str, ...] = RESTRICTIONS
    if "spinenet" in base:
        restrictions += _SAME_LEVELS
    if base in VIDEOS:
        restrictions += _SAME_CLASSES
    return restrictions
