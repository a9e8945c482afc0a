"""The options of an ONNX export, and its external data."""

import collections
import json
import shutil

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from rankers import TINY, write_shop
from runs.test_export import IMAGES, inputs_for, untrained

import seedbed
from seedbed.errors import InputError, RunError
from seedbed.exports.onnx import float16
from seedbed.storage.outputs import OutputFile


def operators_in(file):
    return collections.Counter(node.op_type for node in onnx.load(file).graph.node)


def outputs_of(file, inputs):
    session = onnxruntime.InferenceSession(file)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def stored_types(file):
    """The types of the constants that are large enough to be weights."""
    tensors = [x for x in onnx.load(file).graph.initializer if len(x.dims) > 1]
    arrays = map(onnx.numpy_helper.to_array, tensors)
    return {x.dtype.name for x in arrays if x.squeeze().ndim > 1}


@pytest.fixture
def pictures(colours):
    return sorted(colours.glob("test/*/*.png"))


def test_channels_first_needs_no_transpose(trained, pictures, tmp_path):
    last, first = trained.export(tmp_path / "a.onnx"), tmp_path / "b.onnx"
    trained.export(first, channels_first=True)
    assert (operators_in(last)["Transpose"], operators_in(first)["Transpose"]) == (1, 0)
    image = trained.prepare(pictures)["image"]
    expected = outputs_of(last, {"image": image})["logits"]
    found = outputs_of(first, {"image": image.transpose(0, 3, 1, 2)})["logits"]
    np.testing.assert_allclose(found, expected, atol=1e-5)

    nodes = onnx.load(first).graph.node
    convolved = {node.output[0] for node in nodes if node.op_type == "Conv"}
    after = {node.op_type for node in nodes if convolved & set(node.input)}
    assert after <= {"Relu", "Add", "MaxPool"}
    assert all(len(node.input) == 3 for node in nodes if node.op_type == "Conv")


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 0.005), ("int8", 0.05)])
def test_a_lower_precision_stays_near_the_run(
    precision, tolerance, trained, pictures, tmp_path, caplog
):
    file = trained.export(tmp_path / "m.onnx", precision=precision)
    assert stored_types(file) == {precision}
    assert "keeps the top class in 100.0%" in caplog.text
    assert ("examples of the train split" in caplog.text) == (precision == "int8")
    inputs = trained.prepare(pictures)
    expected = outputs_of(trained.export(tmp_path / "exact.onnx"), inputs)["logits"]
    found = outputs_of(file, inputs)["logits"]
    assert found.dtype == np.float32
    assert 0 < np.abs(found - expected).max() < tolerance * np.abs(expected).max()
    assert {x.key: x.value for x in onnx.load(file).metadata_props}["precision"] == precision

    if precision == "int8":
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        onnxruntime.InferenceSession(file, options)
        assert (
            operators_in(tmp_path / "optimised.onnx")["QLinearConv"] == operators_in(file)["Conv"]
        )


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_a_rankers_tables_have_the_lower_precision_too(precision, tmp_path):
    table = write_shop(tmp_path / "shop.csv")
    run = seedbed.train("quick_dlrm", *TINY, data=table, out=tmp_path / "run")
    rows = [{"price": 9.0, "city": x, "user_id": "3", "day": "2024-03-02"} for x in ("Oslo", "Rom")]
    file = run.export(tmp_path / "m.onnx", precision=precision)
    graph = onnx.load(file).graph
    tables = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    found = {
        onnx.numpy_helper.to_array(x).dtype.name for x in graph.initializer if x.name in tables
    }
    assert precision in found
    expected = [each["score"] for each in run.predict(rows)]
    assert outputs_of(file, run.prepare(rows))["score"] == pytest.approx(expected, abs=0.01)


def test_an_overflow_in_float16_is_refused(trained, tmp_path, monkeypatch):
    def overflowing(graph, weights):
        next(node for node in graph.nodes if node.operator == "Conv").inputs[1] *= 1e9
        float16.to_float16(graph, weights)

    monkeypatch.setattr(float16, "_LARGEST", np.inf)
    monkeypatch.setattr("seedbed.exports.onnx.precision.to_float16", overflowing)
    with np.errstate(over="ignore"), pytest.raises(RunError, match="not finite in float16"):
        trained.export(tmp_path / "m.onnx", precision="float16")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["YOLO", *(pytest.param(x, marks=pytest.mark.slow) for x in ("RetinaNet", "DETR"))]
)
def test_without_nms_the_best_candidate_is_the_first_detection(name, tmp_path):
    run = untrained(name, tmp_path, "task.detections.min_score=0")
    file, inputs = run.export(tmp_path / "all.onnx", nms=False), run.prepare(IMAGES)
    assert "NonMaxSuppression" not in operators_in(file)
    found, kept = outputs_of(file, inputs), outputs_of(run.export(tmp_path / "m.onnx"), inputs)
    assert found.keys() == {"boxes", "scores", "size"}
    for n, scores in enumerate(found["scores"]):
        row, label = np.unravel_index(scores.argmax(), scores.shape)
        assert (scores.max(), label) == (pytest.approx(kept["scores"][n, 0]), kept["classes"][n, 0])
        np.testing.assert_allclose(found["boxes"][n, row], kept["boxes"][n, 0], atol=1e-4)


@pytest.mark.slow
def test_a_videos_channels_follow_its_views_in_stablehlo_too(tmp_path):
    run = untrained("video", tmp_path)
    video = run.prepare(inputs_for(run))["image"]
    expected = outputs_of(run.export(tmp_path / "m.onnx"), {"image": video})["logits"]
    file = run.export(tmp_path / "m.stablehlo", channels_first=True)
    found = jax.export.deserialize(file.read_bytes()).call(image=np.moveaxis(video, -1, 2))
    np.testing.assert_allclose(found["logits"], expected, atol=1e-4)
    assert json.loads((tmp_path / "m.stablehlo.json").read_text())["preprocessing"][
        "channels_first"
    ]


@pytest.mark.parametrize(
    ("name", "file", "options", "message"),
    [
        ("ResNet", "m.onnx", {"nms": False}, "only to a single detector"),
        ("Mask R-CNN", "m.onnx", {"nms": False}, "only to a one-stage detector"),
        ("DCN", "m.onnx", {"channels_first": True}, "only to a model of images"),
        ("DCN", "m.onnx", {"precision": "fp16"}, "float16"),
        ("DCN", "m.stablehlo", {"precision": "float16"}, "only to onnx"),
        ("ResNet", "m.safetensors", {"channels_first": True}, "holds no graph"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(name, file, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        untrained(name, tmp_path).export(tmp_path / file, **options)
    assert not (tmp_path / file).exists()


def test_int8_without_data_asks_for_some(trained, colours, tmp_path):
    weights, file = trained.export(tmp_path / "m.safetensors"), tmp_path / "m.onnx"
    with pytest.raises(InputError, match="needs examples to calibrate on"):
        seedbed.export(weights, file, precision="int8")
    assert stored_types(seedbed.export(weights, file, precision="int8", data=colours)) == {"int8"}


def test_large_weights_go_beside_the_model_and_are_replaced_with_it(
    trained, pictures, tmp_path, monkeypatch
):
    def logits_of(file):
        return outputs_of(file, trained.prepare(pictures))["logits"]

    def weights_files():
        return set(tmp_path.glob("*.data"))

    file = tmp_path / "m.onnx"
    expected = logits_of(trained.export(file))
    assert not weights_files()
    monkeypatch.setattr("seedbed.exports.onnx.model.MAX_INLINE_BYTES", 1000)
    monkeypatch.setattr("seedbed.exports.onnx.model._MIN_EXTERNAL_BYTES", 200)
    monkeypatch.setattr("seedbed.exports.onnx.external._MIN_ALIGNED_BYTES", 500)
    trained.export(file)
    (first,) = weights_files()
    onnx.checker.check_model(file)
    np.testing.assert_array_equal(logits_of(file), expected)

    def fail(*_):
        raise OSError("No space left")

    with monkeypatch.context() as patch:
        patch.setattr(OutputFile, "write", fail)
        with pytest.raises(OSError, match="No space"):
            trained.export(file, precision="float16")
    assert set(tmp_path.iterdir()) == {file, first}
    np.testing.assert_array_equal(logits_of(file), expected)

    copy = shutil.copy(file, tmp_path / "copy.onnx")
    trained.export(file, precision="int8")
    assert not np.array_equal(logits_of(file), expected)
    np.testing.assert_array_equal(logits_of(copy), expected)

    monkeypatch.undo()
    trained.export(file)
    assert weights_files() == {first}
