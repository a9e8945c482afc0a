"""Checkpoints that AXLearn's `Checkpointer` wrote, whole and damaged."""

import json
import shutil

import numpy as np
import pytest
import tensorstore
from axlearn_runs import axlearn_runs
from support import logged, reference, run_cli, saved_steps

import seedbed
from seedbed.errors import InputError, UnsupportedError
from seedbed.pretrained.formats.axlearn_store import ArrayStore
from seedbed.pretrained.opening import open_checkpoint

STEP = "checkpoints/step_00000002"
TABLE = "model/decoder/emb/token_emb/weight"


@pytest.fixture(scope="module")
def runs(made_once):
    return axlearn_runs(made_once)


@pytest.fixture
def step(runs, tmp_path):
    """A copy of the step's folder, which a test may damage."""
    return shutil.copytree(runs / "fuji_v2" / STEP, tmp_path / "old" / STEP)


def edit_json(file, change):
    file.write_text(json.dumps(change(json.loads(file.read_text()))))


def in_chunks(step):
    """Writes the table again in four chunks, as four devices would have."""
    values = ArrayStore(step).read(TABLE)
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(step / "gda" / TABLE)}}
    spec["metadata"] = {"shape": [12, 8], "chunks": [6, 4], "dtype": "<f4"}
    tensorstore.open(spec, create=True, delete_existing=True).result().write(values).result()
    return values


def test_a_converted_language_model_scores_as_in_axlearn_and_trains_on(runs, tmp_path):
    tokens = np.random.default_rng(0).integers(1, 12, (2, 8), np.int32)
    (tmp_path / "data").mkdir()
    for split in ("train", "validation"):
        np.save(tmp_path / f"data/{split}.npy", tokens)
    ids = "task.tokens={type: ids, length: 8, start_id: 1}"
    folder, data, out = runs / "fuji_v2", tmp_path / "data", tmp_path / "run"
    run = seedbed.convert(folder / "config.txt", folder, ids, data=data, out=out)
    case = reference("axlearn_models")["cases"]["fuji_v2"]
    assert run.evaluate(split="validation")[0]["loss"] == pytest.approx(
        case["saved"]["loss"], abs=1e-4
    )
    assert saved_steps(out) == [2]
    seedbed.train(out / "config.yaml", "log.every=1", out=out)
    assert [row["step"] for row in logged(out, "train")] == [3, 4, 5]


def test_init_weights_takes_a_resnets_backbone_from_its_average(runs, tmp_path):
    folder = runs / "resnet_ema"
    settings = [f"init.weights={folder}", "init.part=backbone", "task.num_classes=3", "ema=null"]
    settings += ["optimizer.frozen=[backbone]", "eval.sets={}"]
    run = seedbed.train(folder / "config.txt", *settings, fake_data=True, stop_at=1, out=tmp_path)
    expected = ArrayStore(folder / STEP).read("learner/ema/ema/backbone/stem/conv1_c/weight")
    np.testing.assert_array_equal(run.model.backbone.stem.conv3.kernel[...], expected)


@pytest.mark.parametrize("inside", ["", "checkpoints", STEP, f"{STEP}/index"])
def test_any_folder_on_the_way_gives_the_last_complete_step(step, inside):
    for name in ("step_00000001", "step_00000003"):
        shutil.copytree(step, step.with_name(name))
    (step.with_name("step_00000003") / "index").unlink()
    assert open_checkpoint(str(step.parents[1] / inside))._folder == step


def test_an_array_in_several_chunks_is_read_whole(step):
    values = in_chunks(step)
    np.testing.assert_array_equal(ArrayStore(step).read(TABLE), values)


def test_a_scalar_is_read(step):
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(step / "gda/model/gain")}}
    tensorstore.open(spec, create=True, shape=(), dtype=np.float32).result().write(3).result()
    listing("model/gain", "()")(step)
    assert ArrayStore(step).read("model/gain") == 3


def cut(file):
    file.write_bytes(file.read_bytes()[:-20])


def without_a_chunk(step):
    in_chunks(step)
    (step / "gda" / TABLE / "1.0").unlink()


def listing(name, shape="(2,)"):
    entry = [name, {"dtype": "float32", "shape": shape}]
    return lambda step: edit_json(step / "index", lambda index: [*index, entry])


def stating(**metadata):
    return lambda step: edit_json(step / "gda" / TABLE / ".zarray", lambda old: old | metadata)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda step: (step / "index").unlink(), "cut short or damaged: it has no index"),
        (lambda step: cut(step / "index"), "cut short or damaged: its index is not a JSON list"),
        (lambda step: cut(step / "gda" / TABLE / "0.0"), f"cut short or damaged: gda/{TABLE}"),
        (lambda step: shutil.rmtree(step / "gda/learner"), "cut short or damaged: gda/learner/"),
        (without_a_chunk, "cut short or damaged: .*/1.0 is missing"),
        (stating(shape=[12, 9]), "cut short or damaged"),
        (stating(chunks=[10**9, 10**9]), "cut short or damaged"),
        (listing("model/../../../other/weight"), "not a path inside it"),
        (listing("/model/weight"), "not a path inside it"),
        (listing("model/file://other"), "not a path inside it"),
        (listing("model/huge", f"({10**9}, {10**9})"), "its arrays take .* Read it on a larger"),
    ],
)
def test_damage_is_named_and_leaves_no_run(runs, step, tmp_path, damage, message):
    damage(step)
    with pytest.raises(InputError, match=message):
        seedbed.convert(runs / "fuji_v2/config.txt", step, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_arrays_metadata_cannot_name_another_folder(step):
    other = shutil.copytree(step / "gda" / TABLE, step.parent / "other")
    (step / "gda" / TABLE / "0.0").unlink()
    stating(kvstore={"driver": "file", "path": str(other)}, path=str(other))(step)
    with pytest.raises(InputError, match="cut short or damaged"):
        ArrayStore(step).read(TABLE)


@pytest.mark.parametrize(
    ("config", "checkpoint"),
    [
        ("fuji_v2", "fuji_v3"),
        ("fuji_v2", "gala"),
        ("fuji_v2", "honeycrisp"),
        ("gala", "resnet"),
        ("resnet", "gspmd"),
        ("resnet", "resnet_ema"),
    ],
)
def test_another_models_checkpoint_is_named_and_leaves_no_run(runs, tmp_path, config, checkpoint):
    result = run_cli(
        "convert", runs / config / "config.txt", runs / checkpoint, "--out", tmp_path / "run"
    )
    assert result.returncode == 2
    assert "is a checkpoint of another model" in result.stderr
    assert not (tmp_path / "run").exists()


def test_orbax_is_refused_by_name(runs, tmp_path):
    (tmp_path / STEP).mkdir(parents=True)
    (tmp_path / STEP / "_CHECKPOINT_METADATA").write_text("{}")
    with pytest.raises(UnsupportedError, match="OrbaxCheckpointer"):
        seedbed.convert(runs / "fuji_v2/config.txt", tmp_path, out=tmp_path / "run")
