"""Writes reference/garden_vit.json.

Run it with NO_GCE_CHECK=true, in an environment that has tf-models-official 2.20.
"""

import json
import math
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from official.core import exp_factory, task_factory
from official.modeling.optimization import OptimizerFactory
from official.vision import registry_imports  # noqa: F401
from official.vision.modeling.backbones.vit import VisionTransformer
from official.vision.modeling.classification_model import ClassificationModel


def tiny(pooler):
    """Its weights are drawn from their places in `names`. A row and a column go unseen."""
    tf_keras.backend.clear_session()
    shape = tf_keras.layers.InputSpec(shape=[None, 9, 13, 3])
    backbone = VisionTransformer(
        12,
        2,
        2,
        input_specs=shape,
        patch_size=4,
        hidden_size=8,
        representation_size=6,
        pooler=pooler,
    )
    model = ClassificationModel(backbone, 5, shape)
    for number, variable in enumerate(model.weights):
        variable.assign(np.random.default_rng(number).normal(0, 0.4, variable.shape))
    images = np.random.default_rng(0).normal(size=(2, 9, 13, 3)).astype(np.float32)
    return {"names": [x.name for x in model.weights], "logits": model(images).numpy().tolist()}


def experiment(name):
    tf_keras.backend.clear_session()
    config = exp_factory.get_exp_config(name)
    config.task.model.backbone.vit.model_name = "vit-ti16"
    config.task.losses.l2_weight_decay = 2.0
    model = task_factory.get_task(config.task).build_model()
    optimizer = OptimizerFactory(config.trainer.optimizer_config).build_optimizer(1.0)
    first = [x for x in model.weights if "encoder_block_" not in x.name]
    return {
        "parameters": sum(math.prod(x.shape) for x in model.trainable_weights),
        "decayed": sum(optimizer._do_use_weight_decay(x.name) for x in model.trainable_weights),
        "l2_terms": len(model.losses),
        "deviations": {x.name: float(np.std(x)) for x in first},
    }


reference = {
    "source": {"package": "tf-models-official", "version": "2.20.0", "tensorflow": tf.__version__},
    "tiny": {pooler: tiny(pooler) for pooler in ("token", "gap")},
    "vit-ti16": {
        name: experiment(name) for name in ("vit_imagenet_pretrain", "deit_imagenet_pretrain")
    },
}
(Path(__file__).parent / "reference" / "garden_vit.json").write_text(json.dumps(reference) + "\n")
