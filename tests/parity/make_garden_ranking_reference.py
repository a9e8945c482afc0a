"""Writes reference/garden_ranking_steps.json: Model Garden's own task, trained for a few steps.

Run it with NO_GCE_CHECK=true and TF_USE_LEGACY_KERAS=1, in an environment that has
tf-models-official 2.20 and tensorflow-recommenders 0.7.7.
"""

import importlib.util
import json
import sys
import types
from pathlib import Path

import numpy as np
import tensorflow as tf
from shaped_weights import shaped_weights

# Its __init__ file imports all of Model Garden, and so its many dependencies.
sys.modules["official.core"] = types.ModuleType("official.core")
sys.modules["official.core"].__path__ = [
    str(Path(importlib.util.find_spec("official").origin).parent / "core")
]

from official.recommendation.ranking.configs import config  # noqa: E402
from official.recommendation.ranking.task import RankingTask  # noqa: E402

ROWS = [5, 3, 7]
MODEL = {"num_dense_features": 2, "vocab_sizes": ROWS, "embedding_dim": 4, "top_mlp": [6, 1]}
RATES = {"learning_rate": 100, "warmup_steps": 2, "decay_start_steps": 3, "decay_steps": 4}
CASES = {
    "dot, SGD and Adam": ({"bottom_mlp": [3, 4]}, {}),
    "stacked, Adagrad and SGD": (
        {
            "bottom_mlp": [3],
            "interaction": "multi_layer_dcn",
            "dcn_num_layers": 2,
            "dcn_low_rank_dim": 2,
            "concat_dense": False,
        },
        {
            "embedding_optimizer": "Adagrad",
            "dense_optimizer": "SGD",
            "dense_sgd_config": {"learning_rate": 20},
        },
    ),
}
MULTI_HOT = {
    "bottom_mlp": [3],
    "interaction": "multi_layer_dcn",
    "dcn_num_layers": 2,
    "dcn_low_rank_dim": 2,
    "concat_dense": False,
    "use_multi_hot": True,
    "use_partial_tpu_embedding": False,
    "multi_hot_sizes": [3, 1, 4],
}
CASES |= {
    "multi-hot": (MULTI_HOT, {"embedding_optimizer": "Adagrad"}),
    "multi-hot, three widths and Adam": (
        MULTI_HOT | {"embedding_dim": [4, 2, 5]},
        {"embedding_optimizer": "Adam", "lr_config": RATES | {"learning_rate": 10}},
    ),
}
rng = np.random.default_rng(0)
BATCH = {
    "numbers": rng.random((8, 2)).round(2).tolist(),
    "codes": rng.integers(ROWS, size=(8, 3)).tolist(),
    "label": [0, 1, 1, 0, 0, 0, 1, 0],
}
MULTI_HOT_CODES = rng.integers(np.repeat(ROWS, MULTI_HOT["multi_hot_sizes"]), size=(8, 8))


def trained(model_settings, optimizers):
    changes = {
        "task": {"model": MODEL | model_settings, "train_data": {"global_batch_size": 8}},
        "trainer": {"optimizer_config": {"lr_config": RATES} | optimizers, "use_orbit": True},
    }
    params = config.dlrm_criteo_tb_config()
    params.override(changes)
    model = RankingTask(params.task, params.trainer).build_model()
    inputs = {
        "dense_features": np.float32(BATCH["numbers"]),
        "sparse_features": {str(n): x for n, x in enumerate(np.int32(BATCH["codes"]).T)},
    }
    if params.task.model.use_multi_hot:  # As both of upstream's readers make them.
        lists = np.split(MULTI_HOT_CODES, np.cumsum(MULTI_HOT["multi_hot_sizes"])[:-1], axis=1)
        inputs["sparse_features"] = {str(n): tf.sparse.from_dense(x) for n, x in enumerate(lists)}
    model.predict_on_batch(inputs)
    for x in model.trainable_variables:
        x.assign(shaped_weights("bias" if len(x.shape) == 1 else "kernel", tuple(x.shape)))
    labels = np.float32(BATCH["label"])
    losses = [model.train_on_batch(inputs, labels, return_dict=True)["loss"] for _ in range(7)]
    tables = sorted(model.embedding_trainable_variables, key=lambda x: ROWS.index(x.shape[0]))
    return {"changes": changes, "losses": losses, "tables": [x.numpy().tolist() for x in tables]}


found = {
    "source": "tf-models-official 2.20.0, by make_garden_ranking_reference.py",
    "batch": BATCH,
    "multi_hot_codes": MULTI_HOT_CODES.tolist(),
    "cases": {name: trained(*case) for name, case in CASES.items()},
}
Path(__file__).with_name("reference").joinpath("garden_ranking_steps.json").write_text(
    json.dumps(found) + "\n"
)
