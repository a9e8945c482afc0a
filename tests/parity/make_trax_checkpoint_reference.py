"""Trains tiny models with Trax's own trainers, into reference/trax_checkpoints*.

Each model's folder gets Trax's checkpoint of step 3 and the config.gin that Trax wrote. The JSON
has its logits at steps 3 and 6. It needs what make_trax_reference.py needs.
"""

import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import gin
import numpy as np
import trax_alone  # noqa: F401

# isort: split
from trax import layers, optimizers, shapes
from trax.data import inputs
from trax.layers import base
from trax.layers.research import position_encodings
from trax.supervised import lr_schedules, trainer_lib, training

REFERENCE = Path(__file__).parent / "reference"
SIZES = "vocab_size=11 d_model=8 d_ff=6 n_heads=2 n_layers={depth} max_len=18 dropout=0.0"
HEADS = "d_attention_key=4 d_attention_value=3"
SCHEDULE = "multifactor.constant=0.03 multifactor.warmup_steps=2"
# With one chunk and one round, LSH attends to everything, whatever its random buckets are.
LSH = "chunk_len=18 n_chunks_before=0 n_buckets=2"


def of(name, arguments):
    return " ".join(f"{name}.{argument}" for argument in arguments.split())


def model(name, depth, more=""):
    return f"train.model=@{name} {of(name, f'{SIZES.format(depth=depth)} {more}')}"


CASES = {
    "transformer_adam_loop": f"{model('TransformerLM', 2)} train.optimizer=@Adam",
    "reformer_adafactor_trainer": " ".join(
        [
            model("ReformerLM", 2, f"{HEADS} attention_type=[@SelfAttention,@LSHSelfAttention]"),
            of("ReformerLM", "pos_type='axial' pos_axial_shape=(3,6) pos_d_axial_embs=(3,5)"),
            of("LSHSelfAttention", LSH),
            "Adafactor.do_momentum=True Adafactor.beta1=0.5 train.use_loop=False",
        ]
    ),
    "shorten_sm3_loop": " ".join(
        [
            model("ReformerShortenLM", 2, f"{HEADS} shorten_factor=3 d_embedding=4"),
            of("ReformerShortenLM", "pos_type='axial' pos_axial_shape=(3,6)"),
            of("ReformerShortenLM", "pos_d_axial_embs=(1,3)"),
            "train.optimizer=@SM3 SM3.second_moment_averaging=0.9",
        ]
    ),
    "favor_momentum_trainer": " ".join(
        [
            model("ReformerLM", 1, "attention_type=@CausalFavor"),
            "train.optimizer=@Momentum train.use_loop=False",
        ]
    ),
    "fixed_base_rmsprop_loop": " ".join(
        [model("ReformerLM", 1, f"{HEADS} pos_type='fixed-base'"), "train.optimizer=@RMSProp"]
    ),
}

rng = np.random.default_rng(0)
TOKENS = rng.integers(11, size=(3, 18)).astype(np.int32)


def use_local_files():
    """Gives the stand-in for TensorFlow the few file functions that Trax calls."""
    files = mock.Mock(GFile=open, exists=os.path.exists)
    files.makedirs = lambda path: os.makedirs(path, exist_ok=True)
    files.rename = lambda old, new, overwrite: os.replace(old, new)

    for module in (base, inputs, trainer_lib, training):
        module.tf.io.gfile = files
    trainer_lib.jaxboard.SummaryWriter = mock.MagicMock()


def trained(name, bindings):
    kept = "checkpoints_at" if "use_loop" in bindings else "permanent_checkpoints_at"
    loop = of("train", f"steps=6 eval_steps=1 random_seed=1 save_graphs=False {kept}=[3,6]")
    gin.clear_config()
    gin.parse_config(f"{bindings} {SCHEDULE} {loop}".split())
    batch = (TOKENS, TOKENS, np.ones(TOKENS.shape, np.float32))
    folder = REFERENCE / "trax_checkpoints" / name
    folder.mkdir(parents=True, exist_ok=True)
    logits = {}
    with tempfile.TemporaryDirectory() as output:
        trainer_lib.train(output, inputs=inputs.Inputs(lambda _: itertools.repeat(batch)))
        for file in (*Path(output).glob("model_3.*"), Path(output, "config.gin")):
            shutil.copyfile(file, folder / file.name.replace("model_3", "model"))
        scorer = gin.query_parameter("train.model").scoped_configurable_fn(mode="eval")
        for step in (3, 6):
            signature = shapes.signature(TOKENS)
            scorer.init_from_file(f"{output}/model_{step}.pkl.gz", True, signature)
            logits[step] = layers.Accelerate(scorer)(TOKENS)[0]
    return logits


def drawn(*shape):
    return rng.normal(0, 0.5, shape).round(3).astype(np.float32)


def trajectory(name, **settings):
    optimizer = getattr(optimizers, name)(**settings)
    weights = initial = [drawn(2, 3, 4), drawn(3, 2), drawn(4)]
    slots, options = optimizer.tree_init(weights)
    gradients, rates = [[drawn(*x.shape) * n for x in weights] for n in (1, 9, 1)], [0.1, 0.2, 0.05]
    gradients[0][2][0] = 0
    for step, (gradient, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        options["learning_rate"] = rate
        weights, slots, _ = optimizer.tree_update(step, gradient, weights, slots, options)
    given = {"initial": initial, "gradients": gradients, "rates": rates}
    return {"name": name, "settings": settings, **given, "final": weights}


def far_positions(first=198_765_430):
    layer = position_encodings.FixedBasePositionalEncoding(mode="predict")
    layer.init(shapes.signature(x := np.zeros((1, 4, 8), np.float32)))
    digits = drawn(4, 8, 1, 1)
    layer.weights, layer.state = (digits, drawn(1, 1, 8)), np.int32(first)
    return {"first": first, "digits": digits, "vectors": layer(x)[0]}


def rates(name, **settings):
    schedule = getattr(lr_schedules, name)(**settings)
    return {"name": name, "settings": settings, "rates": [schedule(step) for step in range(1, 9)]}


use_local_files()
found = {
    "source": {"package": "trax", "version": "1.4.1", "method": Path(__file__).name},
    "tokens": TOKENS,
    "first_row_logits": {name: trained(name, bindings) for name, bindings in CASES.items()},
}
gin.clear_config()
found["optimizers"] = [
    trajectory("SM3"),
    trajectory("SM3", momentum=0.0, weight_decay=0.1),
    trajectory("SM3", momentum_type=2, second_moment_averaging=0.9, weight_decay=0.1),
    trajectory("SM3", momentum_type=3, momentum=0.5),
    trajectory("Momentum"),
    trajectory("Momentum", mass=0.5, nesterov=False, weight_decay_rate=0.01),
    trajectory("SGD", clip_grad_norm=5.0),
    trajectory("RMSProp", gamma=0.8, eps=0.01, clip_grad_norm=5.0),
]
found["far_positions"] = far_positions()
found["schedules"] = [
    rates("constant", value=0.3),
    rates("warmup", n_warmup_steps=3, max_value=0.3),
    rates("warmup_and_rsqrt_decay", n_warmup_steps=3, max_value=0.3),
]
text = json.dumps(found, default=lambda x: np.asarray(x, np.float64).round(6).tolist())
(REFERENCE / "trax_checkpoints.json").write_text(text + "\n")
