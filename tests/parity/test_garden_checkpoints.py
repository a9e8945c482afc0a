"""Checkpoints that Model Garden's trainer wrote, converted into runs. See garden_writer.py."""

import jax
import numpy as np
import pytest
from parity.packed_checkpoints import probed, seeded, unpack
from support import TESTS

import seedbed
from seedbed.checkpoints.state import weights_in
from seedbed.devices.mesh import Layout
from seedbed.experiment.folder import RunFolder
from seedbed.nn import Mode
from seedbed.pretrained.formats.tensor_bundle import TensorBundle
from seedbed.training.initial import initial_weights
from seedbed.training.step import StepInputs, TrainStep

FOLDER = TESTS / "parity/reference/garden_checkpoints"
QUICK = ("resnet", "retinanet", "yolo_tiny", "dlrm", "dcn", "vit_adamw", "vit_new_adam")
CASES = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name in sorted(file.name.removesuffix(".json.xz") for file in FOLDER.iterdir())
]


def converted(name, folder, *overrides):
    """The run, and what upstream computed from the checkpoint."""
    case = unpack(FOLDER / f"{name}.json.xz", folder / "model")
    overrides = [*case["overrides"], *overrides]
    if "batch" in case:  # A ranker needs a sample of its table.
        columns = (case["batch"][key] for key in ("label", "numbers", "codes"))
        rows = [[label, *numbers, *codes] for label, numbers, codes in zip(*columns, strict=True)]
        (table := folder / "day_0.tsv").write_text(
            "".join("\t".join(map(str, row)) + "\n" for row in rows)
        )
        overrides += ["task.columns.prepared=true", f"task.train_data.input_path={table}"]
    config = folder / "model/params.yaml"
    run = seedbed.convert(config, folder / "model", *overrides, out=folder / "run")
    return run, case


def batch_of(case, task):
    if "batch" in case:
        types = {"numbers": np.float32, "codes": np.uint32, "label": np.float32}
        batch = {name: np.array(x, types[name]) for name, x in case["batch"].items()}
    else:
        mean, deviation = 255 * np.float32([task.image.mean, task.image.std])
        batch = {name: np.stack([x, x]) for name, x in task.build().blank_example().items()}
        batch["image"] = seeded(0, case["shape"], 1.0) * deviation + mean
        batch["label"] = np.int32(case["labels"])
    size = len(batch["label"])
    return batch | {"valid": np.ones(size, bool), "id": np.arange(size)}


def evaluator(train_step, names):
    """A function from a state to the outputs with these names, in upstream's units."""
    task = train_step.task

    @jax.jit
    def outputs(weights, batch):
        rows = {path: weights.params[path][ids] for path, ids in task.lookups(batch).items()}
        model = train_step.blueprint.assemble(weights.params | rows, weights.buffers)
        found = task.forward(model, batch, Mode(False, jax.random.key(0), batch["id"]))
        if "probabilities" in names:
            return {"probabilities": task.predictions(found, batch)["score"]}
        if "boxes" in names:
            found = task.predictions(found, batch)
            units = {"boxes": max(batch["image"].shape[1:3]), "masks": 255}
            return {name: found[name] / units.get(name, 1) for name in names}
        return found._asdict() if "codes" in names else {"logits": found}

    return outputs


def assert_outputs(found, expected):
    for name, values in expected.items():
        tolerance = 1 / 255 if name == "masks" else 1e-4  # Seedbed's masks are bytes.
        np.testing.assert_allclose(probed(found[name]), values, 0, tolerance, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_a_checkpoint_gives_upstreams_outputs_and_next_steps(name, tmp_path):
    run, case = converted(name, tmp_path)
    assert run.step == case["step"]
    folder = RunFolder(run.path)
    # Only the data order and the classes' names are left behind.
    assert len([x for x in folder.read_conversion().not_carried if "no classes" not in x]) == 1

    experiment = run.config.replace(train=run.config.train.replace(precision="float32"))
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    state = train_step.restored_state(folder.read_checkpoint("last").arrays)
    batch, outputs = batch_of(case, experiment.task), evaluator(train_step, case["outputs"])
    assert_outputs(outputs(state.averaged(), batch), case["outputs"])
    # If the input faded on its way, the first layers could be mixed up unnoticed.
    assert np.ptp(next(iter(case["outputs"].values())), axis=0).max() > 1e-3

    if "losses" not in case:
        return
    step, clock, losses = jax.jit(train_step.step), experiment.clock(), []
    for done in range(run.step, run.step + 3):
        inputs = StepInputs(
            done,
            experiment.schedule.rate(done, clock),
            experiment.ema.decay_at(done, clock) if experiment.ema else 0.0,
            experiment.optimizer.warmup_at(done, experiment.schedule, clock),
            experiment.embedding_schedule.rate(done, clock),
        )
        state, measured = step(state, batch, np.zeros(2, np.uint32), inputs)
        losses.append(sum(measured.terms.values()))
    np.testing.assert_allclose(losses, case["losses"], atol=1e-4)
    assert_outputs(outputs(state.averaged(), batch), case["outputs_after"])


def test_a_dynamic_loss_scale_goes_on(tmp_path):
    run, _ = converted("vit_loss_scale", tmp_path)
    arrays = RunFolder(run.path).checkpoints.newest().arrays
    assert (arrays["loss_scale/scale"], arrays["loss_scale/good_steps"]) == (32768, 2)


@pytest.mark.parametrize("prefix", ["best_ckpt-1", "average_weights-2"])
def test_the_weights_and_averages_of_an_evaluations_checkpoint_change_back(prefix, tmp_path):
    run, _ = converted("vit_adamw", tmp_path)
    for file in (tmp_path / "model").glob("ckpt-2.*"):
        file.rename(file.with_stem(prefix))
    config = run.path / "config.yaml"
    swapped = seedbed.convert(config, tmp_path / "model", out=tmp_path / "swapped")
    usual, found = (RunFolder(x.path).checkpoints.newest().arrays for x in (run, swapped))
    assert (usual["params/head/bias"] != usual["ema/head/bias"]).all()
    np.testing.assert_array_equal(found["params/head/bias"], usual["ema/head/bias"])
    np.testing.assert_array_equal(found["ema/head/bias"], usual["params/head/bias"])


@pytest.mark.parametrize("name", ["retinanet", "yolo_tiny"])
def test_init_weights_takes_a_detector_whole_or_by_part(name, tmp_path):
    run, _ = converted(name, tmp_path)
    saved = weights_in(RunFolder(run.path).checkpoints.newest().arrays, averaged=False)
    prefixes = {"all": "", "backbone": "backbone/", "backbone_and_neck": ("backbone/", "neck/")}
    for part, prefix in prefixes.items():
        init = run.config.init.replace(weights=str(tmp_path / "model"), part=part)
        loaded = initial_weights(run.config.replace(init=init), run.predictor.network.blueprint)
        np.testing.assert_equal(loaded, {k: x for k, x in saved.items() if k.startswith(prefix)})


def test_a_table_that_was_saved_in_shards_is_joined():
    bundle = TensorBundle(TESTS / "parity/reference/garden_sharded/table.index")
    (key,) = bundle.keys
    np.testing.assert_array_equal(bundle.read(key), np.arange(600).reshape(300, 2))
