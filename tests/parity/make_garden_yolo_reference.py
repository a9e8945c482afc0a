"""Writes reference/garden_yolo.json and reference/garden_darknets.

Run it with NO_GCE_CHECK=true, in an environment that has tf-models-official 2.20.
"""

import importlib.util
import json
import re
import sys
import types
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from shaped_weights import shaped_weights

# These packages' __init__ files import all of Model Garden, and so its many dependencies.
ROOT = Path(importlib.util.find_spec("official").origin).parent
for name in ("official.core", "official.vision", "official.vision.configs"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(ROOT.joinpath(*name.split(".")[1:]))]

from official.projects.yolo import optimization  # noqa: E402
from official.projects.yolo.configs import yolo  # noqa: E402
from official.projects.yolo.dataloaders import yolo_input  # noqa: E402
from official.projects.yolo.modeling import factory  # noqa: E402
from official.projects.yolo.modeling.backbones.darknet import Darknet  # noqa: E402
from official.projects.yolo.modeling.decoders import yolo_decoder  # noqa: E402, F401
from official.projects.yolo.ops import anchor  # noqa: E402

FOLDER = Path(__file__).parent / "reference"
KINDS = {"gamma": "scale", "beta": "bias", "moving_mean": "mean", "moving_variance": "variance"}
SIX = [{"box": x} for x in ([4, 6], [8, 7], [9, 14], [16, 12], [18, 25], [36, 26])]
TINY = {
    "backbone": {"darknet": {"model_id": "cspdarknettiny", "min_level": 4, "width_scale": 0.125}},
    "decoder": {"yolo_decoder": {"type": "tiny"}},
    "norm_activation": {"activation": "leaky"},
    "anchor_boxes": {"boxes": SIX},
}
REGULAR = {
    "backbone": {"darknet": {"width_scale": 0.125}},
    "decoder": {"yolo_decoder": {"activation": "leaky"}},
    "norm_activation": {"activation": "mish"},
}
# In pixels. The first three share a cell, two of them a class too, and one touches a corner.
BOXES = [
    [[9, 9, 16, 17], [9.5, 9, 16, 16], [9, 10, 17, 17], [4, 12, 30, 47], [20, 33, 32, 48]],
    [[2, 3, 8, 7]],
    [],
]
CLASSES = [[0, 0, 2, 1, 1], [2], []]
LOSSES = {
    "published": (
        {"ignore_thresh": 0.3, "iou_normalizer": 0.07, "max_delta": 5.0},
        {"anchor_thresh": 0.4},
    ),
    "clipped, smoothed and weighted": (
        {"max_delta": 0.2, "cls_normalizer": 0.5, "object_normalizer": 2.0, "label_smoothing": 0.1},
        {"anchor_thresh": 0.213},
    ),
    "giou, by ratio": ({"box_loss_type": "giou", "ignore_thresh": 0.2}, {"anchor_thresh": 2.1}),
    "iou, the best only": ({"box_loss_type": "iou"}, {"use_tie_breaker": False}),
}


def rounded(x):
    return np.asarray(x, np.float64).round(6).tolist()


def configured(changes):
    task = yolo.yolo_darknet().task
    task.override(changes)
    return task


def whole(changes):
    tf_keras.backend.clear_session()
    reach = {"scale_xy": {"3": 1.2, "4": 1.1, "5": 1.05}, "max_boxes": 8, "nms_version": "iou"}
    changes = changes | {"num_classes": 3, "input_size": [64, 96, 3], "detection_generator": reach}
    shape = tf_keras.layers.InputSpec(shape=[None, 64, 96, 3])
    model, _ = factory.build_yolo(shape, configured({"model": changes}).model, None)
    images = np.random.default_rng(0).random((1, 64, 96, 3), np.float32)
    model(images, training=False)
    biases = [rounded(x) for x in model.head.weights if "bias" in x.name]
    for x in model.weights:
        kind = re.sub(".*/|:0", "", x.name)
        x.assign(shaped_weights(KINDS.get(kind, kind), tuple(x.shape)))
    outputs = model(images, training=False)
    return {
        "changes": changes,
        "names": sorted({re.sub(r"_[0-9]+", "", x.name) for x in model.trainable_weights}),
        "parameters": sum(int(np.prod(x.shape)) for x in model.trainable_weights),
        "biases": biases,
        "outputs": [rounded(x[0, :, :, :8]) for _, x in sorted(outputs["raw_output"].items())],
        **{name: rounded(outputs[name][0]) for name in ("bbox", "classes", "confidence")},
    }


def loss(settings, parser):
    by_level = {k: x if k == "label_smoothing" else {"all": x} for k, x in settings.items()}
    model = {
        "num_classes": 3,
        "input_size": [32, 48, 3],
        "backbone": {"darknet": {"max_level": 4}},
        "anchor_boxes": {"boxes": SIX},
        "detection_generator": {"scale_xy": {"3": 1.2, "4": 1.1}},
        "loss": by_level,
    }
    changes = {"model": model, "train_data": {"global_batch_size": 3, "parser": parser}}
    task = configured(changes)
    anchors, stated = task.model.anchor_boxes.get(3, 4)[0], task.train_data.parser
    labeller = anchor.YoloAnchorLabeler(
        anchors,
        level_strides={"3": 8, "4": 16},
        match_threshold=stated.anchor_thresh,
        use_tie_breaker=stated.use_tie_breaker,
        darknet=True,
    )
    labels = []
    for boxes, classes in zip(BOXES, CLASSES, strict=True):
        boxes, free = np.float32(np.reshape(boxes, (-1, 4)) / [32, 48, 32, 48]), 200 - len(boxes)
        found = labeller(tf.constant(boxes), tf.constant(classes, tf.int64), 48, 32)
        labels.append(
            dict(zip(("inds", "upds", "true_conf"), found, strict=True))
            | {
                "bbox": np.pad(boxes, ((0, free), (0, 0))),
                "classes": np.int32(classes + [-1] * free),
            }
        )
    labels = tf.nest.map_structure(lambda *rows: tf.stack(rows), *labels)
    losses = factory.build_yolo_detection_generator(task.model, anchors).get_losses()

    @tf.function(jit_compile=True)  # Its scatters need indices of -1 to be dropped, as on a TPU.
    def differentiated(raw):
        with tf.GradientTape() as tape:
            tape.watch(raw)
            outputs = {
                "3": tf.reshape(raw[:, :72], (3, 4, 6, 24)),
                "4": tf.reshape(raw[:, 72:], (3, 2, 3, 24)),
            }
            total, _, terms = losses(labels, outputs)
        return terms, tape.gradient(total, raw)

    terms, gradient = differentiated(
        np.float32(np.random.default_rng(1).normal(-0.3, 1, (3, 90, 8)))
    )
    return {
        "changes": changes,
        "terms": {name: float(x) for name, x in terms["net"].items()},
        "gradient": rounded(gradient),
    }


def sgd_torch(nesterov):
    own = {"momentum_start": 0.5, "momentum": 0.9, "warmup_steps": 3, "weight_decay": 0.05}
    changes = {
        "optimizer": {"sgd_torch": own | {"nesterov": nesterov}},
        "learning_rate": {"stepwise": {"boundaries": [5], "values": [0.1, 0.01]}},
        "warmup": {"linear": {"warmup_steps": 4}},
    }
    config = yolo.yolo_darknet().trainer.optimizer_config
    config.override(changes | {"ema": None})
    maker = optimization.YoloOptimizerFactory(config)
    optimizer = maker.build_optimizer(maker.build_learning_rate())
    optimizer.set_bias_lr(maker.get_bias_lr_schedule(0.3))
    variables = [tf.Variable([1.0, -2.0], name=x) for x in ("kernel", "bias", "beta", "gamma")]
    optimizer.search_and_set_variable_groups(variables)
    after = []
    for gradients in np.random.default_rng(2).normal(size=(8, 4, 2)).astype(np.float32):
        optimizer.apply_gradients(zip(map(tf.constant, gradients), variables, strict=True))
        after.append([rounded(x) for x in variables])
    return {"changes": changes, "smart_bias_lr": 0.3, "after": after}


def framed(letter_box):
    image = np.random.default_rng(3).integers(256, size=(24, 64, 3), dtype=np.uint8)
    parser = yolo_input.Parser(
        [16, 32], {"3": [[4, 4]]}, {"3": 8}, letter_box=letter_box, darknet=True
    )
    record = {
        "image": tf.constant(image),
        "groundtruth_boxes": tf.constant([[0.25, 0.125, 0.75, 0.5]]),
        "groundtruth_classes": tf.constant([0], tf.int64),
        "groundtruth_area": tf.ones(1),
        "groundtruth_is_crowd": tf.zeros(1, tf.bool),
        "source_id": tf.constant("1"),
        "height": 24,
        "width": 64,
    }
    image, labels = parser._parse_eval_data(record)
    return {"red": rounded(image[..., 0]), "box": rounded(labels["bbox"][0])}


def recoloured(hue, saturation):
    image = np.random.default_rng(4).random((4, 4, 3), np.float32)
    return rounded(tf.image.adjust_saturation(tf.image.adjust_hue(image, hue), saturation))


def checkpoint(model_id, width_scale, top):
    shape, rng = tf_keras.layers.InputSpec(shape=[None, 32, 32, 3]), np.random.default_rng(5)
    model = Darknet(model_id, shape, top, top, width_scale=width_scale, activation="leaky")
    for x in model.weights:
        x.assign(x * 2 if "kernel" in x.name else x + rng.uniform(-0.2, 0.2, x.shape))
    tf.train.Checkpoint(backbone=model).write(str(FOLDER / "garden_darknets" / model_id))
    images = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    found = rounded(model(images)[str(top)][0, 0, 0])
    return {"width_scale": width_scale, "max_level": top, "first_cell": found}


reference = {
    "source": {"package": "tf-models-official", "version": "2.20.0", "tensorflow": tf.__version__},
    "models": {"regular": whole(REGULAR), "tiny": whole(TINY)},
    "objects": {"boxes": BOXES, "classes": CLASSES},
    "losses": {name: loss(*settings) for name, settings in LOSSES.items()},
    "sgd_torch": [sgd_torch(nesterov) for nesterov in (False, True)],
    "framed": {"letterbox": framed(True), "stretched": framed(False)},
    "recoloured": [[*change, recoloured(*change)] for change in ((0.08, 1.5), (-0.3, 0.7))],
    "checkpoints": {
        "darknet53": checkpoint("darknet53", 1 / 16, 2),
        "cspdarknet53": checkpoint("cspdarknet53", 1 / 16, 2),
        "cspdarknettiny": checkpoint("cspdarknettiny", 1 / 32, 5),
    },
}
(FOLDER / "garden_yolo.json").write_text(json.dumps(reference) + "\n")
