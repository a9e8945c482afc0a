"""Writes reference/garden_detector_parts.json.xz: sizes, losses and augmentation.

Its argument is the folder of sample configs, ../shared/configs/upstream. Run it with
NO_GCE_CHECK=true, in an environment that has tf-models-official 2.20. The same models' outputs
come from make_garden_detector_checkpoints_reference.py.
"""

import csv
import json
import lzma
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
import tf_keras
import yaml
from official.core import exp_factory, task_factory
from official.projects.yolo.common import registry_imports as yolo_imports  # noqa: F401
from official.projects.yolo.modeling import factory as yolo_factory
from official.projects.yolo.ops import anchor, mosaic, preprocessing_ops
from official.vision import registry_imports  # noqa: F401
from official.vision.modeling import factory
from official.vision.modeling.layers import roi_generator
from official.vision.ops import augment
from shaped_weights import shaped_weights

KINDS = {"gamma": "scale", "beta": "bias", "moving_mean": "mean", "moving_variance": "variance"}
RESNET = {"type": "resnet", "resnet": {"model_id": 10, "depth_multiplier": 0.0625}}
SMALL = {"num_classes": 4, "input_size": [128, 128, 3], "backbone": RESNET}
SEPARABLE = {"num_filters": 8, "use_separable_conv": True}
# In pixels. The first three share a cell, two of them a class too, and one touches a corner.
BOXES = [
    [[9, 9, 16, 17], [9.5, 9, 16, 16], [9, 10, 17, 17], [4, 12, 30, 47], [20, 33, 32, 48]],
    [[2, 3, 8, 7.2], [1, 20, 31, 21]],
    [],
]
CLASSES = [[0, 0, 2, 1, 1], [2, 0], []]


def rounded(x):
    return np.asarray(x, np.float64).round(6).tolist()


def configured(base, changes):
    params = exp_factory.get_exp_config(base)
    params.override(changes)
    return params.task


def built(base, config, l2=None):
    """The parts of a model that have weights. Tracing its NMS would take long."""
    shape = tf_keras.layers.InputSpec(shape=[None, *config.input_size])
    if "yolo" in base:
        model, _ = yolo_factory.build_yolo(shape, config, l2)
    else:
        build = factory.build_retinanet if "retinanet" in base else factory.build_maskrcnn
        model = build(shape, config, l2)
    specs = (model.decoder or model.backbone).output_specs
    maps = {level: tf_keras.Input(x[1:]) for level, x in specs.items()}
    heads = [model.rpn_head if "rcnn" in base else model.head]
    heads[0](maps)
    if "rcnn" in base:
        width = specs[str(config.min_level)][-1]
        for head in model.detection_head:
            head(tf_keras.Input((1, 7, 7, width)))
        if model.mask_head:
            model.mask_head([tf_keras.Input((1, 14, 14, width)), tf_keras.Input((1,))])
        heads += [*model.detection_head, model.mask_head]
    return [x for x in (model.backbone, model.decoder, *heads) if x]


def sizes(folder, pattern=""):
    with (folder / "index.tsv").open() as file:
        rows = [x for x in csv.reader(file, delimiter="\t") if x[1] == "migration"]
    by_config = {}
    for name, _, base, *_ in rows:
        if not (re.search("retinanet|rcnn|yolo", base) and re.search(pattern, name)):
            continue
        text = (folder / name).read_text().replace("[320 320,", "[320, 320,")
        config = configured(base, {"task": {"model": yaml.safe_load(text)["task"]["model"]}}).model
        key = json.dumps(config.as_dict())
        if key not in by_config:
            tf_keras.backend.clear_session()
            with mock.patch.object(tf_keras.initializers.VarianceScaling, "__call__", undrawn):
                weights = [x for part in built(base, config) for x in part.trainable_weights]
            by_config[key] = sum(int(np.prod(x.shape)) for x in weights)
        yield name, {"base": base, "parameters": by_config[key]}


def undrawn(_, shape, dtype=None, **__):
    return tf.zeros(shape, dtype)


def variables(base, changes):
    """Keras's names, and the number of values that have an L2 term."""
    tf_keras.backend.clear_session()
    config = configured(base, {"task": {"model": SMALL | changes}}).model
    parts = built(base, config, lambda x: tf.cast(tf.size(x), tf.float32))
    return {
        "base": base,
        "changes": SMALL | changes,
        "names": [x.name for part in parts for x in part.trainable_weights],
        "decayed": int(sum(sum(part.losses) for part in parts)),
    }


def cascade_loss():
    """Every proposal is sampled, so that no random draw matters."""
    tf_keras.backend.clear_session()
    tower = {"num_convs": 1, "num_filters": 6}
    model = SMALL | {
        "min_level": 3,
        "max_level": 4,
        "decoder": {"type": "fpn", "fpn": {"num_filters": 8}},
        "rpn_head": tower,
        "detection_head": tower | {"fc_dims": 12},
        "mask_head": tower,
        "roi_generator": {"pre_nms_top_k": 40, "num_proposals": 21},
        "roi_sampler": {"num_sampled_rois": 24, "foreground_fraction": 1.0},
        "roi_aligner": {"crop_size": 3},
        "mask_roi_aligner": {"crop_size": 3},
        "mask_sampler": {"num_sampled_masks": 24},
    }
    model["roi_sampler"] |= {"foreground_iou_threshold": 0.3, "background_iou_high_threshold": 0.3}
    model["roi_sampler"]["cascade_iou_thresholds"] = [0.4, 0.6]
    changes = {"model": model, "losses": {"frcnn_box_weight": 2.0, "frcnn_huber_loss_delta": 0.5}}
    changes["train_data"] = {"parser": {"max_num_instances": 3, "mask_crop_size": 8}}
    config = configured("cascadercnn_spinenet_coco", {"task": changes})
    task = task_factory.get_task(config)
    network = factory.build_maskrcnn(
        tf_keras.layers.InputSpec(shape=[None, 128, 128, 3]), config.model
    )
    rng = np.random.default_rng(0)
    images = rng.normal(size=(2, 128, 128, 3)).astype(np.float32)
    starts, sides = rng.uniform(0, 60, (2, 3, 2)), rng.uniform(25, 65, (2, 3, 2))
    truth = {
        "gt_boxes": np.float32(np.concatenate([starts, starts + sides], -1)),
        "gt_classes": np.int64([[1, 3, 3], [2, 1, 2]]),
        "gt_masks": np.float32(rng.random((2, 3, 8, 8)) < 0.5),
    }
    inputs = {name: tf.constant(x) for name, x in truth.items()}
    inputs["image_shape"] = tf.fill((2, 2), 128.0)
    network(images, **inputs, training=True)
    for x in network.weights:
        kind = re.sub(".*/|:0", "", x.name)
        value = shaped_weights(KINDS.get(kind, kind), tuple(x.shape))
        x.assign(value.swapaxes(2, 3) if "upsampling/kernel" in x.name else value)
    with tf.GradientTape() as tape:
        outputs = network(images, **inputs, training=True)
        by_class, by_box = task._build_frcnn_losses(outputs, {})
        terms = {"class": by_class, "box": 2 * by_box, "mask": task._build_mask_loss(outputs)}
        total = sum(terms.values())
    parts = [network.decoder, *network.detection_head, network.mask_head]
    gradients = tape.gradient(total, [part.trainable_weights for part in parts])
    stages = [outputs[f"class_targets{suffix}"] for suffix in ("", "_1", "_2")]
    return {
        "changes": changes,
        **{name: x.tolist() for name, x in truth.items()},
        "terms": {name: float(x) for name, x in terms.items()},
        "positives": [int(np.count_nonzero(x)) for x in stages],
        "gradient_norms": [float(tf.linalg.global_norm(x)) for x in gradients],
    }


def scaled_loss(model, parser):
    six = [{"box": x} for x in ([4, 6], [8, 7], [9, 14], [16, 12], [18, 25], [36, 26])]
    model = model | {"num_classes": 3, "input_size": [32, 48, 3], "anchor_boxes": {"boxes": six}}
    model["backbone"] = {"darknet": {"max_level": 4}}
    changes = {"model": model, "train_data": {"global_batch_size": 3, "parser": parser}}
    task = configured("scaled_yolo", {"task": changes})
    anchors, stated = task.model.anchor_boxes.get(3, 4)[0], task.train_data.parser
    labeller = anchor.YoloAnchorLabeler(
        anchors,
        level_strides={"3": 8, "4": 16},
        center_radius=task.model.detection_generator.scale_xy.get(),
        max_num_instances=20,
        match_threshold=stated.anchor_thresh,
        best_matches_only=stated.best_match_only,
        use_tie_breaker=stated.use_tie_breaker,
        darknet=task.model.darknet_based_model,
    )
    rows = []
    for boxes, classes in zip(BOXES, CLASSES, strict=True):
        boxes = np.float32(np.reshape(boxes, (-1, 4)) / [32, 48, 32, 48])
        found = labeller(tf.constant(boxes), tf.constant(classes, tf.int64), 48, 32)
        rows.append(dict(zip(("inds", "upds", "true_conf"), found, strict=True)))
    labels = tf.nest.map_structure(lambda *x: tf.stack(x), *rows) | {"bbox": None, "classes": None}
    losses = yolo_factory.build_yolo_detection_generator(task.model, anchors).get_losses()

    @tf.function(jit_compile=True)  # Its scatters need indices of -1 to be dropped, as on a TPU.
    def differentiated(raw):
        with tf.GradientTape() as tape:
            tape.watch(raw)
            low, high = raw[:, :72], raw[:, 72:]
            outputs = {"3": tf.reshape(low, (3, 4, 6, 24)), "4": tf.reshape(high, (3, 2, 3, 24))}
            total, _, terms = losses(labels, outputs)
        return total, terms["net"], tape.gradient(total, raw)

    raw = np.float32(np.random.default_rng(1).normal(-0.3, 1, (3, 90, 8)))
    total, terms, gradient = differentiated(raw)
    return {
        "changes": changes,
        "total": float(total),
        "terms": {name: float(x) for name, x in terms.items()},
        "gradient": rounded(gradient),
    }


def batched_proposals():
    """Its first 40 anchors coincide, so a cut before the suppression would leave one box."""
    rng = np.random.default_rng(2)
    starts = np.concatenate([np.zeros((40, 2)), rng.uniform(0, 40, (24, 2))])
    boxes = np.float32(np.concatenate([starts, starts + 12], 1))
    logits = np.float32(np.linspace(2, -2, 64))
    arguments = [{"3": x.reshape(1, 8, 8, -1)} for x in (0 * boxes, logits, boxes)]
    arguments = tf.nest.map_structure(tf.constant, [*arguments, np.float32([[64, 64]])])
    generator = roi_generator.MultilevelROIGenerator(20, num_proposals=8, use_batched_nms=True)
    found = generator(*arguments, True)[0][0]
    return {"boxes": boxes.tolist(), "logits": logits.tolist(), "proposals": rounded(found)}


def moved_boxes():
    """Each operation at magnitude 7, with either sign."""
    boxes = np.float32([[0.1, 0.2, 0.5, 0.45], [0.55, 0.5, 0.8, 0.95]])
    found = {"boxes": rounded(boxes * [200, 300, 200, 300])}
    for name in ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"):
        found[name] = []
        for sign in (-1, 1):
            with mock.patch.object(augment, "_randomly_negate_tensor", lambda x, s=sign: s * x):
                call, _, args = augment._parse_policy_info(f"{name}_BBox", 1, 7, [128] * 3, 40, 50)
            moved = call(tf.zeros((200, 300, 3), tf.uint8), tf.constant(boxes), *args)[1]
            found[name].append(rounded(moved * [200, 300, 200, 300]))
    return found


def scaled_mosaic(draw):
    """Every random number lies at the fraction `draw` of its range."""
    samples = []
    for number, size in enumerate([(48, 64), (64, 40), (32, 32), (20, 64)]):
        samples.append(
            {
                "image": tf.fill((*size, 3), np.uint8(40 * number)),
                "groundtruth_boxes": tf.constant([[0.25, 0.25, 0.75, 0.875]]),
                "groundtruth_classes": tf.constant([number], tf.int64),
                "groundtruth_is_crowd": tf.constant([False]),
                "groundtruth_area": tf.ones(1),
                **{name: tf.constant(0) for name in ("height", "width")},
            }
        )
    joiner = mosaic.Mosaic([64, 64], aug_scale_min=0.4, aug_scale_max=1.2, aug_rand_translate=0.1)
    with mock.patch.object(
        preprocessing_ops,
        "random_uniform_strong",
        lambda low, high, *_, **__: tf.cast(low + draw * (high - low), tf.float32),
    ):
        found = joiner._mosaic4(*samples)
    return {
        "draw": draw,
        "boxes": rounded(64 * found["groundtruth_boxes"]),
        "classes": found["groundtruth_classes"].numpy().tolist(),
        "red": found["image"][..., 0].numpy().tolist(),
    }


def hsv_gains(draws):
    image = np.random.default_rng(4).random((4, 4, 3), np.float32)
    with mock.patch.object(preprocessing_ops, "random_uniform_strong", return_value=draws):
        found = preprocessing_ops.image_rand_hsv(tf.constant(image), 0.1, 0.7, 0.4)
    return {"gains": rounded(1 + draws * [0.1, 0.7, 0.4]), "image": rounded(found)}


def for_all(**settings):
    return {name: {"all": value} for name, value in settings.items()}


PUBLISHED = for_all(iou_normalizer=0.05, cls_normalizer=0.3, objectness_smooth=1.0)
PUBLISHED["object_normalizer"] = {"3": 2.8, "4": 0.7}
OTHER = for_all(box_loss_type="giou", objectness_smooth=0.5) | {"label_smoothing": 0.1}
SCALED_BOXES = for_all(box_type="scaled", scale_xy=2.0)
FPN = {"decoder": {"type": "fpn", "fpn": SEPARABLE}}
NAS = {"decoder": {"type": "nasfpn", "nasfpn": SEPARABLE | {"num_repeats": 1}}}
HEADS = {
    "rpn_head": SEPARABLE,
    "detection_head": SEPARABLE | {"fc_dims": 8},
    "mask_head": SEPARABLE,
}
PARTS = {
    "variables": lambda: [
        variables("retinanet_mobile_coco", FPN | {"head": SEPARABLE}),
        variables("cascadercnn_spinenet_coco", NAS | HEADS),
    ],
    "cascade_loss": cascade_loss,
    "objects": lambda: {"boxes": BOXES, "classes": CLASSES},
    "scaled_losses": lambda: {
        "published": scaled_loss({"loss": PUBLISHED, "detection_generator": SCALED_BOXES}, {}),
        "by IoU, with a shorter reach": scaled_loss(
            {"loss": OTHER, "detection_generator": {"scale_xy": {"3": 1.5, "4": 1.0}}},
            {"best_match_only": False, "anchor_thresh": 0.3},
        ),
    },
    "batched_proposals": batched_proposals,
    "moved_boxes": moved_boxes,
    "detection_v0": augment.AutoAugment.detection_policy_v0,
    "mosaics": lambda: [scaled_mosaic(draw) for draw in (0.25, 0.625)],
    "hsv_gains": lambda: [hsv_gains(np.float32(x)) for x in ([1, -0.5, 1], [-1, 1, -0.5])],
    "sizes": lambda: dict(sizes(Path(sys.argv[1]))),
}
SOURCE = {"package": "tf-models-official", "version": "2.20.0", "tensorflow": tf.__version__}
FILE = Path(__file__).parent / "reference/garden_detector_parts.json.xz"

if __name__ == "__main__":
    reference = {"source": SOURCE} | {name: make() for name, make in PARTS.items()}
    FILE.write_bytes(lzma.compress(json.dumps(reference).encode()))
