"""`seedbed convert`, and what can be done with the run afterwards."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from detectors import outlined, write_coco
from hypothesis import given, settings
from hypothesis import strategies as st
from parity.packed_checkpoints import unpack
from parity.test_npz_checkpoints import TINY
from support import TESTS, logged, run_cli, write_class_folders

import seedbed
from seedbed.errors import DataError, InputError
from seedbed.experiment.folder import RunFolder
from seedbed.pretrained.opening import open_checkpoint
from seedbed.pretrained.weights import TargetModel
from seedbed.resolve.experiment import load_config

REFERENCE = TESTS / "parity/reference"
NPZ = ("quick_vit", *TINY, "task.backbone.representation=5")


@pytest.fixture(scope="session")
def upstream(made_once):
    """Model folders. Garden's ViT has 4 outputs and an average, and is at step 2 of 12."""

    def write(root):
        for name in ("vit_adamw", "resnet", "retinanet", "dlrm"):
            unpack(REFERENCE / f"garden_checkpoints/{name}.json.xz", root / name)
        unpack(REFERENCE / "npz_checkpoints/baselines_adam.json.xz", root / "npz")

    return made_once("upstream_checkpoints", write)


@pytest.fixture
def model(upstream, tmp_path):
    return shutil.copytree(upstream / "vit_adamw", tmp_path / "model [1]")


def not_carried(run):
    return " ".join(RunFolder(run.path).read_conversion().not_carried)


def test_a_converted_run_is_scored_exported_and_trained_further(model, colours, tmp_path):
    config, out = model / "params.yaml", tmp_path / "run"
    result = run_cli("convert", config, model, "--out", out)
    assert result.returncode == 0, result.stderr
    for phrase in ("at step 2", "first moment and second moment", "moving average", "no classes"):
        assert phrase in result.stdout
    for file in model.glob("ckpt-2.*"):
        file.unlink()

    # The data has three classes, and the head keeps its four outputs.
    scoring = ("--data", colours, "--split", "validation", "--json")
    refused = run_cli("eval", out, *scoring)
    assert refused.returncode == 2
    assert "not known which output belongs to which class" in " ".join(refused.stderr.split())
    scored = run_cli("eval", out, "task.classes=[blue, green, red]", *scoring)
    scores = json.loads(scored.stdout)
    assert (scores["step"], scores["weights"], scores["examples"]) == (2, "ema", 9)
    all_four = shutil.copytree(colours, tmp_path / "four")
    for split in all_four.iterdir():
        shutil.copytree(split / "red", split / "scarlet")
    seedbed.report([out], data=all_four, output=tmp_path / "report.html")
    assert "results are missing" not in (tmp_path / "report.html").read_text()
    image = colours / "val/red/0.png"
    exported = seedbed.export(out, tmp_path / "model.safetensors")
    assert seedbed.predict(exported, [image]) == seedbed.predict(out, [image])

    for stop in (4, 5):  # The same command resumes, before and after the run has met data.
        run = seedbed.train(config, "log.every=1", data=colours, out=out, stop_at=stop)
    assert [row["step"] for row in logged(out, "train")] == [3, 4, 5]
    assert (run.labels, run.config.task.num_classes) == (("blue", "green", "red"), 4)
    branch = seedbed.train(config, data=colours, out=tmp_path / "b", from_run=out, stop_at=6)
    assert branch.step == 6


def test_data_names_the_classes_and_nothing_is_held_out(model, tmp_path):
    data = write_class_folders(tmp_path / "data", 12)
    config, out = model / "params.yaml", tmp_path / "run"
    with pytest.raises(DataError, match="this data has only 3"):
        seedbed.convert(config, model / "ckpt-2", out=out, data=data)
    shutil.copytree(data / "red", data / "scarlet")
    run = seedbed.convert(config, model / "ckpt-2", out=out, data=data)
    assert (run.labels, run.config.data.holdout) == (("blue", "green", "red", "scarlet"), 0)
    assert "no classes" not in not_carried(run)
    with pytest.raises(InputError, match=r"another config.*\n  optimizer.beta1: 0.9 -> 0.5\n"):
        seedbed.train(config, "optimizer.beta1=0.5", data=data, out=out)
    with pytest.raises(InputError, match="another config or other data"):
        seedbed.train(config, fake_data=True, out=out)


def test_a_detectors_outputs_stay_those_of_the_category_ids(upstream, tmp_path):
    for split in ("train", "val"):
        objects = [[outlined(4, 5, 20, 22, category=3)]] * 2
        write_coco(tmp_path / f"data/{split}/boxes.json", objects, categories={1: "cat", 3: "dog"})
    config, data, out = upstream / "retinanet/params.yaml", tmp_path / "data", tmp_path / "run"
    run = seedbed.convert(config, upstream / "retinanet", out=out, data=data)
    assert (run.labels[::2], run.config.task.category_ids) == (("cat", "dog"), (1, 2, 3))
    # Training stops at once, since the run is past this step, but it has accepted the classes.
    assert seedbed.train(config, data=data, out=out, stop_at=1).labels == run.labels


def test_what_the_config_has_no_place_for_is_named(model, tmp_path):
    changes = ("optimizer.type=sgd", "optimizer.decay_mode=coupled", "ema=null")
    run = seedbed.convert(model / "params.yaml", model, *changes, out=tmp_path / "run")
    assert run.weights == "raw"
    for phrase in ("no momentum", "cannot use its first moment", "average is left out"):
        assert phrase in not_carried(run)
    assert "task.backbone.width" in not_carried(run)  # Upstream's tables were changed to make it.
    assert not RunFolder(run.path).checkpoints.newest().arrays["optimizer/trace/head/bias"].any()


def test_weights_alone_make_a_run_at_step_0(upstream, colours, tmp_path):
    with np.load(upstream / "npz/checkpoint.npz") as saved:
        weights = {name.replace("opt/target/", "params/"): x for name, x in saved.items()}
    np.savez(file := tmp_path / "B_16.npz", **{k: x for k, x in weights.items() if "params/" in k})
    still = "schedule.learning_rate=0"
    run = seedbed.convert(NPZ[0], file, *NPZ[1:], still, out=tmp_path / "run")
    assert "states no step" in not_carried(run)
    trained = seedbed.train(*NPZ, still, data=colours, out=run.path, stop_at=1)
    np.testing.assert_array_equal(trained.model.head.kernel[...], weights["params/head/kernel"])


def cut(file, share=0.5):
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])


def poisoned(file):
    with np.load(file) as saved:
        np.savez(file, **{**saved, "opt/target/head/bias": np.float32([0, np.nan, 0])})


def pickled(file):
    with np.load(file) as saved:
        np.savez(file, **{**saved, "extra/hook": np.array([print], object)})


DATA = "vit_adamw/ckpt-2.data-00000-of-00001"


@pytest.mark.parametrize(
    ("config", "checkpoint", "harm", "message"),
    [
        ("vit_adamw", DATA, cut, "00001: is cut short"),
        ("vit_adamw", DATA, lambda file: file.unlink(), "00001: is missing"),
        ("vit_adamw", "vit_adamw/ckpt-2.index", cut, "index: is damaged or cut short"),
        ("vit_adamw", "resnet", None, "resnet: is a checkpoint of another model"),
        ("vit_adamw", "dlrm", None, "dlrm: is a checkpoint of another model"),
        ("resnet", "vit_adamw", None, "is a checkpoint of another model"),
        ("resnet", "npz", None, "checkpoint.npz: is a checkpoint of another model"),
        ("npz", "npz/checkpoint.npz", cut, "checkpoint.npz: is cut short"),
        ("npz", "npz/checkpoint.npz", poisoned, "params/head/bias is not finite"),
        ("npz", "npz/checkpoint.npz", pickled, "is a pickle, which Seedbed never loads"),
        ("npz", "npz/absent.npz", None, "no such file or folder"),
        ("npz", "resnet/params.yaml", None, "is not a checkpoint that Seedbed converts"),
        ("dlrm", "dlrm", None, "needs the training data"),
    ],
)
def test_a_bad_checkpoint_is_named_and_leaves_no_run(
    upstream, tmp_path, config, checkpoint, harm, message
):
    root = shutil.copytree(upstream, tmp_path / "models")
    if harm:
        harm(root / checkpoint)
    config, *overrides = NPZ if config == "npz" else [root / config / "params.yaml"]
    result = run_cli("convert", config, root / checkpoint, *overrides, "--out", tmp_path / "run")
    assert result.returncode == 2
    assert message in " ".join(result.stderr.split())
    assert not (tmp_path / "run").exists()


def test_a_run_is_not_overwritten_and_a_checkpoint_is_not_a_run(model, tmp_path):
    run = seedbed.convert(model / "params.yaml", model, out=tmp_path / "run")
    with pytest.raises(InputError, match="already holds a run"):
        seedbed.convert(model / "params.yaml", model, out=run.path)
    with pytest.raises(InputError, match="needs no conversion"):
        seedbed.convert(model / "params.yaml", run.path, out=tmp_path / "again")
    with pytest.raises(InputError, match="seedbed convert CONFIG"):
        seedbed.evaluate(model)


@pytest.mark.parametrize("name", [DATA, "vit_adamw/ckpt-2.index", "npz/checkpoint.npz"])
def test_a_changed_byte_is_refused_or_changes_nothing(upstream, tmp_path, name):
    file = shutil.copytree(upstream, tmp_path / "models") / name
    original, target = file.read_bytes(), TargetModel(load_config(NPZ[0], NPZ[1:]).task, {})
    expected = open_checkpoint(str(file)).read_state(target)

    @settings(max_examples=30, derandomize=True, deadline=None, database=None)
    @given(st.randoms(use_true_random=False), st.integers(1, 255))
    def check(random, flip):
        content = bytearray(original)
        content[int(random.random() * (len(content) - 1))] ^= flip
        file.write_bytes(content)
        try:
            found = open_checkpoint(str(file)).read_state(target)
        except InputError:
            return
        np.testing.assert_equal(found._asdict(), expected._asdict())

    check()


def test_an_archive_that_would_fill_the_memory_is_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(file := tmp_path / "large.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("head/kernel.npy", bytes(2**20))
    monkeypatch.setattr("seedbed.devices.host_memory.free", lambda: 2**19)
    with pytest.raises(InputError, match="more than this machine's free memory"):
        seedbed.convert(NPZ[0], file, *NPZ[1:], out=tmp_path / "run")
