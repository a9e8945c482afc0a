"""Writes reference/garden_vision.json and reference/garden_resnet_rs/.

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

# These packages' __init__ files import all of Model Garden, and so its many dependencies.
ROOT = Path(importlib.util.find_spec("official").origin).parent
for package in (
    "core",
    "vision",
    "vision.modeling",
    "vision.modeling.backbones",
    "vision.modeling.layers",
):
    name = f"official.{package}"
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(ROOT.joinpath(*name.split(".")[1:]))]

from official.projects.yolo.modeling.backbones.darknet import Darknet  # noqa: E402
from official.vision.modeling.backbones.resnet import ResNet  # noqa: E402
from official.vision.modeling.classification_model import ClassificationModel  # noqa: E402
from official.vision.ops import augment  # noqa: E402

FOLDER = Path(__file__).parent / "reference"
SHAPE = tf_keras.layers.InputSpec(shape=[None, 40, 40, 3])
IMAGES = np.random.default_rng(0).normal(size=(2, 40, 40, 3)).astype(np.float32)


def operations():
    """Of an operation with a random sign, the positive form."""
    image = np.random.default_rng(0).integers(20, 230, (17, 19, 3), np.uint8)
    augment._randomly_negate_tensor = lambda level: level
    found = {}
    for name in augment.RandAugment().available_ops:
        for magnitude in () if name == "Cutout" else (4, 10, 15):
            function, _, arguments = augment._parse_policy_info(name, 1, magnitude, [128] * 3, 0, 4)
            result = function(tf.constant(image), None, *arguments)[0]
            found[f"{name} {magnitude}"] = result.numpy()[::2, ::2].tobytes().hex()
    return found


def darknet(model_id, activation):
    model = Darknet(model_id, SHAPE, 1, 3, width_scale=1 / 16, activation=activation)
    for number, kernel in enumerate(x for x in model.weights if "kernel" in x.name):
        kernel.assign(np.random.default_rng(number).normal(size=kernel.shape))
    return model(IMAGES, training=True)["3"].numpy()[:, ::2, ::2, :4].round(6).tolist()


def resnet_rs():
    settings = {"stem_type": "v1", "resnetd_shortcut": True, "replace_stem_max_pool": True}
    backbone = ResNet(50, SHAPE, 1 / 32, se_ratio=0.25, activation="swish", **settings)
    model = ClassificationModel(backbone, 5, SHAPE, add_head_batch_norm=True)
    rng = np.random.default_rng(0)
    for variable in model.weights:
        if "kernel" not in variable.name:
            variable.assign_add(rng.uniform(-0.2, 0.2, variable.shape))
    tf.train.Checkpoint(model=model).write(str(FOLDER / "garden_resnet_rs" / "ckpt"))
    return {
        "logits": model(IMAGES).numpy().tolist(),
        "names": [x.name for x in model.trainable_weights],
    }


reference = {
    "source": {"package": "tf-models-official", "version": "2.20.0", "tensorflow": tf.__version__},
    "resnet_rs": resnet_rs(),
    "darknet53 leaky": darknet("darknet53", "leaky"),
    "cspdarknet53 mish": darknet("cspdarknet53", "mish"),
    "operations": operations(),
}
(FOLDER / "garden_vision.json").write_text(json.dumps(reference) + "\n")
