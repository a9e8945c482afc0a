"""Writes reference/garden_mobile.json.xz.

Run it with NO_GCE_CHECK=true, in an environment that has tf-models-official 2.20. Its argument is
the folder of upstream's classification configs, whose models it counts.
"""

import importlib.util
import json
import lzma
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
import yaml
from mobile_cases import CASES, OPTIMIZERS, images, keyed_weights

# These packages' __init__ files import all of Model Garden, and so its many dependencies.
ROOT = Path(importlib.util.find_spec("official").origin).parent
for package in ("core", "vision", "vision.configs", "vision.modeling", "vision.modeling.layers"):
    name = f"official.{package}"
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(ROOT.joinpath(*name.split(".")[1:]))]

from official.core import exp_factory  # noqa: E402
from official.modeling import optimization  # noqa: E402
from official.vision.configs import image_classification  # noqa: E402, F401
from official.vision.modeling.backbones import factory  # noqa: E402
from official.vision.modeling.classification_model import ClassificationModel  # noqa: E402
from official.vision.ops import augment  # noqa: E402

FOLDER = Path(__file__).parent / "reference"
SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


def classifier(base, overrides):
    config = exp_factory.get_exp_config(base)
    config.override(overrides, is_strict=True)
    model = config.task.model
    shape = tf_keras.layers.InputSpec(shape=[None, *model.input_size])
    l2 = tf_keras.regularizers.l2(0.5)
    backbone = factory.build_backbone(shape, model.backbone, model.norm_activation, l2)
    return ClassificationModel(backbone, model.num_classes, shape, kernel_regularizer=l2)


def give_keyed_weights(model, gain):
    """Returns the Keras name and the shape of the variable at each key of a checkpoint."""
    weights, variables = model.weights, {}
    for number, variable in enumerate(weights):
        variable.assign(np.full(variable.shape, number, np.float32))
    with tempfile.TemporaryDirectory() as folder:
        reader = tf.train.load_checkpoint(tf.train.Checkpoint(model=model).write(f"{folder}/ckpt"))
        for key, shape in sorted(reader.get_variable_to_shape_map().items()):
            if key.endswith(SUFFIX):
                variable = weights[int(reader.get_tensor(key).flat[0])]
                variable.assign(keyed_weights(key.removesuffix(SUFFIX), shape, gain))
                variables[key.removesuffix(SUFFIX)] = variable.name.removesuffix(":0"), shape
    return variables


def described(case):
    backbone = {"type": case.kind, case.kind: case.settings}
    norm = {"norm_epsilon": 0.01, "activation": "swish"}
    model = {"num_classes": 5, "input_size": [case.size] * 2 + [3], "norm_activation": norm}
    model = classifier("mobilenet_imagenet", {"task": {"model": model | {"backbone": backbone}}})
    variables = give_keyed_weights(model, case.gain)
    levels = model.backbone(images(case.size), training=False)
    drops = [x for x in model.backbone.layers if hasattr(x, "_stochastic_depth_drop_rate")]
    return {
        "variables": variables,
        "names": [x.name for x in model.trainable_weights],
        "l2": float(tf.add_n(model.losses)),
        "drop_rates": [x._stochastic_depth_drop_rate or 0 for x in drops],
        "levels": {
            level: levels[level].numpy()[:, -1, 0, :8].tolist()
            for level in model.backbone.output_specs
        },
        "logits": model(images(case.size), training=False).numpy().tolist(),
    }


def counted(file):
    base = "mobilenet_imagenet" if "mobilenet" in file.name else "resnet_imagenet"
    model = classifier(base, yaml.safe_load(file.read_text()))
    kinds = {"trainable": model.trainable_weights, "non_trainable": model.non_trainable_weights}
    return {kind: sum(int(np.prod(x.shape)) for x in each) for kind, each in kinds.items()}


def stepped(kind, settings):
    """Returns a vector after three steps of one of Keras's later optimizers."""
    rate = {"type": "constant", "constant": {"learning_rate": 0.1}}
    config = {"optimizer": {"type": kind, kind: settings}, "learning_rate": rate}
    builder = optimization.OptimizerFactory(optimization.OptimizationConfig(config))
    optimizer = builder.build_optimizer(0.1, use_legacy_optimizer=False)
    weights = tf.Variable([0.5, -1.0, 2.0])
    for _ in range(3):
        optimizer.apply_gradients([(weights**3, weights)])
    return weights.numpy().tolist()


reference = {
    "source": {"package": "tf-models-official", "version": "2.20.0", "tensorflow": tf.__version__},
    "policies": augment.AutoAugment().available_policies,
    "optimizers": {kind: stepped(kind, settings) for kind, settings in OPTIMIZERS.items()},
    "models": {name: described(case) for name, case in CASES.items()},
    "counts": {file.name: counted(file) for file in sorted(Path(sys.argv[1]).glob("*.yaml"))},
}
(FOLDER / "garden_mobile.json.xz").write_bytes(lzma.compress(json.dumps(reference).encode()))
