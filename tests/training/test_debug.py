"""`seedbed debug`, `train --eager`, and JAX's own debugging options."""

import json
import shlex
import shutil
import traceback

import faulty
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_cli, visible_devices

import seedbed
from seedbed.debugging.examples import MAX_EXAMPLES, find_culprits
from seedbed.debugging.interpreter import Interpreter, Tracked
from seedbed.debugging.sites import Scope
from seedbed.errors import InputError
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.recovery import DivergedError

CONFIG = "faulty:experiment"
BLANK = 41


def diverged(run, *overrides, config=CONFIG):
    with pytest.raises(DivergedError) as caught:
        seedbed.train(config, *overrides, out=run)
    return caught.value


def files_of(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def losses(run):
    return [json.loads(row)["loss"] for row in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.smoke
@pytest.mark.parametrize("fault", ["forward", "gradient"])
def test_it_names_the_layer_and_the_line(tmp_path, fault):
    # The first setting runs a copy of the backbone, and the second puts the line inside a loop.
    harder = {"forward": "task.spectral_norm.bound=6", "gradient": "train.microbatches=2"}
    diverged(tmp_path, f"task.backbone.fault={fault}", harder[fault])
    found = seedbed.debug(tmp_path)
    assert (found.step, found.phase, found.layer) == (1, fault, "backbone/gates/1")
    assert (found.line.file, found.line.number) == (faulty.__file__, faulty.line_of(fault))
    assert found.fails_on_any_batch
    if fault == "forward":
        assert found.operation == "log"
        assert found.inputs[0].minimum < 0
        assert found.output.nans > 0


def test_the_command_in_the_message_names_a_bad_record(tmp_path):
    run = tmp_path / "my run"
    error = diverged(run, f"data.train.blank={BLANK}")
    assert error.divergence.step > 3, "the replay must start at a checkpoint, and take steps"
    program, *command = shlex.split(str(error).splitlines()[-1])
    assert program == "seedbed"
    before = files_of(run)
    found = json.loads(run_cli(*command, "--json").stdout)
    place = faulty.Noise().open().place(BLANK)
    assert (found["step"], found["phase"]) == (error.divergence.step, "forward")
    assert (found["examples"], found["examples_are_all"]) == ([place], True)
    assert found["line"]["number"] == faulty.line_of("blank image")
    assert found["inputs"][1]["minimum"] == 0
    assert files_of(run) == before

    assert seedbed.debug(run, "data.train.blank=null").finding is None
    with pytest.raises(InputError, match=r"log\.every: `debug` does not read this"):
        seedbed.debug(run, "log.every=5")


def test_it_explains_a_divergence_that_the_run_recovered_from(tmp_path):
    overrides = (f"data.train.blank={BLANK}", "recovery.max_retries=3", "train.steps=8")
    seedbed.train(CONFIG, *overrides, out=tmp_path)
    text = run_cli("debug", tmp_path).stdout
    assert f"faulty.py:{faulty.line_of('blank image')}" in text
    assert text.count(faulty.Noise().open().place(BLANK)) == 1


def test_a_nan_in_the_data_is_told_apart_on_several_devices(tmp_path):
    overrides = ("data.train.odd={7: nan}", "train.microbatches=2")
    with visible_devices(2):
        diverged(tmp_path, *overrides, config="outside:ratings")
        found = seedbed.debug(tmp_path)
    assert (found.phase, found.argument) == ("data", "rating")
    assert found.line.file.endswith("outside.py")
    assert len(found.examples) == 1
    assert "7" in found.examples[0]


def test_a_bad_update_is_found_before_the_step_that_shows_it(tmp_path):
    overrides = ("schedule.learning_rate=3e38", "data.train.odd={0: 1e6, 1: 1e6, 2: 1e6, 3: 1e6}")
    error = diverged(tmp_path, *overrides, config="outside:ratings")
    found = seedbed.debug(tmp_path)
    assert found.step < error.divergence.step
    assert (found.phase, found.line) == ("update", None)


def test_a_layer_of_a_stack_is_named_as_itself(tmp_path):
    tiny = ("task.model.depth=3", "task.model.width=8", "task.model.mlp_width=8", "train.steps=2")
    (tmp_path / "text.txt").write_text("".join(f"{n} green bottles\n" for n in range(200)))
    options = {"data": tmp_path / "text.txt", "out": tmp_path / "run"}
    seedbed.train("quick_gpt", *tiny, stop_at=1, **options)
    folder = RunFolder(tmp_path / "run")
    checkpoint = folder.read_checkpoint("last")
    arrays = {name: np.array(x) for name, x in checkpoint.arrays.items()}
    arrays["params/blocks/block1/mlp/hidden/kernel"][:] = np.resize([3e38, -3e38], (8, 1))
    shutil.rmtree(folder.checkpoints.folder)
    folder.checkpoints.save(checkpoint._replace(arrays=arrays))
    with pytest.raises(DivergedError):
        seedbed.train("quick_gpt", *tiny, **options)
    found = seedbed.debug(tmp_path / "run")
    assert (found.phase, found.layer) == ("forward", "blocks/block1/mlp/hidden")
    assert found.largest_weight[0] == "blocks/block1/mlp/hidden/kernel"


def test_a_sound_run_has_nothing_to_debug(tmp_path):
    seedbed.train("outside:ratings", out=tmp_path)
    with pytest.raises(InputError, match="has not diverged"):
        seedbed.debug(tmp_path)


def test_origins_pass_through_loops_and_branches():
    def function(x):
        def shrink(y):
            return jax.lax.cond(y[0] > 0, lambda: jnp.log(y), lambda: jnp.sqrt(y))

        return jax.vmap(lambda y: jax.lax.while_loop(lambda z: z[0] < 99, shrink, y))(x)

    x = jnp.array([[100.0], [2.0]])
    (output,) = Interpreter().run(jax.make_jaxpr(function)(x), [Tracked(x)], Scope())
    np.testing.assert_array_equal(output.value, function(x))
    assert output.origin.operation == "sqrt"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(2, 40).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1)))))
def test_the_search_finds_exactly_the_bad_rows(case):
    size, bad = case
    batch, other = {"id": np.arange(size)}, {"id": np.arange(size) + size}
    found = find_culprits(batch, [other], lambda tried: not bad.isdisjoint(tried["id"]))
    assert found.rows == sorted(bad)[:MAX_EXAMPLES]
    assert found.are_all == (0 < len(bad) <= MAX_EXAMPLES)


def test_a_bad_row_is_found_when_every_batch_has_it():
    batch = {"id": np.arange(7)}
    assert find_culprits(batch, [batch], lambda tried: 2 in tried["id"]).rows == [2]


@pytest.mark.smoke
def test_eager_training_prints_values_and_takes_the_same_steps(tmp_path):
    eager = run_cli(
        "train",
        CONFIG,
        "task.backbone.fault=print",
        "--stop-at=3",
        "--eager",
        "--out",
        tmp_path / "a",
    )
    assert eager.stdout.count("largest pixel 1.0 of 8") == 3
    seedbed.train(CONFIG, out=tmp_path / "b", stop_at=3)
    np.testing.assert_allclose(losses(tmp_path / "a"), losses(tmp_path / "b"), rtol=1e-4)


def test_jax_disable_jit_trains_eagerly(tmp_path):
    with visible_devices(2), jax.disable_jit():
        seedbed.train("outside:ratings", "train.steps=2", out=tmp_path)
    assert json.loads((tmp_path / "environment.json").read_text())["eager"]


def test_jax_debug_nans_shows_the_users_line(tmp_path):
    with jax.debug_nans(True), pytest.raises(FloatingPointError) as caught:
        seedbed.train(CONFIG, f"data.train.blank={BLANK}", out=tmp_path)
    lines = [(x.filename, x.lineno) for x in traceback.extract_tb(caught.value.__traceback__)]
    assert (faulty.__file__, faulty.line_of("blank image")) in lines
