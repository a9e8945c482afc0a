"""Names the head of Model Garden's classifiers of images and of video."""

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names
from seedbed.pretrained.weights import TargetModel


def classifier(saved: Node, model: TargetModel) -> Names:
    """The model's layers are its backbone, an optional norm, and a dense layer."""
    for layer in saved.layers[1:]:
        yield "head" if layer["kernel"] else "head_norm", layer
