"""`check --on`, and the settings that matter only on an accelerator."""

import importlib.metadata
import json
import re
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from compiling import compiled_for_gpus, needs_gpu_compiler
from jax import lax
from support import TINY, run_cli

import seedbed
from seedbed.devices import chips, gpu_compiler
from seedbed.devices.chips import Machine
from seedbed.devices.mesh import Layout
from seedbed.devices.program import Program
from seedbed.errors import InputError
from seedbed.nn.ops import platform
from seedbed.resolve.experiment import load_config
from seedbed.training.dispatch import TracedStep
from seedbed.training.plan import compile_for, planning
from seedbed.training.step import TrainStep

SMALL = ("digits", *TINY, "train.batch_size=64")
ROWS = jax.ShapeDtypeStruct((64, 32), jnp.float32)


@needs_gpu_compiler
@pytest.mark.smoke
def test_the_command_reports_a_machine_that_is_not_here():
    tree = json.loads(run_cli("check", *SMALL, "--on", "h100:64", "--json").stdout)
    assert (tree["fits"], tree["fit"], tree["longest_loop"]) == (True, {}, 0)
    assert tree["mesh"] == {"data": 64, "model": 1}
    assert list(tree["collectives"]) == ["all-reduce"]
    gradients = 4 * tree["parameters"]
    assert gradients <= tree["collectives"]["all-reduce"]["bytes"] < 2 * gradients
    seconds = tree["estimated_seconds"]
    assert seconds["compute"] == pytest.approx(tree["flops_per_step"] / 64 / 494.5e12)
    assert seconds["step"] == max(seconds["compute"], seconds["memory"], seconds["network"])


@needs_gpu_compiler
def test_one_gpu_exchanges_nothing_and_the_bound_is_marked_as_an_estimate():
    text = run_cli("check", *SMALL, "train.steps_per_dispatch=2", "--on", "A100").stdout
    assert "1 x NVIDIA A100 80GB" in text
    assert "Communication  none\nLongest loop   none\n" in text
    assert "a roofline estimate" in text


@needs_gpu_compiler
@pytest.mark.slow
def test_what_fit_would_choose_does_fit(monkeypatch):
    large = ("digits", *TINY, "train.batch_size=65536")
    whole = seedbed.check(*large, on="h200:2").memory_bytes["total"]
    monkeypatch.setitem(chips.CHIPS, "small", chips.CHIPS["h200"]._replace(memory=whole))
    plan = seedbed.check(*large, on="small:2").plan
    assert not plan.fits
    assert plan.fit["train.microbatches"] > 1
    chosen = [f"{key}={value}" for key, value in plan.fit.items()]
    fitted = seedbed.check(*large, *chosen, on="small:2").plan
    assert fitted.fits
    assert fitted.longest_loop == plan.fit["train.microbatches"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h10:8", "Did you mean h100"),
        ("", "there is no chip"),
        *((f"h100:{count}", "must be from 1 to") for count in ("", "0", "-8", "8x8", "9" * 5000)),
    ],
    ids=lambda value: value[:16],
)
def test_a_wrong_machine_is_explained(text, message):
    with pytest.raises(InputError, match=message):
        seedbed.check("digits", on=text)


def test_a_missing_or_mismatched_compiler_gives_its_install_command():
    load = gpu_compiler._compiler.__wrapped__
    with (
        mock.patch("importlib.metadata.version", return_value=jax.__version__),
        mock.patch("importlib.metadata.distribution") as distribution,
    ):
        distribution.return_value.version = "0.1.0"
        with pytest.raises(InputError, match=f"pip install jax-cuda12-pjrt=={jax.__version__}"):
            load()
        distribution.side_effect = importlib.metadata.PackageNotFoundError
        with pytest.raises(InputError, match=r"pip install 'seedbed\[plan\]'"):
            load()


@needs_gpu_compiler
@pytest.mark.smoke
@pytest.mark.slow
def test_a_cpu_run_does_not_load_the_gpu_compiler(monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")
    code = "import seedbed, jax; jax.devices('cpu'); print(open('/proc/self/maps').read())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "jaxlib" in done.stdout
    assert "xla_cuda_plugin" not in done.stdout
    assert "Traceback" not in done.stderr


@needs_gpu_compiler
def test_operations_see_the_planned_chip_and_no_trace_outlives_it():
    seen = []

    @jax.jit
    def look():
        seen.append((platform.target_platform(), platform.compute_capability()))

    for name in ("a100", "h200"):
        with planning(load_config("digits"), Machine.parse(name)):
            look()
    look()
    assert seen == [("gpu", (8, 0)), ("gpu", (9, 0)), ("cpu", None)]


@needs_gpu_compiler
@pytest.mark.smoke
def test_a_collective_counts_once_for_each_trip_of_the_loops_around_it():
    def centre(_, x):
        return jnp.sin(x - x.sum(0))

    def nested(x):
        return lax.fori_loop(0, 5, lambda _, x: lax.fori_loop(0, 7, centre, x), x)

    program = compiled_for_gpus(nested, ROWS)
    assert program.totals() == {"all-reduce": {"count": 35, "bytes": 35 * 32 * 4}}
    assert program.longest_loop == 7

    until = compiled_for_gpus(lambda x: lax.while_loop(lambda x: x.sum() < 9, jnp.exp, x), ROWS)
    assert ([loop.trips for loop in until.loops], until.longest_loop) == ([None], 0)


@needs_gpu_compiler
@pytest.mark.smoke
@pytest.mark.parametrize(
    ("kind", "exchange", "rows"),
    [
        ("all-gather", lambda x: lax.all_gather(x, "data", tiled=True), 64),
        ("reduce-scatter", lambda x: lax.psum_scatter(x, "data", tiled=True), 1),
        ("all-to-all", lambda x: lax.all_to_all(x, "data", 0, 0, tiled=True), 8),
        ("collective-permute", lambda x: lax.ppermute(x, "data", [(0, 1), (1, 0)]), 8),
    ],
)
def test_each_kind_counts_the_bytes_of_its_result(kind, exchange, rows):
    mesh = jax.sharding.AbstractMesh((8,), ("data",), (jax.sharding.AxisType.Auto,))
    function = jax.shard_map(exchange, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P("data"))
    assert compiled_for_gpus(function, ROWS).totals() == {kind: {"count": 1, "bytes": rows * 128}}


def test_of_a_conditional_the_costliest_branch_counts():
    text = """
%cheap (x: f32[2]) -> f32[2] {
  ROOT %a = f32[2]{0} all-reduce(%x)
}
%costly (x: f32[2]) -> f32[2] {
  %b = (bf16[3,4]{1,0}, /*index=1*/pred[5]{0}) all-gather(%x, %y)
}
ENTRY %main (x: f32[2]) -> f32[2] {
  ROOT %c = f32[2]{0} conditional(%i, %x, %x), branch_computations={%cheap, %costly}
}
"""
    assert Program(text).totals() == {"all-gather": {"count": 1, "bytes": 29}}


@needs_gpu_compiler
@pytest.mark.smoke
def test_by_default_no_scatter_on_a_gpu_adds_to_one_place_twice():
    def racing_scatters(*overrides):
        experiment = load_config("outside:ratings", overrides)
        splits = experiment.splits()
        experiment = experiment.replace(task=experiment.task.for_data(splits["train"]))
        lines = compile_for(experiment, "h100:1").program().text.splitlines()
        return [x for x in lines if " scatter(" in x and "unique_indices=true" not in x]

    assert not racing_scatters()
    assert racing_scatters("train.deterministic=false")


@pytest.mark.parametrize("precision", ["default", "high", "highest"])
def test_the_matmul_precision_reaches_both_passes_and_evaluation(precision):
    experiment = load_config("digits", [*TINY, f"train.matmul_precision={precision}"])
    experiment = experiment.replace(task=experiment.task.for_fake_data())
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    with platform.targeting("tpu"):
        step = TracedStep(train_step)
        arguments = (train_step.state_shapes.averaged(), step.batch_shapes, jnp.zeros(2, "uint32"))
        evaluation = train_step.network.eval_step.trace(*arguments)
    for traced in (step.traced, evaluation):
        assert precisions_in(traced.lower().as_text()) == {precision.upper()}


def test_an_export_multiplies_in_true_float32(trained, tmp_path):
    trained.export(tmp_path / "model.stablehlo", "stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    assert precisions_in(exported.mlir_module()) == {"HIGHEST"}


def precisions_in(text):
    products = [x for x in text.splitlines() if re.search(r"\.(dot_general|convolution)\b", x)]
    assert len(products) > 3
    return {(re.findall(r"HIGH(?:EST)?\b", line) or ["DEFAULT"])[0] for line in products}


def test_microbatches_add_no_flops():
    whole, halves = (seedbed.check(*SMALL, f"train.microbatches={n}") for n in (1, 2))
    assert halves.flops_per_step == whole.flops_per_step
