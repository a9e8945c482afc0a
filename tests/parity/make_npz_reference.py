"""Writes reference/npz_checkpoints, with the models, optimizers and `save_checkpoint` of upstream.

Run it with jax 0.4.30, flax 0.8.5 with the `optim` package of flax 0.5.3, optax 0.2.2, einops and
ml_collections. PYTHONPATH must have `baselines/jft` and `uncertainty_baselines/models` of
Uncertainty Baselines 163351d, edward2 ee02560, and big_vision 50622cb (the last that saves .npz)
with a later `models/vit.py`, which can stack its blocks.
"""

import os
import shutil
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict
from packed_checkpoints import pack, seeded

# Upstream needs TensorFlow only to open files, and CLU only to log.
gfile = types.SimpleNamespace(GFile=open, rename=lambda old, new, overwrite: os.replace(old, new))
gfile.copy = lambda old, new, overwrite: shutil.copy(old, new)
tensorflow = types.SimpleNamespace(io=types.SimpleNamespace(gfile=gfile))
sys.modules |= {"tensorflow": tensorflow, "tensorflow.io": tensorflow.io, "clu": mock.Mock()}
sys.modules |= {"tensorflow.io.gfile": gfile, "flax.training.checkpoints": mock.Mock()}

import checkpoint_utils  # noqa: E402
import flax.optim  # noqa: E402
import vit  # noqa: E402
import vit_heteroscedastic  # noqa: E402
from big_vision import optax as big_vision_optax  # noqa: E402
from big_vision import utils as big_vision_utils  # noqa: E402
from big_vision.models import vit as big_vision_vit  # noqa: E402

FOLDER = Path(__file__).parent / "reference/npz_checkpoints"
SOURCE = "Uncertainty Baselines 163351d, edward2 ee02560 and big_vision 50622cb"
IMAGES, LABELS, RATE = seeded(0, (2, 4, 6, 3), 1.0), np.array([1, 2]), 0.03
KEY = jax.random.PRNGKey(0)
RNGS = dict.fromkeys(("params", "diag_noise_samples", "standard_norm_noise_samples"), KEY)
LAYERS = {"mlp_dim": 6, "num_heads": 2, "num_layers": 2}
BASELINES = {"num_classes": 3, "patches": ConfigDict({"size": (2, 2)}), "hidden_size": 8}
BASELINES["transformer"] = ConfigDict(LAYERS | {"dropout_rate": 0, "attention_dropout_rate": 0})


def seeded_params(model):
    leaves, tree = jax.tree.flatten(jax.eval_shape(lambda: model.init(RNGS, IMAGES, train=False)))
    values = [seeded(number + 1, x.shape, 0.25) for number, x in enumerate(leaves)]
    return jax.tree.unflatten(tree, values)["params"], [
        (number + 1, x.shape, 0.25) for number, x in enumerate(leaves)
    ]


def logits_of(model, params):
    return model.apply({"params": params}, IMAGES, train=False, rngs=RNGS)[0]


def loss_and_gradients(model):
    def loss(params):
        logits = logits_of(model, params)
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()

    return jax.jit(jax.value_and_grad(loss))


def write(name, save, recipes, about):
    with tempfile.TemporaryDirectory() as folder:
        save(f"{folder}/checkpoint.npz")
        about = {"source": SOURCE, "shape": IMAGES.shape, "labels": LABELS.tolist(), **about}
        pack(folder, recipes, about, FOLDER / f"{name}.json.xz")


def trained(model, state, params_of, update):
    """Returns the state after two steps, and what it and three more steps compute."""
    differentiate, states, losses = loss_and_gradients(model), [state], []
    for _ in range(5):
        loss, gradients = differentiate(params_of(states[-1]))
        states.append(update(states[-1], gradients))
        losses.append(float(loss))
    before, after = ({"logits": logits_of(model, params_of(states[n])).tolist()} for n in (2, 5))
    return states[2], {"step": 2, "outputs": before, "losses": losses[2:], "outputs_after": after}


def save_baselines(optimizer):
    data = checkpoint_utils.CheckpointData(KEY, optimizer, 1.5)
    return lambda path: checkpoint_utils.checkpoint_trained_model(data, path)


def baselines(name, definition, overrides, **settings):
    model = vit.vision_transformer(**BASELINES, **settings)
    optimizer, about = trained(
        model,
        definition.create(seeded_params(model)[0]),
        lambda optimizer: optimizer.target,
        lambda optimizer, gradients: optimizer.apply_gradient(gradients, learning_rate=RATE),
    )
    write(name, save_baselines(optimizer), [], about | {"overrides": overrides})


def heteroscedastic(name, overrides, **settings):
    """It stores the head's random draws, which no other implementation would repeat."""
    model = vit_heteroscedastic.vision_transformer_het(
        **BASELINES, mc_samples=4, num_factors=2, **settings
    )
    params, recipes = seeded_params(model)
    draws, normal = [], jax.random.normal

    def recorded(*arguments, **options):
        draws.append(normal(*arguments, **options))
        return draws[-1]

    with mock.patch("jax.random.normal", recorded):
        logits = logits_of(model, params)
    samples = [x for x in draws if not isinstance(x, jax.core.Tracer)]
    about = {"step": 0, "outputs": {"logits": logits.tolist()}, "overrides": overrides}
    about["draws"] = [x.tolist() for x in sorted(samples, key=lambda x: x.shape[-1])]
    write(name, save_baselines(flax.optim.Adam().create(params)), recipes, about)


def big_vision(name, optimizer, overrides, is_half=False, **settings):
    model = big_vision_vit.Model(
        3, patch_size=(2, 2), width=8, depth=2, mlp_dim=6, num_heads=2, **settings
    )
    params = seeded_params(model)[0]
    config = ConfigDict({"optax_name": optimizer, "lr": RATE})
    config.schedule = {"decay_type": "stair", "steps": [], "mults": []}
    chain, _ = big_vision_optax.make(config, params, sched_kw={"total_steps": 10, "batch_size": 2})

    def update(state, gradients):
        updates, slots = chain.update(gradients, state["opt"], state["params"])
        return {"params": optax.apply_updates(state["params"], updates), "opt": slots}

    state = {"params": params, "opt": chain.init(params)}
    state, about = trained(model, state, lambda state: state["params"], update)
    if is_half:
        state["params"] = jax.tree.map(lambda x: x.astype(jnp.bfloat16), state["params"])
        rounded = jax.tree.map(np.float32, state["params"])
        about = {"step": 2, "outputs": {"logits": logits_of(model, rounded).tolist()}}
    state["chrono"] = big_vision_utils.Chrono().save()

    def save(path):
        big_vision_utils.save_checkpoint(jax.device_get(state), path)

    write(name, save, [], about | {"overrides": overrides})


ADAM, SGD, MEAN = "optimizer={type: adam}", "optimizer={type: sgd}", "task.backbone.pooling=mean"
NOISE = "task.heteroscedastic={factors: 2, samples: 4, diagonal_noise: shared, %s}"
baselines(
    "baselines_adam",
    flax.optim.Adam(),
    [ADAM, "task.backbone.representation=5"],
    representation_size=5,
)
baselines("baselines_momentum", flax.optim.Momentum(), [SGD, MEAN], classifier="gap")
heteroscedastic(
    "heteroscedastic_sigmoid",
    [ADAM, NOISE % "temperature: 0.4", "task.loss=sigmoid_cross_entropy"],
    temperature=0.4,
)
heteroscedastic(
    "heteroscedastic_softmax",
    [ADAM, NOISE % "temperature: learned, parameter_efficient: false"],
    multiclass=True,
    param_efficient=False,
    temperature=-1,
)
FROZEN = "optimizer.frozen=[backbone/positions]"
big_vision("big_vision_adam", "scale_by_adam", [ADAM, MEAN, FROZEN], posemb="sincos2d")
big_vision(
    "big_vision_bfloat16", "big_vision.scale_by_adafactor", [ADAM], True, pool_type="tok", scan=True
)
