"""Names the necks and heads of Model Garden's RetinaNet and Mask R-CNN."""

import re

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.fpn import fpn, nas_fpn
from seedbed.pretrained.models.garden.names import Names, Rearranged, numbered, renamed, under
from seedbed.pretrained.weights import TargetModel
from seedbed.tasks.detection.rcnn.heads import stage_name


def retinanet(saved: Node, model: TargetModel) -> Names:
    """Names the neck, the two towers and their output layers."""
    head = saved["_head"]
    yield from _neck(saved, model)
    yield from under("class_tower", _tower(head["_cls_convs"], head["_cls_norms"]))
    yield from under("box_tower", _tower(head["_box_convs"], head["_box_norms"]))
    yield from renamed(head, {"_classifier": "per_class/scores", "_box_regressor": "boxes"})


def mask_rcnn(saved: Node, model: TargetModel) -> Names:
    """Names the neck, the region proposal network, the box heads and any mask head."""
    rpn = saved["rpn_head"]
    yield from _neck(saved, model)
    yield from under("rpn/tower", _tower(rpn["_convs"], rpn["_norms"]))
    yield from renamed(rpn, {"_classifier": "rpn/scores", "_box_regressor": "rpn/boxes"})

    heads = list(saved["detection_head"]) or [saved["detection_head"]]  # Old releases have no list.
    for stage, head in enumerate(heads):
        name = stage_name("box_head", stage)
        yield from under(name, _convolutions(head))
        yield from under(name, numbered("dense{}", head["_fcs"]))
        yield from under(name, numbered("dense_norm{}", head["_fc_norms"]))
        yield stage_name("per_class/scores", stage), head["_classifier"]
        yield stage_name("per_class/boxes", stage), head["_box_regressor"]

    masks = saved["mask_head"]
    yield from under("mask_head", _convolutions(masks))
    # Keras keeps a transposed convolution's outputs before its inputs.
    upsampling = Rearranged([masks["_deconv/kernel"]], lambda kernel: kernel.swapaxes(2, 3))
    yield "mask_head/upsampling/kernel", upsampling
    yield "mask_head/upsampling/bias", masks["_deconv/bias"]
    yield "mask_head/upsampling_norm", masks["_deconv_bn"]
    last = masks["_mask_regressor"]
    yield "mask_head/depthwise/kernel", last["depthwise_kernel"]
    yield "per_class/masks/kernel", last["kernel"] or last["pointwise_kernel"]
    yield "per_class/masks/bias", last["bias"]


def _neck(saved: Node, model: TargetModel) -> Names:
    """Either detector's neck also suits the other."""
    decoder = saved["_decoder"] or saved["decoder"]
    is_plain = any(layer.name.startswith("lateral") for layer in decoder.layers)
    return under("neck", fpn(decoder) if is_plain else nas_fpn(decoder, model))


def _tower(convs: Node, norms_by_level: Node) -> Names:
    """The levels share the convolutions. A norm's Keras name ends in its level and its number."""
    yield from numbered("conv{}", convs)
    for norms in norms_by_level:
        for norm in norms:
            yield re.sub(".*_([0-9]+)_([0-9]+)$", r"norm\2_\1", norm.name), norm


def _convolutions(head: Node) -> Names:
    yield from numbered("conv{}", head["_convs"])
    yield from numbered("norm{}", head["_conv_norms"])
