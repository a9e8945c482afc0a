"""Compares a converted run with what upstream computed from the checkpoint, and after it."""

import jax
import numpy as np
from parity.packed_checkpoints import probed, seeded

from seedbed.devices.mesh import Layout
from seedbed.experiment.folder import RunFolder
from seedbed.nn import Mode
from seedbed.tasks.classification.outputs import as_outputs
from seedbed.training.step import StepInputs, TrainStep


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
        return found._asdict() if "codes" in names else {"logits": as_outputs(found).logits}

    return outputs


def assert_outputs(found, expected):
    for name, values in expected.items():
        tolerance = 1 / 255 if name == "masks" else 1e-4  # Seedbed's masks are bytes.
        np.testing.assert_allclose(probed(found[name]), values, 0, tolerance, err_msg=name)


def assert_as_upstream(run, case):
    """Checks the step, the outputs and, if the case has them, three more training steps."""
    assert run.step == case["step"]
    experiment = run.config.replace(train=run.config.train.replace(precision="float32"))
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    state = train_step.restored_state(RunFolder(run.path).read_checkpoint("last").arrays)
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
