"""Writes reference/baselines_methods.json, by running upstream's SNGP and BatchEnsemble models.

python make_sngp_reference.py UNCERTAINTY_BASELINES EDWARD2    # The two repositories' folders

It needs jax, flax and ml_collections.
"""

import json
import sys
import types
from pathlib import Path
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

# The packages' own `__init__` files would import TensorFlow.
for package, root in (
    ("uncertainty_baselines", sys.argv[1]),
    ("uncertainty_baselines.models", sys.argv[1]),
    ("edward2", sys.argv[2]),
    ("edward2.jax", sys.argv[2]),
):
    sys.modules[package] = types.ModuleType(package)
    sys.modules[package].__path__ = [str(Path(root, *package.split(".")))]
    parent, _, own = package.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, sys.modules[package])

import edward2.jax.nn as ed  # noqa: E402
from uncertainty_baselines.models import (  # noqa: E402
    vit_batchensemble,
    vit_batchensemble_gp,
    vit_gp,
    vit_hetgp,
)

RNG, KEY = np.random.default_rng(0), jax.random.PRNGKey(0)
RNGS = dict.fromkeys(("params", "diag_noise_samples", "standard_norm_noise_samples"), KEY)
LAYERS = {"mlp_dim": 3, "num_heads": 2, "num_layers": 2, "dropout_rate": 0}
LAYERS["attention_dropout_rate"] = 0
VIT = {"num_classes": 3, "hidden_size": 4, "representation_size": 5}
PATCHES = ConfigDict({"size": (2, 2)})
MEMBERS = {"ens_size": 3, "random_sign_init": -0.5, "be_layers": (1,)}


def drawn(shape):
    return np.float32(RNG.normal(0, 0.6, shape).round(2))


def plain(tree):
    if isinstance(tree, dict):
        return {name: plain(x) for name, x in flatten_dict(tree, sep="/").items()}
    return json.loads(json.dumps(np.asarray(tree).tolist()), parse_float=short)


def short(text):
    return float(f"{float(text):.7g}")


IMAGES, OTHERS, LABELS = drawn((4, 2, 4, 3)), drawn((4, 2, 4, 3)), np.array([1, 2, 0, 1])


def case(model, overrides, members=1, is_sigmoid=False, **evaluation):
    """One training pass, with the scripts' loss, and then a prediction for other images."""
    state = dict(model.init(RNGS, IMAGES, train=False))
    params = jax.tree.map(lambda x: drawn(x.shape), state.pop("params"))
    targets = jnp.tile(jax.nn.one_hot(LABELS, 3), (members, 1))

    def loss(params):
        (logits, _), updated = model.apply(
            {"params": params, **state}, IMAGES, train=True, rngs=RNGS, mutable=list(state)
        )
        if is_sigmoid:
            logs = jax.nn.log_sigmoid(jnp.where(targets, logits, -logits))
        else:
            logs = targets * jax.nn.log_softmax(logits)
        return -logs.sum(1).mean(), updated

    (value, updated), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(params)
    variables = {"params": params, **updated}
    logits, more = model.apply(variables, OTHERS, train=False, rngs=RNGS, **evaluation)
    found = {"params": params, "states": state, "loss": value, "gradients": gradients}
    found |= {"states_after": dict(updated), "logits": logits.reshape(members, -1, 3)}
    if "covmat" in more:
        found["variance"] = more["covmat"].reshape(members, -1)
    return {"overrides": overrides} | {name: plain(x) for name, x in found.items()}


def process(momentum):
    return {"hidden_features": 6, "covmat_kwargs": {"momentum": momentum, "ridge_penalty": 0.5}}


def spectral_norm(wrapper, layer, shape):
    """Three training passes, of two iterations each."""
    model, x = wrapper(layer, iteration=2, norm_multiplier=0.9), drawn(shape)
    variables = model.init(KEY, x)
    params = jax.tree.map(lambda x: drawn(x.shape), variables["params"])
    state = first = variables["spectral_stats"]

    def loss(params, state):
        y, after = model.apply(
            {"params": params, "spectral_stats": state}, x, mutable=["spectral_stats"]
        )
        return jnp.sin(y).sum(), (y, after["spectral_stats"])

    for _ in range(3):
        gradients, (y, state) = jax.grad(loss, has_aux=True)(params, state)
    (params,), (gradients,) = params.values(), gradients.values()
    found = {"x": x, "params": dict(params), "vectors": first, "vectors_after": state}
    return {name: plain(x) for name, x in (found | {"y": y, "gradients": dict(gradients)}).items()}


GP = "task.gaussian_process={features: 6, ridge: 0.5, %s}"
ENSEMBLE = "task.batch_ensemble={members: 3, blocks: [1], %s}"
PLAIN = VIT | {"patches": PATCHES, "transformer": LAYERS}
DRAWS = {1: drawn((1, 5, 1)), 2: drawn((1, 5, 2))}
cases = {
    "SNGP": case(
        vit_gp.VisionTransformerGaussianProcess(**PLAIN, gp_layer_kwargs=process(None)),
        [GP % "examples: 4, mean_field_factor: 5"],
        mean_field_factor=5,
    ),
    "BatchEnsemble": case(
        vit_batchensemble.VisionTransformerBE(
            **PLAIN | {"transformer": LAYERS | MEMBERS | {"ensemble_attention": True}}
        ),
        [ENSEMBLE % "attention: true"],
        members=3,
    ),
    "BatchEnsemble with a Gaussian process": case(
        vit_batchensemble_gp.VisionTransformerBEGP(
            **VIT, patch_size=(2, 2), transformer=LAYERS | MEMBERS, gp_layer_kwargs=process(0.9)
        ),
        [
            ENSEMBLE % "representation: false",
            GP % "momentum: 0.9, mean_field_factor: 0.3",
            "task.loss=sigmoid_cross_entropy",
        ],
        members=3,
        is_sigmoid=True,
        mean_field_factor=0.3,
    ),
}
normal = jax.random.normal


def fixed_draws(key, shape, *arguments, **options):
    """The head's noise is stored, since no other implementation would repeat its draws."""
    if shape[:2] == (len(IMAGES), 5) and len(shape) == 3:
        return jnp.broadcast_to(DRAWS[shape[2]], shape)
    return normal(key, shape, *arguments, **options)


with mock.patch("jax.random.normal", fixed_draws):
    cases["HetSNGP"] = case(
        vit_hetgp.VisionTransformerHeteroscedasticGaussianProcess(
            **PLAIN, gp_layer_kwargs=process(0.9), temperature=1.5, mc_samples=5, num_factors=2
        ),
        [
            GP % "momentum: 0.9, mean_field_factor: 0",
            "task.heteroscedastic={factors: 2, samples: 5, temperature: 1.5}",
            "task.loss=sigmoid_cross_entropy",
        ],
        is_sigmoid=True,
    ) | {"draws": [plain(x) for x in DRAWS.values()]}

result = {
    "source": "Uncertainty Baselines 163351d and edward2 ee02560",
    "run_with": f"jax {jax.__version__}, CPU, float32",
    "images": plain(IMAGES),
    "labels": LABELS.tolist(),
    "others": plain(OTHERS),
    "cases": cases,
    "spectral_norm": {
        "dense": spectral_norm(ed.SpectralNormalization, nn.Dense(3), (2, 4)),
        "conv": spectral_norm(
            ed.SpectralNormalizationConv2D, nn.Conv(3, (3, 3), (2, 2)), (1, 8, 8, 2)
        ),
    },
}
(Path(__file__).parent / "reference/baselines_methods.json").write_text(json.dumps(result) + "\n")
