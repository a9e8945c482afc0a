"""Writes the checkpoints of separable, NAS-FPN, cascade and scaled detectors.

It writes those named as arguments, or else all. See garden_writer.py for its environment.
"""

import sys

from make_garden_checkpoint_reference import FPN, HEAD, MASK_RCNN, RESNET, case, model

SEPARABLE = HEAD | {"use_separable_conv": True}
SEPARABLE_FPN = {"type": "fpn", "fpn": {"num_filters": 8, "use_separable_conv": True}}
SEPARABLE_RCNN = MASK_RCNN | {
    "rpn_head": SEPARABLE,
    "detection_head": SEPARABLE | {"fc_dims": 12},
    "mask_head": SEPARABLE,
}
CASCADE = MASK_RCNN | FPN | {"decoder": {"type": "fpn", **FPN["decoder"]}}
LAST_HEAD_ALONE = CASCADE | {
    "include_mask": False,
    "roi_sampler": {"cascade_iou_thresholds": [0.7]},
}
LAST_HEAD_ALONE["detection_head"] = HEAD | {"fc_dims": 12, "cascade_class_ensemble": False}


def nas_fpn(**settings):
    decoder = {"type": "nasfpn", "nasfpn": settings}
    changes = model(256, backbone=RESNET, decoder=decoder, head=HEAD)
    return case("retinanet_resnetfpn_coco", changes, gain=0.7)


def scaled_yolo(model_id, neck, top, gain):
    darknet = {"model_id": model_id, "max_level": top, "width_scale": 0.0625}
    anchors = [{"box": [4 + 3 * n, 6 + 2 * n]} for n in range(2 * (top - 2))]
    changes = model(
        2 ** (top + 1),
        backbone={"darknet": darknet},
        decoder={"yolo_decoder": {"type": neck}},
        anchor_boxes={"anchors_per_scale": 2, "boxes": anchors},
    )
    return case("scaled_yolo", changes, gain=gain)


CASES = {
    "retinanet_separable": case(
        "retinanet_mobile_coco", model(128, backbone=RESNET, decoder=SEPARABLE_FPN, head=SEPARABLE)
    ),
    "mask_rcnn_separable": case(
        "maskrcnn_mobilenet_coco",
        model(128, backbone=RESNET, decoder=SEPARABLE_FPN, **SEPARABLE_RCNN),
    ),
    "cascade_rcnn": case("cascadercnn_spinenet_coco", model(128, **CASCADE)),
    "cascade_rcnn_of_boxes": case("cascadercnn_spinenet_coco", model(128, **LAST_HEAD_ALONE)),
    "nas_fpn": nas_fpn(num_repeats=2),
    "nas_fpn_narrow": nas_fpn(num_repeats=1, num_filters=16, use_separable_conv=True),
    "yolo_csp": scaled_yolo("altered_cspdarknet53", "csp", 5, 1.38),
    "yolo_large_p6": scaled_yolo("csp-large", "csp_large", 6, 1.1),
    "yolo_xlarge": scaled_yolo("altered_cspdarknet53", "csp_xlarge", 4, 1.38),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name](name)
