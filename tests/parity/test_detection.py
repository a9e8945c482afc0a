"""Each of Model Garden's cases for RetinaNet and Mask R-CNN."""

import jax
import numpy as np
import pytest
from support import reference

from seedbed.data.transforms import ImageFormat
from seedbed.tasks.detection import boxes, losses, nms, results, roi_align
from seedbed.tasks.detection.anchors import AnchorConfig
from seedbed.tasks.detection.matching import MatchConfig
from seedbed.tasks.detection.preparation import Placement
from seedbed.tasks.detection.rcnn import proposals
from seedbed.tasks.detection.rcnn.config import MaskRcnnConfig
from seedbed.tasks.detection.rcnn.heads import BoxHeadConfig
from seedbed.tasks.detection.rcnn.losses import BoxOutputs, MaskOutputs, RpnOutputs
from seedbed.tasks.detection.retinanet.config import RetinaNetConfig
from seedbed.tasks.detection.retinanet.task import Outputs

CASES = reference("garden_detection")["cases"]
TWO_IMAGES = {"valid": np.ones(2, bool), "id": np.arange(2)}


def case(name):
    return CASES[name]["inputs"], CASES[name]["outputs"]


def floats(given, *names):
    return [np.float32(given[name]) for name in names]


def close(found, expected, atol=1e-5):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=atol)


def flat(by_level, values=None):
    """As `by_anchor` orders a head's outputs."""
    parts = [np.float32(x).reshape(len(x), -1, values or 1) for _, x in sorted(by_level.items())]
    return np.concatenate(parts, 1)[..., slice(None) if values else 0]


def pyramid(stated, size=None):
    anchors = AnchorConfig(
        size=stated["anchor_size"], scales=stated["num_scales"], aspects=stated["aspect_ratios"]
    )
    return {
        "anchors": anchors,
        "levels": (stated["min_level"], stated["max_level"]),
        "image": ImageFormat(size=[int(side) for side in size or stated["image_size"]]),
        "num_classes": 4,
    }


def selection(given):
    names = {"min_score": "pre_nms_score_threshold", "iou": "nms_iou_threshold"}
    return nms.SelectionConfig(
        count=given["max_num_detections"], **{k: given[x] for k, x in names.items()}
    )


def assert_detections(kept, expected):
    (count,) = expected["num_detections"]
    assert (kept.scores > 0).sum() == count
    close(kept.boxes[0, :count], expected["detection_boxes"][0][:count])
    close(kept.scores[0, :count], expected["detection_scores"][0][:count])
    close(kept.groups[0, :count] + 1, expected["detection_classes"][0][:count])


@pytest.mark.parametrize("name", ["anchors", "anchors_size_not_divisible"])
def test_anchors(name):
    given, expected = case(name)
    for level, each in expected.items():
        found = pyramid(given)["anchors"].at(int(level), given["image_size"])
        close(found, np.reshape(each, (-1, 4)))


@pytest.mark.parametrize(
    ("name", "function", "key"),
    [("box_encode", boxes.encode, "boxes"), ("box_decode", boxes.decode, "codes")],
)
def test_box_codes(name, function, key):
    given, expected = case(name)
    close(function(*floats(given, key, "anchors")), expected["unweighted"])
    close(function(*floats(given, key, "anchors"), given["weights"]), expected["weighted"])


def test_iou():
    """Upstream marks padding with -1. Here it is an empty box."""
    given, expected = case("iou")
    close(boxes.iou(*floats(given, "boxes", "gt_boxes")), np.maximum(expected, 0))


@pytest.mark.parametrize("force", [True, False])
def test_matcher(force):
    given, expected = case("matcher")
    expected = expected[f"force_match_{str(force).lower()}"]
    config = MatchConfig(negative=given["thresholds"][0], positive=given["thresholds"][1])
    found = config.match(np.float32(given["iou_anchor_by_gt"]), np.ones(3, bool), force)
    assert (
        np.select([found.is_positive, found.is_negative], [1, -1], -2).tolist()
        == expected["indicator"]
    )
    assert (found.objects * found.is_positive).tolist() == expected["matched_gt"]


@pytest.mark.parametrize("name", ["anchor_labels_ignore_band", "anchor_labels_recipe_default"])
def test_anchor_labels(name):
    given, expected = case(name)
    anchors = RetinaNetConfig(**pyramid(case("anchors")[0])).all_anchors()
    config = MatchConfig(positive=given["match_threshold"], negative=given["unmatched_threshold"])
    classes, codes, found = config.targets(
        anchors, np.float32(given["gt_boxes"]), np.int32(given["gt_classes"])
    )
    close(classes, np.maximum(expected["cls_targets"], 0))
    close(found.is_positive | found.is_negative, expected["cls_weights"])
    close(found.is_positive, expected["box_weights"])
    close(codes[np.array(expected["positive_indices"])], expected["box_targets_of_positives"])


def test_focal_and_huber_losses():
    given, expected = case("focal_loss")
    for gamma in (1.5, 2.0):
        found = losses.focal(*floats(given, "logits", "targets"), given["alpha"], gamma)
        close(found, expected[f"elementwise_gamma_{gamma}"], atol=1e-7)
    given, expected = case("huber_box_loss")
    for delta in (0.1, 1.0):
        found = losses.huber(*floats(given, "predictions", "targets"), delta).mean(-1)
        close(found, expected[f"per_box_delta_{delta}"])


@pytest.mark.smoke
def test_retinanet_loss():
    given, expected = case("retinanet_loss")
    task = RetinaNetConfig(
        matching=MatchConfig(negative=0.4), **pyramid(given["anchor_config"])
    ).build()
    first, (second,) = given["gt_boxes"]
    batch = {"boxes": np.float32([first, [second, [0] * 4]]), "classes": np.int32([[1, 3], [2, 0]])}
    outputs = Outputs(flat(given["cls_outputs"], 4), flat(given["box_outputs"], 4))
    terms = jax.jit(task.loss)(outputs, batch | TWO_IMAGES)
    close(terms["class"].compute(), expected["cls_loss"])
    close(terms["box"].compute(), 50 * expected["box_loss"])


def test_mask_rcnn_losses():
    given, expected = case("maskrcnn_losses")
    config = MaskRcnnConfig()
    rpn = RpnOutputs(
        flat(given["rpn_scores"]),
        flat(given["rpn_boxes"], 4),
        flat(given["rpn_score_targets"]),
        flat(given["rpn_box_targets"], 4),
    )
    logits, codes, true_codes = floats(given, "class_outputs", "box_outputs", "box_targets")
    classes = np.int32(given["class_targets"])
    head = BoxOutputs(logits, codes.reshape(2, 5, 4, 4), classes, true_codes, classes >= 0)
    masks = MaskOutputs(
        *floats(given, "mask_outputs", "mask_targets"), np.int32(given["mask_class_targets"]) > 0
    )
    terms = rpn.terms(config.rpn, 5, {2: slice(36), 3: slice(36, 48)}, TWO_IMAGES)
    terms |= head.terms(config.box_head, TWO_IMAGES) | masks.terms(1, TWO_IMAGES)
    names = {"rpn_score": "rpn_score", "class": "frcnn_cls", "box": "frcnn_box", "mask": "mask"}
    wanted = {ours: expected[f"{theirs}_loss"] for ours, theirs in names.items()}
    wanted |= {f"rpn_box{level}": x for level, x in expected["rpn_box_loss_per_level"].items()}
    assert {name: float(x.compute()) for name, x in terms.items()} == pytest.approx(wanted, 1e-5)


def test_roi_align():
    given, expected = case("roi_align")
    maps = {int(level): np.float32(x[0]) for level, x in given["features"].items()}
    rois = np.float32(given["boxes"][0])
    assert roi_align.level_of(rois, 3, 5).tolist() == expected["level_derived"]
    close(jax.jit(roi_align.AlignConfig(size=3).crop)(maps, rois), expected["crops"][0], atol=3e-5)


def test_mask_targets():
    given, expected = case("mask_target_crop")
    close(
        roi_align.crop_masks(*(x[0] for x in floats(given, "masks", "gt_boxes", "rois")), 4),
        expected[0],
    )


def test_nms():
    given, expected = case("nms")
    kept = jax.jit(nms.suppress, static_argnums=3)(*floats(given, "boxes", "scores"), 0.5, 6)
    close(np.maximum(kept.scores, 0), expected["scores"][0])
    close(kept.boxes, expected["boxes"][0])


def test_retinanet_detections():
    given, expected = case("retinanet_detections")
    settings = pyramid(given["anchor_config"], given["image_shape"][0])
    task = RetinaNetConfig(detections=selection(given), **settings).build()
    kept, _ = jax.jit(task.detections)(
        Outputs(flat(given["raw_scores"], 4), flat(given["raw_boxes"], 4))
    )
    for version in ("v2", "batched"):
        assert_detections(kept, expected[version])


def test_fast_rcnn_detections():
    given, expected = case("fast_rcnn_detections")
    image = ImageFormat(size=(30, 32))
    task = MaskRcnnConfig(detections=selection(given), image=image, num_classes=4).build()
    rois, logits, codes = floats(given, "rois", "raw_scores", "raw_boxes")
    assert_detections(jax.jit(task.select)(rois, logits, codes.reshape(1, 5, 4, 4)), expected)


def test_rpn_proposals():
    given, expected = case("rpn_proposals")
    settings = pyramid(given["anchor_config"], given["image_shape"][0])
    task = MaskRcnnConfig(rpn={"proposals": {"candidates": 20, "count": 10}}, **settings).build()
    kept = jax.jit(task.propose, static_argnums=2)(
        flat(given["raw_scores"]), flat(given["raw_boxes"], 4), True
    )
    close(kept.boxes, expected["rois"])
    close(jax.nn.sigmoid(kept.scores), expected["scores"])


def test_roi_matching():
    given, expected = case("roi_matching")
    rois, objects = (x[0] for x in floats(given, "rois", "gt_boxes"))
    found = proposals.label(BoxHeadConfig(), rois, objects, np.maximum(given["gt_classes"][0], 0))
    classes, _, matches = found.targets
    close(found.rois, expected["rois"][0])
    close(classes, expected["matched_classes"][0])
    close(np.where(matches.is_positive, matches.objects, -1), expected["matched_indices"][0])
    assert found.is_real.tolist() == [True] * 7 + [False]


@pytest.mark.parametrize("name", ["resize_and_pad_image", "resize_down_no_antialias"])
def test_resizing(name):
    given, expected = case(name)
    image = np.float32(given["image"])[..., None].repeat(3, -1)
    placed = Placement.fitting(image.shape[:2], given["desired_size"])
    found = placed.image(image, ImageFormat(mean=(0, 0, 0)), given["padded_size"])
    close(found[..., 0], expected["image"], atol=1e-3)
    close(placed.scale, expected["image_info"][2])


def test_boxes_follow_the_image():
    given, expected = case("resize_and_crop_boxes")
    placed = Placement((100, 100), (150, 148), given["output_size"], given["offset"])
    close(placed.boxes(np.array(given["boxes"])), expected["boxes"])


def test_mask_paste():
    given, expected = case("mask_paste")
    for mask, (x, y, width, height), each in zip(
        given["masks"], given["boxes_xywh"], expected["v1"], strict=True
    ):
        box = np.array([y, x, y + height, x + width])
        assert results.paste(np.array(mask), box, (12, 16)).tolist() == each
