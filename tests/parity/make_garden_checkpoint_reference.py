"""Writes files of reference/garden_checkpoints: those named as arguments, or else all of its own.

See garden_writer.py for its environment. The rankers also need tensorflow-recommenders 0.7.7.
"""

import sys
from functools import partial

import numpy as np
import tensorflow as tf
import tf_keras
from garden_writer import Seeder, save, write_case
from official.modeling.optimization import OptimizerFactory
from official.recommendation.ranking.configs import config as ranking_config
from official.recommendation.ranking.task import RankingTask
from official.vision.modeling.backbones import resnet_3d, spinenet
from official.vision.modeling.backbones import vit as vit_module
from tensorflow.python.distribute import sharded_variable


def model(size, **settings):
    data = {"global_batch_size": 2}
    sizes = {"num_classes": 4, "input_size": [size, size, 3]}
    return {"task": {"model": sizes | settings, "train_data": data, "init_checkpoint": ""}}


def optimised(changes, kind, ema=None, **settings):
    """The rate changes at every step, so a wrong step or a wrong kind of momentum shows."""
    rate = {"initial_learning_rate": 0.05, "decay_steps": 12}
    config = {
        "optimizer": {"type": kind, kind: settings},
        "learning_rate": {"type": "cosine", "cosine": rate},
        "warmup": {"type": None},
        "ema": ema,
    }
    return changes | {"trainer": {"train_steps": 12, "optimizer_config": config}}


def new_optimizer(config):
    factory = OptimizerFactory(config)
    if config.optimizer.type == "sgd":  # The factory's own refuses the config's `decay` key.
        return tf_keras.optimizers.SGD(factory.build_learning_rate(), config.optimizer.sgd.momentum)
    return factory.build_optimizer(factory.build_learning_rate(), use_legacy_optimizer=False)


def ranker(name, settings, optimizers, step_key):
    """It has over ten columns, since upstream orders them as text: 0, 1, 10, 11, 2."""
    tf_keras.backend.clear_session()
    rows = [3, 5, 4, 3, 6, 3, 4, 5, 3, 4, 3, 5]
    sizes = {"num_dense_features": 2, "vocab_sizes": rows, "embedding_dim": 2, "top_mlp": [3, 1]}
    rates = {"learning_rate": 100, "warmup_steps": 2, "decay_start_steps": 3, "decay_steps": 4}
    params = ranking_config.dlrm_criteo_tb_config()
    params.override(
        {
            "task": {"model": sizes | settings, "train_data": {"global_batch_size": 8}},
            "trainer": {"optimizer_config": {"lr_config": rates} | optimizers, "use_orbit": True},
        }
    )
    built = RankingTask(params.task, params.trainer).build_model()
    rng = np.random.default_rng(0)
    batch = {"numbers": rng.random((8, 2)).round(2), "codes": rng.integers(rows, size=(8, 12))}
    batch["label"] = np.array([0, 1, 1, 0, 0, 0, 1, 0])
    inputs = {
        "dense_features": np.float32(batch["numbers"]),
        "sparse_features": {str(n): x for n, x in enumerate(np.int32(batch["codes"]).T)},
    }
    built.run_eagerly = True
    built.predict_on_batch(inputs)
    seeder = Seeder(2.0)
    for variable in built.trainable_variables:
        seeder.fill(variable, None if "kernel" in variable.name else 0.3)

    def train_step():
        return built.train_on_batch(inputs, np.float32(batch["label"]), return_dict=True)["loss"]

    train_step(), train_step()
    # Only the Orbit loop saves a global step.
    counter = {"global_step": tf.Variable(2, dtype=tf.int64)} if step_key else {}
    checkpoint = tf.train.Checkpoint(model=built, optimizer=built.optimizer, **counter)
    about = {"overrides": [], "batch": {key: x.tolist() for key, x in batch.items()}}
    about["outputs"] = {"probabilities": built.predict_on_batch(inputs)[:, None].tolist()}
    variables = [*built.variables, *built.optimizer.variables()]
    before = [x.numpy() for x in variables]
    about["losses"] = [train_step() for _ in range(3)]
    about["outputs_after"] = {"probabilities": built.predict_on_batch(inputs)[:, None].tolist()}
    for variable, value in zip(variables, before, strict=True):
        variable.assign(value)
    save(name, checkpoint, 2, params, [], about)


def sharded(name):
    """A table in three shards, as TPUs and parameter servers save theirs."""
    rows = np.arange(600, dtype=np.float32).reshape(300, 2)
    table = sharded_variable.ShardedVariable([tf.Variable(x) for x in np.split(rows, [60, 200])])
    tf.train.Checkpoint(table=table).write(f"{sys.path[0]}/reference/garden_sharded/{name}")


# Upstream takes these sizes from tables, not from the config.
TINY_VIT = {"hidden_size": 4, "patch_size": 2, "representation_size": 3}
TINY_VIT["transformer"] = {"mlp_dim": 6, "num_heads": 2, "num_layers": 2}
vit_module.VIT_SPECS = {"vit-ti16": TINY_VIT}
spinenet.SCALING_MAP["96"] |= {"filter_size_scale": 0.125, "endpoints_num_filters": 8}
resnet_3d.RESNET_SPECS[50] = [("bottleneck3d", 4, 2), ("bottleneck3d", 8, 2)]

NO_DROPOUT = {"dropout_rate": 0.0, "attention_dropout_rate": 0.0}
VIT_SETTINGS = TINY_VIT | {"model_name": "vit-ti16", "init_stochastic_depth_rate": 0.0}
VIT_SETTINGS["transformer"] = TINY_VIT["transformer"] | NO_DROPOUT
VIT = model(4, backbone={"type": "vit", "vit": VIT_SETTINGS})
RESNET = {"type": "resnet", "resnet": {"model_id": 10, "depth_multiplier": 0.0625}}
RS = {"model_id": 50, "depth_multiplier": 0.0625, "stochastic_depth_drop_rate": 0.0}
FPN = {"backbone": RESNET, "decoder": {"fpn": {"num_filters": 8}}}
HEAD = {"num_convs": 2, "num_filters": 8}
MASK_RCNN = {
    "anchor": {"anchor_size": 3},
    "rpn_head": HEAD,
    "detection_head": HEAD | {"num_fcs": 2, "fc_dims": 12},
    "mask_head": HEAD,
    "roi_generator": {"test_pre_nms_top_k": 30, "test_num_proposals": 20},
    "mask_roi_aligner": {"crop_size": 3},
    "detection_generator": {"max_num_detections": 5},
}
SIX = [{"box": x} for x in ([4, 6], [8, 7], [9, 14], [16, 12], [18, 25], [36, 26])]
TINY_YOLO = {
    "backbone": {"darknet": {"model_id": "cspdarknettiny", "min_level": 4, "width_scale": 0.125}},
    "decoder": {"yolo_decoder": {"type": "tiny"}},
    "norm_activation": {"activation": "leaky"},
    "anchor_boxes": {"boxes": SIX},
}
YOLO = {
    "backbone": {"darknet": {"width_scale": 0.125}},
    "decoder": {"yolo_decoder": {"activation": "leaky"}},
    "norm_activation": {"activation": "mish"},
}
BLOCKS_3D = [
    {"temporal_kernel_sizes": [3, 1], "use_self_gating": True},
    {"temporal_kernel_sizes": [3, 3], "temporal_strides": 2},
]
CLIPS = {"feature_shape": [4, 16, 16, 3], "num_classes": 4, "min_image_size": 16}
CLIPS |= {"global_batch_size": 2}
DCN = {"bottom_mlp": [3], "interaction": "multi_layer_dcn", "dcn_num_layers": 2}
FLOAT16 = {"runtime": {"mixed_precision_dtype": "float16", "loss_scale": "dynamic"}}


def case(experiment, changes, **options):
    return partial(write_case, experiment=experiment, changes=changes, **options)


def vit(kind, changes=None, optimizer=None, **settings):
    changes = optimised(VIT, kind, **settings) | (changes or {})
    return case("resnet_imagenet", changes, trains=True, steps=2, gain=1.0, optimizer=optimizer)


CASES = {
    "resnet": case(
        "resnet_imagenet",
        optimised(
            model(48, backbone=RESNET, add_head_batch_norm=True),
            "sgd",
            {"average_decay": 0.9, "trainable_weights_only": False},
            momentum=0.9,
        ),
        trains=True,
    ),
    "resnet_rs": case("resnet_rs_imagenet", model(32, backbone={"resnet": RS})),
    "darknet": case(
        "darknet_classification",
        optimised(
            model(32, backbone={"darknet": {"model_id": "darknet53", "width_scale": 0.125}}), "sgd"
        ),
    ),
    "resnet_3d": case(
        "video_classification_kinetics600",
        {
            "task": {
                "model": {"backbone": {"resnet_3d": {"block_specs": BLOCKS_3D}}},
                "train_data": CLIPS,
                "validation_data": CLIPS,
            }
        },
        overrides=[
            "task.backbone.blocks=[2,2]",
            "task.backbone.width=4",
            "task.backbone.block=bottleneck",
            "task.backbone.stem_width=64",
        ],
    ),
    "retinanet": case("retinanet_resnetfpn_coco", model(128, **FPN, head=HEAD)),
    "retinanet_spinenet": case(
        "retinanet_spinenet_coco",
        model(128, backbone={"spinenet": {"model_id": "96"}}, head=HEAD),
        overrides=["task.backbone.width_scale=0.125", "task.backbone.output_width=8"],
    ),
    "mask_rcnn": case("maskrcnn_resnetfpn_coco", model(128, **FPN, **MASK_RCNN), gain=0.6),
    "yolo": case("yolo_darknet", model(64, **YOLO)),
    "yolo_tiny": case("yolo_darknet", model(64, **TINY_YOLO)),
    "dlrm": partial(ranker, settings={"bottom_mlp": [3, 2]}, optimizers={}, step_key=True),
    "dcn": partial(
        ranker,
        settings={"bottom_mlp": [3], "interaction": "cross", "size_threshold": 4},
        optimizers={"embedding_optimizer": "Adagrad", "dense_optimizer": "Adagrad"},
        step_key=False,
    ),
    "dlrm_adam": partial(
        ranker,
        settings={"bottom_mlp": [3, 2]},
        optimizers={"embedding_optimizer": "Adam"},
        step_key=True,
    ),
    "dcn_stacked": partial(
        ranker,
        settings=DCN
        | {"dcn_low_rank_dim": 2, "concat_dense": False, "use_partial_tpu_embedding": False},
        optimizers={"dense_optimizer": "RMSprop"},
        step_key=True,
    ),
    "dcn_of_several_widths": partial(
        ranker,
        settings={"bottom_mlp": [3], "interaction": "cross", "embedding_dim": [2, 3, 2] * 4},
        optimizers={"embedding_optimizer": "Adagrad", "dense_optimizer": "SGD"},
        step_key=True,
    ),
    "vit_adamw": vit("adamw", ema={"average_decay": 0.9}, weight_decay_rate=0.1),
    "vit_rmsprop": vit("rmsprop", momentum=0.5, centered=True, epsilon=1e-3),
    "vit_lars": vit("lars", eeta=0.5),
    "vit_lars_of_gradients": vit("lars", eeta=0.5, classic_momentum=False),
    "vit_lamb": vit("lamb"),
    "vit_loss_scale": vit("sgd", FLOAT16, momentum=0.9),
    "vit_new_sgd": vit("sgd", optimizer=new_optimizer, momentum=0.9),
    "vit_new_adam": vit("adam", optimizer=new_optimizer),
    "vit_new_rmsprop": vit("rmsprop", optimizer=new_optimizer, momentum=0.5, epsilon=1e-3),
    "table": sharded,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name](name)
