"""Converters that an installed package adds: the one in examples/, and some of other tasks."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from scipy import signal, special
from support import HUB, TESTS, blueprint_of, run_cli

import seedbed
from seedbed.errors import SeedbedError, UnsupportedError
from seedbed.pretrained import HubConverter
from seedbed.resolve.experiment import load_config
from seedbed.training.initial import initial_weights


class StatedTask(HubConverter):
    """Takes a whole task from config.json, and tensors whose paths are written with dots."""

    model_types = ("stated",)

    def task(self, repository):
        return json.loads(repository.file("config.json").read_text())["task"]

    def convert(self, tensors):
        return {name.replace(".", "/"): tensor for name, tensor in tensors.items()}


def declare_converter(folder, target):
    """Writes the metadata that pip leaves when it installs a package with a converter."""
    metadata = folder / "lab-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[seedbed.converters]\nlab = {target}\n")
    return folder


def publish(folder, config, tensors):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def publish_untrained(folder, experiment):
    """Publishes the experiment's model in the form that `StatedTask` reads."""
    params, buffers = blueprint_of(experiment).initial(seed=7)
    arrays = {path: np.asarray(array) for path, array in (params | buffers).items()}
    tensors = {path.replace("/", "."): array for path, array in arrays.items()}
    publish(folder, {"model_type": "stated", "task": experiment.task.to_tree()}, tensors)
    return arrays


@pytest.fixture
def installed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(declare_converter(tmp_path / "site", f"{__name__}:StatedTask"))


@pytest.fixture
def photo(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_a_detector_loads_whole_and_predicts(installed, photo, tmp_path):
    small = ["task.backbone.width=4", "task.neck.width=8", "task.image.size=32"]
    detections = "task.detections={min_score: 0.0, count: 3}"
    experiment = load_config("quick_retinanet", [*small, detections, "task.classes=[cat, dog]"])
    arrays = publish_untrained(tmp_path / "detector", experiment)
    assert "head/kernel" not in arrays

    (result,) = seedbed.predict(tmp_path / "detector", [photo])
    assert len(result["detections"]) == 3
    assert {each["label"] for each in result["detections"]} <= {"cat", "dog"}

    overrides = [f"init.weights={tmp_path / 'detector'}", "task.classes=[dog, cat]"]
    fine_tuning = load_config("quick_retinanet", overrides)
    assert fine_tuning.task.neck.width == 8
    loaded = initial_weights(fine_tuning, blueprint_of(fine_tuning))
    assert loaded.keys() == arrays.keys()
    scores = "per_class/scores/kernel"
    np.testing.assert_array_equal(loaded[scores][..., 1], arrays[scores][..., 2])


def test_a_config_cannot_name_a_module_that_came_with_the_model(installed, tmp_path):
    task = {"type": "classification", "classes": ["a", "b"], "backbone": {"type": "theirs:Net"}}
    model = publish(tmp_path / "model", {"model_type": "stated", "task": task}, {})
    code = "import seedbed\nopen('imported', 'w').close()\nclass Net: ...\n"
    (model / "theirs.py").write_text(code)
    result = run_cli("predict", ".", "photo.png", cwd=model)
    assert (result.returncode, "--trust-code" in result.stderr) == (2, True)
    assert not (model / "imported").exists()


def test_the_working_directory_adds_no_converter(tmp_path, monkeypatch):
    model = publish(tmp_path / "model", {"model_type": "stated"}, {})
    monkeypatch.syspath_prepend(declare_converter(model, f"{__name__}:StatedTask"))
    monkeypatch.chdir(model)
    with pytest.raises(UnsupportedError, match=r"model_type is 'stated'.*has a converter"):
        seedbed.load(model)


@pytest.mark.parametrize("target", ["no_such_module:Converter", "builtins:dict"])
def test_a_broken_converter_is_reported_and_blocks_no_other(target, tmp_path, monkeypatch, caplog):
    monkeypatch.syspath_prepend(declare_converter(tmp_path, target))
    assert len(seedbed.load(HUB / "vit").labels) == 4
    assert f"The converter {target} is skipped" in caplog.text


def test_a_bare_file_that_no_converter_knows_does_not_fit(tmp_path):
    safetensors.numpy.save_file({"trunk.0.weight": np.ones(2, np.float32)}, tmp_path / "weights")
    experiment = load_config("digits", ["task.num_classes=3", f"init.weights={tmp_path}/weights"])
    with pytest.raises(SeedbedError, match="does not fit the model"):
        initial_weights(experiment, blueprint_of(experiment))


def plainnet_probabilities(tensors, image):
    """Computes what PyTorch would for a PlainNet of one layer, in PyTorch's own layouts."""
    padded = np.pad(image.transpose(2, 0, 1) / 255, [(0, 0), (1, 1), (1, 1)])
    kernels = tensors["features.0.conv.weight"]
    maps = np.stack([signal.correlate(padded, each, "valid")[0, ::2, ::2] for each in kernels], -1)
    maps -= tensors["features.0.bn.running_mean"]
    maps /= np.sqrt(tensors["features.0.bn.running_var"] + 1e-5)
    maps = maps * tensors["features.0.bn.weight"] + tensors["features.0.bn.bias"]
    features = np.maximum(maps, 0).mean((0, 1))
    return special.softmax(tensors["classifier.weight"] @ features + tensors["classifier.bias"])


@pytest.mark.slow
def test_the_examples_converter_serves_predict_and_init_weights(photo, tmp_path):
    package = shutil.copytree(TESTS.parent / "examples", tmp_path / "package")
    install = ("install", "--quiet", "--no-deps", "--target", tmp_path / "site", package)
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    python_path = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": os.pathsep.join(python_path)}}

    rng = np.random.default_rng(0)
    shapes = {"features.0.conv.weight": (4, 3, 3, 3), "classifier.weight": (3, 4)}
    shapes |= {"classifier.bias": (3,), "features.0.bn.num_batches_tracked": (1,)}
    for name in ("weight", "bias", "running_mean", "running_var"):
        shapes[f"features.0.bn.{name}"] = (4,)
    tensors = {name: rng.uniform(0.1, 0.5, size).astype("f4") for name, size in shapes.items()}
    labels = ["ring", "disc", "cross"]
    config = {"model_type": "plainnet", "width": 4, "depth": 1, "image_size": 16, "labels": labels}
    publish(tmp_path / "model", config, tensors)

    result = run_cli("predict", "model", photo, "--json", **options)
    assert result.returncode == 0, result.stderr
    found = {each["label"]: each["score"] for each in json.loads(result.stdout)["top"]}
    expected = plainnet_probabilities(tensors, np.asarray(Image.open(photo)))
    np.testing.assert_allclose([found[label] for label in labels], expected, atol=1e-4)

    result = run_cli(
        "train", "digits", "init.weights=model", "train.steps=1", "--out", "run", **options
    )
    assert result.returncode == 0, result.stderr
    assert "task.backbone.type=shapes_lab.backbone:PlainNet" in result.stderr
    assert "Loaded 5 tensors" in result.stderr
