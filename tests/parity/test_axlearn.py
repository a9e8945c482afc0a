"""Each tiny AXLearn run is imported and converted, and must go on exactly as AXLearn's did."""

import jax
import numpy as np
import pytest
from axlearn_runs import axlearn_runs
from support import reference

import seedbed
from seedbed.data.loader import mark_rows
from seedbed.devices.mesh import Layout
from seedbed.nn import Mode
from seedbed.pretrained.opening import open_checkpoint
from seedbed.seeding import key_data
from seedbed.training.conversion import converted
from seedbed.training.step import StepInputs, TrainStep

CASES = reference("axlearn_models")["cases"]


def batch_of(step, task):
    """The batch that the reference script drew for this step."""
    rng = np.random.default_rng(step)
    batch = {name: np.stack([x, x]) for name, x in task.blank_example().items()}
    if "image" in batch:
        batch["image"] = np.float32(rng.normal(size=(2, 32, 32, 3)))
        batch["label"] = rng.integers(5, size=2, dtype=np.int32)
    else:
        batch["tokens"] = rng.integers(1, 12, (2, 8), np.int32)
        batch["weights"] = np.ones((2, 8), np.float32)
    return mark_rows(batch, np.arange(2), np.ones(2, bool))


class Continued:
    """A converted checkpoint, with functions that score it and train it."""

    def __init__(self, folder):
        # The reference's images are already normalised.
        as_they_are = ("task.image.mean=[0, 0, 0]", f"task.image.std={[1 / 255] * 3}")
        overrides = as_they_are if "resnet" in folder.name else ()
        self.experiment = seedbed.import_config(folder / "config.txt", *overrides).experiment
        self.train_step = TrainStep(self.experiment, Layout(self.experiment.mesh))
        self.conversion = converted(self.experiment, open_checkpoint(str(folder)))
        self.state = self.train_step.restored_state(self.conversion.arrays)
        self._outputs = jax.jit(self._logits_and_loss)

    def _logits_and_loss(self, weights):
        network, task = self.train_step.network, self.train_step.task
        batch = batch_of(0, task)
        mode = Mode(False, jax.random.key(0), batch["id"])

        def run(model, batch, mode):
            logits = model(batch["image" if "image" in batch else "tokens"], mode)
            return logits, task.forward(model, batch, mode)

        (logits, outputs), _ = network.forward(weights.params, weights.buffers, batch, mode, run)
        return logits, sum(term.compute() for term in task.loss(outputs, batch).values())

    def assert_gives(self, case, moment):
        kinds = {moment: self.state.weights_with({}), f"{moment}_average": self.state.averaged()}
        for name in kinds.keys() & case.keys():
            logits, loss = self._outputs(kinds[name])
            np.testing.assert_allclose(logits, case[name]["logits"], atol=1e-4)
            assert loss == pytest.approx(case[name]["loss"], abs=1e-4)

    def train(self, steps):
        experiment, clock, losses = self.experiment, self.experiment.clock(), []
        step = jax.jit(self.train_step.step)
        for done in range(self.conversion.step, self.conversion.step + steps):
            decay = experiment.ema.decay_at(done, clock) if experiment.ema else 0.0
            inputs = StepInputs(done, experiment.schedule.rate(done, clock), decay)
            batch = batch_of(done + 1, self.train_step.task)
            self.state, metrics = step(self.state, batch, key_data(0, ""), inputs)
            losses.append(float(sum(metrics.terms.values())))
        return losses


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"gspmd"}))
def test_a_checkpoint_gives_axlearns_outputs_and_its_next_three_steps(name, made_once):
    run = Continued(axlearn_runs(made_once) / name)
    assert run.conversion.step == 2
    run.assert_gives(CASES[name], "saved")
    assert run.train(3) == pytest.approx(CASES[name]["losses"], abs=1e-4)
    run.assert_gives(CASES[name], "last")


def test_adafactors_moments_are_factored_again_by_matrix(made_once):
    """The two runs had the same first gradient, and a nearly equal second one."""
    factored, whole = (
        converted(
            seedbed.import_config(folder / "config.txt").experiment, open_checkpoint(str(folder))
        ).arrays
        for folder in (axlearn_runs(made_once) / name for name in ("gspmd", "gspmd_unfactored"))
    )
    names = [name.removesuffix("/rows") for name in factored if name.endswith("/rows")]
    assert len(names) == 4 * 6 + 1
    for kind, axis in {"rows": -1, "columns": -2}.items():
        found = np.concatenate([factored[f"{name}/{kind}"] for name in names])
        expected = np.concatenate([whole[name].mean(axis) for name in names])
        assert np.median(np.abs(np.log(found / expected))) < 0.2


def test_a_factored_run_gives_axlearns_outputs(made_once):
    Continued(axlearn_runs(made_once) / "gspmd").assert_gives(CASES["gspmd"], "saved")
