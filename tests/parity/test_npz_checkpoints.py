"""Checkpoints that Uncertainty Baselines and big_vision wrote. See make_npz_reference.py."""

import jax.numpy as jnp
import numpy as np
import pytest
from parity.converted_runs import assert_as_upstream
from parity.packed_checkpoints import unpack
from support import TESTS, blueprint_of

import seedbed
from seedbed.errors import InputError
from seedbed.experiment.folder import RunFolder
from seedbed.resolve.experiment import load_config
from seedbed.tasks.classification.heteroscedastic import Draws, LogitNoise
from seedbed.training.initial import initial_weights

FOLDER = TESTS / "parity/reference/npz_checkpoints"
TINY = (
    "task.backbone={type: vit, width: 8, depth: 2, heads: 2, mlp_width: 6, patch: 2}",
    "task.backbone.pooling=token",
    "task.image={size: [4, 6], mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}",
    "task.num_classes=3",
    "train={steps: 10, batch_size: 2}",
    "schedule={type: constant, learning_rate: 0.03, warmup: 0}",
    "optimizer.clip_global_norm=null",
    "optimizer.decay_after_update=null",
)


def converted(name, folder, *overrides):
    case = unpack(FOLDER / f"{name}.json.xz", folder / "model")
    overrides = (*TINY, *case["overrides"], *overrides)
    return seedbed.convert("quick_vit", folder / "model", *overrides, out=folder / "run"), case


@pytest.mark.parametrize("name", sorted(x.name.split(".")[0] for x in FOLDER.iterdir()))
def test_a_checkpoint_gives_upstreams_outputs_and_next_steps(name, tmp_path, monkeypatch):
    run, case = converted(name, tmp_path)
    if "draws" in case:
        draws = [jnp.array(x) for x in case["draws"]]
        monkeypatch.setattr(
            LogitNoise, "draw", lambda _, numbers, *rest: Draws(*(x[:, numbers] for x in draws))
        )
    assert_as_upstream(run, case)


def test_what_is_not_carried_over_is_said(tmp_path):
    run, _ = converted("big_vision_bfloat16", tmp_path, "task.backbone.activation=exact_gelu")
    said = " ".join(RunFolder(run.path).read_conversion().not_carried)
    assert "the optimizer starts afresh" in said
    assert "an optimizer other than Adam or momentum" in said
    assert "class token has no position embedding" in said
    assert "task.backbone.activation=gelu" in said


def test_another_number_of_heads_is_another_model(tmp_path):
    with pytest.raises(InputError, match=r"another model.*key/bias is \(2, 4\), not \(8,\)"):
        converted("baselines_adam", tmp_path, "task.backbone.heads=4")


def test_published_weights_start_a_run_with_other_classes(tmp_path, caplog):
    unpack(FOLDER / "baselines_momentum.json.xz", tmp_path)
    with np.load(tmp_path / "checkpoint.npz") as saved:
        bare = {name[len("opt/target/") :]: x for name, x in saved.items() if "/target/" in name}
    np.savez_compressed(file := tmp_path / "ViT-B_16.npz", **bare)
    settings = ("task.backbone.pooling=mean", "task.num_classes=7", f"init.weights={file}")
    experiment = load_config("quick_vit", [*TINY, *settings])
    loaded = initial_weights(experiment, blueprint_of(experiment))
    np.testing.assert_array_equal(loaded["backbone/embedding/kernel"], bare["embedding/kernel"])
    assert "The head is reset" in caplog.text
