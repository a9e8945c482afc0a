import json
import re

import jax
import numpy as np
import onnxruntime
import pytest
import safetensors
from detectors import TINY_DETR, TINY_MASK_RCNN, TINY_RETINANET, TINY_VARIANTS, TINY_YOLO
from rankers import TINY_DCN, TINY_DLRM
from sequences import TINY_REFORMER
from support import TINY, TINY_VIT
from tiny_backbones import NARROW_TABLES, TINY_BACKBONES
from videos import TINY_VIDEO

import seedbed
from seedbed.errors import InputError, RunError, UnsupportedError
from seedbed.exports import write_safetensors
from seedbed.exports.onnx.rules import RULES
from seedbed.nn import Blueprint
from seedbed.resolve.experiment import resolve
from seedbed.training.job import fill_in_from_data

_RNG = np.random.default_rng(0)
IMAGES = _RNG.integers(256, size=(3, 20, 28, 3), dtype=np.uint8)
VIDEOS = _RNG.integers(256, size=(3, 9, 10, 12, 3), dtype=np.uint8)
_RESNET_D = (
    "{type: resnet, blocks: [1, 1], width: 4, stem: v1, se_ratio: 0.5, shortcut: average_pool}"
)
MODELS = {
    "ResNet": ("digits", *TINY[2:], f"task.backbone={_RESNET_D}", "task.image.size=15"),
    "multi-label Darknet": (
        *("digits", *TINY[2:], "task.backbone={type: darknet, blocks: [1], width: 8, csp: true}"),
        *("task.multi_label=true", "task.loss=sigmoid_cross_entropy"),
    ),
    "heteroscedastic ViT": (
        *("digits", *TINY[2:], TINY_VIT, "task.backbone.depth=2"),
        "task.heteroscedastic={factors: 2, samples: 5, chunk: 2}",
    ),
    "SNGP BatchEnsemble with Monte Carlo dropout": (
        *("digits", *TINY, "task.gaussian_process.features=8", "task.spectral_norm.bound=1"),
        *("task.batch_ensemble.members=2", "task.backbone.stochastic_depth=0.4"),
        "task.dropout_samples=3",
    ),
    "ConvNeXt": TINY_BACKBONES["ConvNeXt"],
    "DINOv2": TINY_BACKBONES["DINOv2"],
    **NARROW_TABLES,
    "video": TINY_VIDEO,
    "DLRM": TINY_DLRM,
    "DCN": TINY_DCN,
    "Reformer": ("quick_reformer", *TINY_REFORMER),
    "Transformer": ("quick_reformer", *TINY_REFORMER, "task.model.attention=[{type: full}]"),
    "RetinaNet": TINY_RETINANET,
    "Mask R-CNN": (*TINY_MASK_RCNN, "task.box_head.depth=0"),
    "DETR": (*TINY_DETR, "task.detections.iou=1"),
    "DETR with NMS": TINY_DETR,
    "YOLO": (*TINY_YOLO, "task.detections.min_score=0"),
    **TINY_VARIANTS,
}
_MARKS = {
    "ResNet": [pytest.mark.smoke],
    "DCN": [pytest.mark.smoke],
    "multi-label Darknet": [pytest.mark.slow],
    "DLRM": [pytest.mark.slow],
    **{name: [pytest.mark.slow] for name in TINY_VARIANTS},
    **{
        name: [pytest.mark.slow] for name in ("ConvNeXt", "DINOv2", "DETR with NMS", *NARROW_TABLES)
    },
}
EVERY = [
    pytest.param(x, marks=_MARKS.get(x, [pytest.mark.slow, pytest.mark.smoke])) for x in MODELS
]


def untrained(name, folder, *overrides):
    """With weights far enough from their start for every part to matter."""
    config = fill_in_from_data(*resolve(MODELS[name][0], (*MODELS[name][1:], *overrides), None))
    params, buffers = Blueprint(config.task.build().build_model).initial(0)
    rng = np.random.default_rng(1)
    arrays = {k: np.asarray(x) + np.float32(rng.normal(0, 0.1, x.shape)) for k, x in params.items()}
    about = {"config": config.to_yaml(), "step": 1}
    return seedbed.load(write_safetensors(folder / "in.safetensors", arrays | buffers, about))


def inputs_for(run):
    if features := getattr(run.config.task, "features", None):
        numbers = {x.name: [0.0, None, 12.5] for x in features.numeric}
        return [
            {k: x[n] for k, x in numbers.items()}
            | {
                x.name: f"{x.codes[-1] if x.frequent and n else n:08x}"
                for x in features.categorical
            }
            for n in range(3)
        ]
    return VIDEOS if run.config.task.type_name() == "video" else IMAGES


def within_1e_4(x):
    if isinstance(x, dict):
        return {name: within_1e_4(each) for name, each in x.items()}
    if isinstance(x, list):
        return list(map(within_1e_4, x))
    return pytest.approx(x, abs=1e-4) if isinstance(x, float) else x


def assert_gives_the_runs_outputs(call, run):
    inputs = inputs_for(run)
    alone = [run.predict(inputs[n : n + 1])[0] for n in range(3)]
    assert alone[0] != alone[1]
    found = call(run.prepare(inputs))
    named = {"tokens" if k == "token_count" else k: x for k, x in found.items() if k != "logits"}
    rows = [{k: np.asarray(x)[n] for k, x in named.items()} for n in range(3)]
    assert [{"index": 0} | run.predictor.network.task.describe(row) for row in rows] == within_1e_4(
        alone
    )
    if run.config.task.type_name() in ("classification", "video"):
        expected = np.concatenate([run.embed(inputs[n : n + 1]) for n in range(3)])
        np.testing.assert_allclose(found["embedding"], expected, atol=1e-4, rtol=1e-4)
    return found


@pytest.mark.parametrize("name", EVERY)
def test_exports_give_the_runs_outputs(name, tmp_path):
    run = untrained(name, tmp_path)
    exported = jax.export.deserialize(run.export(tmp_path / "m.stablehlo").read_bytes())
    found = assert_gives_the_runs_outputs(lambda inputs: exported.call(**inputs), run)
    assert {str(x.shape[0]) for x in exported.in_avals} == {"batch"}
    if name.startswith("SNGP"):  # Its covariance is factored once, by the export.
        assert not re.search("cholesky|potrf|triangular|trsm", exported.mlir_module())
    if name == "Reformer":
        tokens = run.prepare(IMAGES)["tokens"]
        nats = -np.take_along_axis(
            np.array(jax.nn.log_softmax(found["logits"])), tokens[..., None], 2
        )
        assert nats.mean((1, 2)) / np.log(2) == pytest.approx(
            np.array(found["bits_per_token"]), abs=1e-4
        )
    about = json.loads((tmp_path / "m.stablehlo.json").read_text())
    assert about["labels"] == list(run.labels)
    assert about["inputs"].keys() <= about["preprocessing"].keys()

    if name == "Reformer":
        with pytest.raises(UnsupportedError, match="cannot write as ONNX"):
            run.export(tmp_path / "m.onnx")
        assert not (tmp_path / "m.onnx").exists()
        return
    session = onnxruntime.InferenceSession(run.export(tmp_path / "m.onnx"))
    names = [each.name for each in session.get_outputs()]
    assert_gives_the_runs_outputs(
        lambda x: dict(zip(names, session.run(names, x), strict=True)), run
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["inputs"]) == about["inputs"]


@pytest.mark.slow
def test_a_detector_that_finds_nothing_is_not_called_verified(tmp_path, caplog):
    untrained("YOLO", tmp_path, "task.detections.min_score=0.99").export(tmp_path / "m.onnx")
    assert ("were not compared" in caplog.text, "agrees" in caplog.text) == (True, False)


def test_a_safetensors_export_stands_in_for_its_run(trained, colours, tmp_path):
    file = seedbed.export(trained.path, tmp_path / "model.safetensors")
    exported, picture = seedbed.load(file), colours / "test/red/0.png"
    assert (exported.step, exported.labels) == (60, trained.labels)
    assert exported.predict(picture) == trained.predict(picture)
    with safetensors.safe_open(file, "numpy") as opened:
        about = json.loads(opened.metadata()["preprocessing"])
    assert about["size"] == list(trained.config.task.image.size)
    with pytest.raises(InputError, match="has one set of weights"):
        seedbed.load(file, step=30)
    with pytest.raises(InputError, match="was not written by `seedbed export`"):
        seedbed.load(write_safetensors(tmp_path / "other.safetensors", {"x": np.ones(2)}, {}))


def test_what_cannot_be_exported_is_refused_and_leaves_no_file(trained, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Did you mean onnx"):
        seedbed.export(trained.path, tmp_path / "m", format="onx")
    with pytest.raises(InputError, match="is a folder"):
        trained.export(tmp_path, "stablehlo")
    with monkeypatch.context() as patch:
        patch.setattr("seedbed.exports.stablehlo.MAX_BYTES", 10)
        with pytest.raises(UnsupportedError, match="Use --format safetensors"):
            trained.export(tmp_path / "m.stablehlo")
    with monkeypatch.context() as patch:
        patch.setattr(
            type(trained.predictor.network.task), "predictions", lambda _, x, batch: {"image": x}
        )
        with pytest.raises(UnsupportedError, match="an input and an output named image"):
            seedbed.export(trained.path, tmp_path / "m.onnx")
    monkeypatch.setitem(RULES, "max", RULES["min"])
    with pytest.raises(RunError, match="differ from the run's"):
        trained.export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
