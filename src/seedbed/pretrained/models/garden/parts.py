"""Lists the name maps, by Seedbed's type of backbone and of task."""

from collections.abc import Mapping

from seedbed.config import Choice
from seedbed.pretrained.models.garden.classifier import classifier
from seedbed.pretrained.models.garden.darknet import darknet
from seedbed.pretrained.models.garden.detectors import mask_rcnn, retinanet
from seedbed.pretrained.models.garden.mobile import inverted, spinenet_mobile
from seedbed.pretrained.models.garden.names import NameMap
from seedbed.pretrained.models.garden.ranker import ranker
from seedbed.pretrained.models.garden.resnet import resnet
from seedbed.pretrained.models.garden.spinenet import spinenet
from seedbed.pretrained.models.garden.vit import vit
from seedbed.pretrained.models.garden.yolo import yolo

BACKBONES: Mapping[str, NameMap] = {
    "resnet": resnet,
    "resnet3d": resnet,
    "darknet": darknet,
    "darknet_tiny": darknet,
    "spinenet": spinenet,
    "spinenet_mobile": spinenet_mobile,
    "mobilenet": inverted,
    "mobiledet": inverted,
    "efficientnet": inverted,
    "vit": vit,
}
"""Each is given the saved backbone, and yields paths within Seedbed's."""

TASKS: Mapping[str, NameMap] = {
    "classification": classifier,
    "video": classifier,
    "retinanet": retinanet,
    "mask_rcnn": mask_rcnn,
    "yolo": yolo,
    "ranking": ranker,
}
"""Each is given the whole saved model, and names everything but its backbone."""


def map_for(config: object, table: Mapping[str, NameMap]) -> NameMap | None:
    """Returns the map for the config's type, or for the built-in type that it extends."""
    for base in type(config).__mro__:
        if issubclass(base, Choice) and base is not Choice and base.type_name() in table:
            return table[base.type_name()]
    return None
