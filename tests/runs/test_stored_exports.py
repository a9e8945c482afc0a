"""Exports that users already have open, and mean what the runs that they came from do.

Never regenerate `exported/`. Seedbed 0.1 wrote it from the runs in `stored/` and `released/`.
"""

import json
import shutil

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from support import TESTS, approximately

import seedbed
from seedbed.errors import DataError

RUNS = TESTS / "runs"
EXPORTED = RUNS / "exported"
SHOP = RUNS / "released/data/shop.csv"


@pytest.mark.parametrize(
    "name", ["dcn", "mask_rcnn", "reformer", "retinanet", "video", "vit", "yolo"]
)
def test_an_export_has_the_settings_and_the_weights_of_its_run(name):
    export = seedbed.load(EXPORTED / f"{name}.safetensors")
    run = seedbed.load(RUNS / "stored" / name)
    assert (export.config.task, export.labels) == (run.config.task, run.labels)
    assert (export.step, export.weights) == (run.step, run.weights)
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(x.model)) for x in (export, run)))


def beside_its_data(name, folder):
    """Returns a copy of an export whose config names a copy of its training data."""
    data = shutil.copytree(RUNS / "released/data", folder / "data")
    with safetensors.safe_open(EXPORTED / f"{name}.safetensors", "numpy") as file:
        about = file.metadata()
    about["config"] = about["config"].replace("/tmp/data", str(data))
    arrays = safetensors.numpy.load_file(EXPORTED / f"{name}.safetensors")
    safetensors.numpy.save_file(arrays, folder / "model.safetensors", about)
    return folder / "model.safetensors"


@pytest.mark.parametrize("name", ["photos", "table", "text"])
def test_an_export_keeps_its_runs_holdout_and_scores(name, tmp_path):
    stored = json.loads((RUNS / "released" / name / "expected.json").read_text())
    export, expected = beside_its_data(name, tmp_path), stored["scores"]
    (in_place,) = seedbed.evaluate(export)
    (moved,) = seedbed.evaluate(
        export, data=(tmp_path / "data").rename(tmp_path / "moved") / stored["data"]
    )
    for scores in (in_place, moved):
        assert [{key: scores[key] for key in expected}] == approximately([expected], 1e-4)


def test_an_export_chooses_no_other_holdout_once_its_data_has_grown(tmp_path):
    export = beside_its_data("table", tmp_path)
    header, *rows = SHOP.read_bytes().splitlines(keepends=True)
    (tmp_path / "data/shop.csv").write_bytes(b"".join([header, *rows[:20], *rows]))
    with pytest.raises(DataError, match="Which examples were held out is not known"):
        seedbed.evaluate(export)


def test_an_onnx_file_takes_the_inputs_of_today_and_is_replaced_by_its_like(tmp_path):
    model = seedbed.load(EXPORTED / "table.safetensors")
    file = shutil.copy(EXPORTED / "table.onnx", tmp_path)
    inputs = model.prepare(SHOP)
    (before,) = onnxruntime.InferenceSession(file).run(["score"], inputs)
    np.testing.assert_allclose([x["score"] for x in model.predict(SHOP)], before, atol=1e-5)
    (after,) = onnxruntime.InferenceSession(model.export(file)).run(["score"], inputs)
    np.testing.assert_allclose(after, before, atol=1e-5)
