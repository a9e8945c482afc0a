"""Layer-wise decay, lengths that follow the data, and a frozen backbone's embeddings."""

import json
from unittest import mock

import numpy as np
import pytest
from support import TINY, approximately, logged, run_cli, saved_bytes, write_class_folders

import seedbed
from seedbed.devices.mesh import Layout
from seedbed.errors import ConfigError, InputError
from seedbed.optim.optimizers import RateScale, Sgd
from seedbed.optim.update import Updater
from seedbed.resolve.experiment import load_config
from seedbed.tasks.classification import task as classification
from seedbed.training import job

PROBE = (*TINY, "train.steps=24", "optimizer.frozen=[backbone]", "task.augment=[]", "eval.every=8")
RUNS_ONCE = "runs once per example"


def test_each_layer_learns_more_slowly_than_the_next():
    config = Sgd(momentum=0, layer_decay=0.5, rate_scales=[RateScale(pattern="a", scale=3)])
    params = dict.fromkeys(["a/kernel", "b/kernel", "c/kernel", "head/kernel"], np.float32(0))
    updater = Updater(config, params, layers=[("a/",), ("b/", "c/")])
    gradients = dict.fromkeys(params, np.float32(-1))
    updated = updater(params, updater.initial_slots(params), gradients, np.float32(1)).params
    assert [float(updated[path]) for path in params] == [0.75, 0.5, 0.5, 1]


def test_layer_decay_follows_the_backbone_and_is_refused_without_one():
    layers = load_config("digits", ["optimizer.layer_decay=0.5"]).decayed_layers()
    assert layers == [
        ("backbone/stem/",),
        ("backbone/stage0/block0/",),
        ("backbone/stage1/block0/",),
    ]
    with pytest.raises(ConfigError, match=r"layer_decay needs a task\.backbone"):
        seedbed.check("outside:ratings", "optimizer.layer_decay=0.5")


@pytest.mark.parametrize(("examples", "epochs"), [(250, 16), (1000, 8), (4000, 4), (200_000, 2)])
def test_scaled_epochs_fall_with_the_size_of_the_data(examples, epochs):
    settings = ["train.scaled_epochs=8", "train.batch_size=10", f"data.train_examples={examples}"]
    assert load_config("digits", settings).clock().total_steps == epochs * examples // 10


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = write_class_folders(tmp_path_factory.mktemp("photos"), 10)
    (folder / "red" / "broken.png").write_bytes(b"not a picture")
    return folder


def test_a_frozen_backbone_runs_once_and_changes_no_result(photos, tmp_path, caplog):
    settings = ("digits", *PROBE, "task.dropout=0.2", "data.max_unreadable=0.2")
    with mock.patch.object(job, "head_task", return_value=None):
        plain = seedbed.train(*settings, data=photos, out=tmp_path / "plain").path
    assert RUNS_ONCE not in caplog.text
    example = classification.Classification.example
    with mock.patch.object(
        classification.Classification, "example", autospec=True, side_effect=example
    ) as prepared:
        cached = seedbed.train(*settings, data=photos, out=tmp_path / "cached").path
    assert RUNS_ONCE in caplog.text
    assert prepared.call_count == 31
    assert logged(cached) == approximately(logged(plain), 1e-4)
    assert logged(cached, "train")[-1]["unreadable"] == 1

    seedbed.train(*settings, data=photos, out=tmp_path / "resumed", stop_at=10)
    resumed = seedbed.train(*settings, data=photos, out=tmp_path / "resumed").path
    assert saved_bytes(resumed) == saved_bytes(cached)


@pytest.mark.parametrize(
    "setting",
    [
        "task.augment=[flip]",
        "task.mix={}",
        "optimizer.frozen=[backbone/stem]",
        "optimizer.frozen=['backbone/.*(kernel|scale|bias)']",
        "task.backbone.stochastic_depth=0.5",
        "train.steps=2",
    ],
)
def test_embeddings_that_could_change_are_computed_at_every_step(setting):
    def head_task(*settings):
        experiment = load_config("digits", [*PROBE, "train.steps=1000", *settings])
        splits = experiment.splits()
        experiment = job.fill_in_from_data(experiment, splits)
        network = job.network_for(experiment, Layout(experiment.mesh))
        return job.head_task(experiment, network, splits["train"])

    assert head_task() is not None
    assert head_task(setting) is None


def test_the_embedding_is_what_the_head_reads(trained, colours):
    files = sorted(map(str, colours.rglob("[01].png")))
    embeddings = trained.embed(files)
    head = trained.predictor.weights.params
    logits = embeddings @ np.asarray(head["head/kernel"]) + np.asarray(head["head/bias"])
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    expected = [each["probabilities"] for each in trained.predict(files)]
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)

    lines = run_cli("predict", trained.path, *files, "--embeddings", "--json").stdout.splitlines()
    np.testing.assert_allclose([json.loads(x)["embedding"] for x in lines], embeddings, atol=1e-6)
    cells = run_cli("predict", trained.path, files[0], "--embeddings").stdout.split("\t")
    np.testing.assert_allclose(np.float32(cells[-embeddings.shape[1] :]), embeddings[0], atol=1e-5)


def test_what_has_no_embedding_is_refused(trained, train, photos):
    with pytest.raises(InputError, match=r"broken\.png"):
        trained.embed([photos / "red" / "broken.png"])
    with pytest.raises(InputError, match="has no embeddings"):
        train().embed(np.zeros((1, 2)))
