"""Adds SNGP and BatchEnsemble to reference/npz_checkpoints, with upstream's models and writer.

Run it with jax 0.10.2, flax 0.12.8, TensorFlow and ml_collections. PYTHONPATH must have the root
and `baselines/jft` of Uncertainty Baselines 163351d, and edward2 ee02560.
"""

import importlib
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import flax
import jax
import numpy as np
from ml_collections import ConfigDict
from packed_checkpoints import pack, seeded

# The packages' own __init__ files would import every model and data set.
for package in ("edward2", "uncertainty_baselines", "uncertainty_baselines.models"):
    folders = [Path(root, *package.split(".")) for root in sys.path]
    sys.modules[package] = types.ModuleType(package)
    sys.modules[package].__path__ = [str(next(x for x in folders if x.is_dir()))]
sys.modules["uncertainty_baselines"].models = sys.modules["uncertainty_baselines.models"]
sys.modules |= {name: mock.Mock() for name in ("clu", "edward2.maps", "flax.training.checkpoints")}
flax.optim = sys.modules["flax.optim"] = mock.Mock()  # Only annotations name it.
checkpoint_utils = importlib.import_module("checkpoint_utils")
vit_gp, vit_be, vit_begp = (
    importlib.import_module(f"uncertainty_baselines.models.vit_{name}")
    for name in ("gp", "batchensemble", "batchensemble_gp")
)

FOLDER = Path(__file__).parent / "reference/npz_checkpoints"
SOURCE = "Uncertainty Baselines 163351d and edward2 ee02560"
IMAGES = seeded(0, (2, 4, 6, 3), 1.0)
LAYERS = {"mlp_dim": 6, "num_heads": 2, "num_layers": 2}
LAYERS |= {"dropout_rate": 0, "attention_dropout_rate": 0}
MEMBERS = LAYERS | {"ens_size": 2, "be_layers": (1,), "random_sign_init": -0.5}
VIT = {"num_classes": 3, "hidden_size": 8, "representation_size": 5}
PATCHES = ConfigDict({"size": (2, 2)})


def write(name, model, overrides, members=1, **options):
    """The parameters are drawn from seeds, and one batch of training fills the precision."""
    states = flax.core.unfreeze(model.init(jax.random.PRNGKey(0), IMAGES, train=False))
    leaves, tree = jax.tree.flatten(states.pop("params"))
    params = jax.tree.unflatten(tree, [seeded(n + 1, x.shape, 0.25) for n, x in enumerate(leaves)])
    if states:
        variables = {"params": params, **states}
        states = model.apply(variables, IMAGES[:, ::-1], train=True, mutable=list(states))[1]
    logits = model.apply({"params": params, **states}, IMAGES, train=False, **options)[0]
    if members > 1:
        logits = np.log(jax.nn.softmax(logits).reshape(members, len(IMAGES), -1).mean(0))
    optimizer = {"target": params, "state": {"step": np.int32(0)}}
    data = checkpoint_utils.CheckpointData(np.zeros(2), optimizer, 1.5, states or None)
    about = {"source": SOURCE, "shape": IMAGES.shape, "labels": [1, 2], "step": 0}
    about |= {"outputs": {"logits": logits.tolist()}}
    about |= {"overrides": ["task.backbone.representation=5", *overrides]}
    with tempfile.TemporaryDirectory() as folder:
        checkpoint_utils.checkpoint_trained_model(data, f"{folder}/checkpoint.npz")
        pack(folder, [], about, FOLDER / f"{name}.json.xz")


def process(momentum):
    return {"hidden_features": 7, "covmat_kwargs": {"momentum": momentum}}


write(
    "sngp",
    vit_gp.VisionTransformerGaussianProcess(
        **VIT, patches=PATCHES, transformer=LAYERS, gp_layer_kwargs=process(None)
    ),
    ["task.gaussian_process={features: 7, mean_field_factor: 2}"],
    mean_field_factor=2.0,
)
write(
    "batchensemble",
    vit_be.vision_transformer_be(
        **VIT, patches=PATCHES, transformer=MEMBERS | {"ensemble_attention": True}
    ),
    ["task.batch_ensemble={members: 2, blocks: [1], attention: true}"],
    members=2,
)
write(
    "batchensemble_gaussian_process",
    vit_begp.vision_transformer_be_gp(
        **VIT, patch_size=(2, 2), transformer=MEMBERS, gp_layer_kwargs=process(0.5)
    ),
    [
        "task.batch_ensemble={members: 2, blocks: [1], representation: false}",
        "task.gaussian_process={features: 7, mean_field_factor: 2, momentum: 0.5}",
    ],
    members=2,
    mean_field_factor=2.0,
)
