"""Checkpoints that Trax 1.4.1 wrote, with its `config.gin`, against its logits and next steps."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sequences import logits_of, mode_for
from support import TESTS, blueprint_of, reference

import seedbed
from seedbed.experiment.folder import RunFolder
from seedbed.nn import Blueprint
from seedbed.pretrained.loading import load_weights
from seedbed.tasks.sequence.fixed_base import BASES, DIGITS, FixedBase
from seedbed.tasks.sequence.positions import Extent

FOLDERS = TESTS / "parity" / "reference" / "trax_checkpoints"
TRAX = reference("trax_checkpoints")
TOKENS = np.array(TRAX["tokens"], np.int32)


def assert_logits(name, step, experiment, params):
    found = logits_of(blueprint_of(experiment), params, jnp.array(TOKENS[:1]))[0]
    assert_allclose(found, TRAX["first_row_logits"][name][str(step)], atol=1e-4, rtol=0)


def stored_params(run, step):
    arrays = RunFolder(run).read_checkpoint(step).arrays
    prefix = "params/"
    return {
        k.removeprefix(prefix): np.asarray(x) for k, x in arrays.items() if k.startswith(prefix)
    }


@pytest.mark.parametrize("name", list(TRAX["first_row_logits"]))
def test_a_converted_checkpoint_gives_upstreams_logits_and_next_steps(name, tmp_path):
    np.save(data := tmp_path / "train.npy", TOKENS)
    given = (f"data.train={{type: token_arrays, files: [{data}]}}", "train.batch_size=3")
    folder, out = FOLDERS / name, tmp_path / "run"
    run = seedbed.convert(folder / "config.gin", folder, *given, out=out, as_upstream=True)
    assert_logits(name, 3, run.config, stored_params(out, 3))
    _, *gaps = reversed(RunFolder(out).read_conversion().not_carried)
    assert not gaps
    if "fixed_base" not in name:  # It trains at random offsets.
        seedbed.train(out / "config.yaml", out=out)
        assert_logits(name, 6, run.config, stored_params(out, 6))


def test_init_weights_takes_any_file_of_a_checkpoint():
    name = "transformer_adam_loop"
    for file in ("model.pkl.gz", "model.weights.npy.gz"):
        override = f"train.init_checkpoint='{FOLDERS / name / file}'"
        experiment = seedbed.import_config(FOLDERS / name / "config.gin", override).experiment
        params = load_weights(experiment.init, experiment.task, blueprint_of(experiment), 0)
        assert_logits(name, 3, experiment, params)


def digit_encoding(weights=None):
    blueprint = Blueprint(lambda rngs: FixedBase().build(8, Extent.flat(4)))
    return blueprint.assemble(blueprint.initial(0)[0] | (weights or {}), {})


def test_fixed_base_positions_far_from_the_start():
    case = TRAX["far_positions"]
    digits = np.float32(case["digits"])
    weights = {
        f"base{base}_digit{digit}": digits[n, digit]
        for n, base in enumerate(BASES)
        for digit in range(DIGITS)
    }
    found = digit_encoding(weights)(case["first"] + jnp.arange(4), mode_for(1))
    assert_allclose(found[0], case["vectors"], atol=1e-5)


def test_fixed_base_positions_move_half_of_the_training_sequences_and_drop_a_few():
    encoding, positions = digit_encoding(), jnp.arange(4)
    trained = np.array(encoding(positions, mode_for(4000, training=True)))
    is_unmoved = np.isclose(trained, encoding(positions, mode_for(1)), atol=1e-9).all((1, 2))
    assert is_unmoved.mean() == pytest.approx(0.495, abs=0.03)
    assert (trained[:, 1:] == 0).all((1, 2)).mean() == pytest.approx(0.01, abs=0.005)
