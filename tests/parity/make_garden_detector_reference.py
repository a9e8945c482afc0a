"""Writes reference/garden_detectors.json.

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

from official.vision.configs import maskrcnn, retinanet  # noqa: E402
from official.vision.dataloaders import maskrcnn_input  # noqa: E402
from official.vision.modeling import factory  # noqa: E402
from official.vision.modeling.backbones import spinenet  # noqa: E402

KINDS = {"gamma": "scale", "beta": "bias", "moving_mean": "mean", "moving_variance": "variance"}
SHAPE = tf_keras.layers.InputSpec(shape=[None, 128, 128, 3])
IMAGES = np.random.default_rng(0).normal(size=(2, 128, 128, 3)).astype(np.float32)
SIZES = tf.constant([[128.0, 128.0]] * 2)
L2 = tf_keras.regularizers.l2(0.5)
COMMON = {"num_classes": 4, "input_size": [128, 128, 3]}
ON_RESNET = {
    "backbone": {"resnet": {"model_id": 10, "depth_multiplier": 0.0625}},
    "decoder": {"fpn": {"num_filters": 8}},
}
RETINANET = {"head": {"num_convs": 2, "num_filters": 6}}
MASK_RCNN = {
    "anchor": {"anchor_size": 3},
    "rpn_head": {"num_filters": 6},
    "detection_head": {"num_convs": 1, "num_filters": 5, "fc_dims": 12},
    "mask_head": {"num_convs": 1, "num_filters": 7},
    "roi_generator": {"test_pre_nms_top_k": 30, "test_num_proposals": 20},
    "mask_roi_aligner": {"crop_size": 3},
    "detection_generator": {"max_num_detections": 5},
}


def built(experiment, build, changes, **parts):
    tf_keras.backend.clear_session()
    config = experiment().task.model
    config.override(COMMON | changes)
    model = build(SHAPE, config, L2, **parts)
    model(IMAGES, image_shape=SIZES, training=False)
    for x in model.weights:
        kind = re.sub(".*/|:0", "", x.name)
        value = shaped_weights(KINDS.get(kind, kind), tuple(x.shape))
        x.assign(value.swapaxes(2, 3) if "upsampling/kernel" in x.name else value)
    return model, {
        "changes": COMMON | changes,
        "l2": float(sum(model.losses)),
        "names": [x.name for x in model.trainable_weights],
    }


def rounded(x):
    return np.asarray(x, np.float64).round(5).tolist()


def dense(experiment, changes, **parts):
    """The first cell of each level."""
    model, found = built(experiment, factory.build_retinanet, changes, **parts)
    for training in (False, True):
        outputs = model(IMAGES, image_shape=SIZES, training=training)
        found["training" if training else "evaluation"] = {
            name: {level: rounded(x[:, 0, 0, :8]) for level, x in outputs[name].items()}
            for name in ("cls_outputs", "box_outputs")
        }
    return found


def two_stage():
    changes = ON_RESNET | MASK_RCNN
    model, found = built(maskrcnn.maskrcnn_resnetfpn_coco, factory.build_maskrcnn, changes)
    outputs = model(IMAGES, image_shape=SIZES, training=False)
    names = ("boxes", "scores", "classes", "masks")
    return found | {name: rounded(outputs[f"detection_{name}"]) for name in names}


def spinenet_sizes():
    sizes = {}
    for depth in ("49", "96", "143", "190"):
        scaling = dict(spinenet.SCALING_MAP[depth])
        model = spinenet.SpineNet(SHAPE, **scaling)
        sizes[depth] = sum(int(np.prod(x.shape)) for x in model.trainable_weights)
    return sizes


def true_mask():
    mask = (np.random.default_rng(1).random((30, 50)) < 0.5).astype(np.float32)
    parser = maskrcnn_input.Parser([64, 64], 3, 4, 1, [1.0], 3, include_mask=True, mask_crop_size=6)
    _, labels = parser._parse_train_data(
        {
            "image": tf.zeros((30, 50, 3), tf.uint8),
            "groundtruth_classes": tf.constant([1], tf.int64),
            "groundtruth_boxes": tf.constant([[0.1, 0.2, 0.8, 0.9]]),
            "groundtruth_is_crowd": tf.constant([False]),
            "groundtruth_instance_masks": tf.constant(mask[None]),
        }
    )
    return {"box": rounded(labels["gt_boxes"][0]), "mask": rounded(labels["gt_masks"][0])}


narrow = {"filter_size_scale": 0.125, "endpoints_num_filters": 8, "activation": "swish"}
reference = {
    "source": {"package": "tf-models-official", "version": "2.20.0", "tensorflow": tf.__version__},
    "retinanet_resnetfpn_coco": dense(retinanet.retinanet_resnetfpn_coco, ON_RESNET | RETINANET),
    "retinanet_spinenet_coco": dense(
        retinanet.retinanet_spinenet_coco,
        RETINANET,
        backbone=spinenet.SpineNet(SHAPE, kernel_regularizer=L2, **narrow),
    ),
    "maskrcnn_resnetfpn_coco": two_stage(),
    "spinenet_sizes": spinenet_sizes(),
    "true_mask": true_mask(),
}
(Path(__file__).parent / "reference/garden_detectors.json").write_text(json.dumps(reference) + "\n")
