"""Writes reference/garden_video.json.

Run it with NO_GCE_CHECK=true, in an environment that has tf-models-official 2.20.
"""

import importlib.util
import json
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

from official.vision.configs import video_classification  # noqa: E402
from official.vision.dataloaders import video_input  # noqa: E402
from official.vision.modeling import factory_3d  # noqa: E402
from official.vision.modeling.backbones import resnet_3d  # noqa: E402

KINDS = {"gamma": "scale", "beta": "bias", "moving_mean": "mean", "moving_variance": "variance"}
CLIPS = np.random.default_rng(0).random((2, 9, 21, 20, 3), np.float32)
# Two narrow stages; the stem keeps its 64 channels.
resnet_3d.RESNET_SPECS[50] = [("bottleneck3d", 4, 2), ("bottleneck3d", 8, 2)]
MODELS = {
    "resnet_3d": {
        "block_specs": [
            {"temporal_kernel_sizes": [3, 1], "use_self_gating": True},
            {"temporal_kernel_sizes": [3, 3], "temporal_strides": 2},
        ]
    },
    "resnet_3d_rs": {
        "stem_pool_temporal_stride": 1,
        "block_specs": [
            {"temporal_kernel_sizes": [1]},
            {"temporal_kernel_sizes": [3], "use_self_gating": True},
        ],
    },
}


def outputs(kind):
    tf_keras.backend.clear_session()
    config = video_classification.video_classification_kinetics600().task.model
    config.override({"backbone": {"type": kind, kind: MODELS[kind]}})
    shape = tf_keras.layers.InputSpec(shape=[None, *CLIPS.shape[1:]])
    model = factory_3d.build_model(
        config.model_type, shape, config, 5, tf_keras.regularizers.l2(0.5)
    )
    for x in model.variables:
        leaf = x.name.rpartition("/")[2].removesuffix(":0")
        x.assign(shaped_weights(KINDS.get(leaf, leaf), tuple(x.shape)))
    return {
        "changes": MODELS[kind],
        "logits": model({"image": CLIPS}).numpy().tolist(),
        "l2": float(sum(model.losses)),
        "names": [x.name for x in model.trainable_variables],
    }


def views(shape):
    frames = np.random.default_rng(1).integers(256, size=shape, dtype=np.uint8)
    sizes = {"num_frames": 3, "stride": 2, "min_resize": 9, "crop_size": 6}
    found = video_input.process_image(
        tf.constant(frames), is_training=False, num_test_clips=4, num_crops=3, **sizes
    )
    return {"shape": shape, "means": found.numpy().mean((1, 2, 3)).reshape(12, 3).tolist()}


found = {
    "source": "tf-models-official 2.20.0, by make_garden_video_reference.py",
    "models": {kind: outputs(kind) for kind in MODELS},
    "views": [views((20, 12, 21, 3)), views((4, 17, 10, 3))],
}
Path(__file__).with_name("reference").joinpath("garden_video.json").write_text(
    json.dumps(found) + "\n"
)
