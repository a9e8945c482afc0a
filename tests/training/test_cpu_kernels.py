"""Which runs use the compiled CPU kernels, and what happens where they cannot be had."""

import json
import logging
import os

import pytest
from support import TINY, approximately, logged, run_cli_process, saved_bytes

import seedbed
from seedbed import kernels
from seedbed.devices.mesh import Layout
from seedbed.kernels import library
from seedbed.resolve.experiment import load_config
from seedbed.training.dispatch import TracedStep
from seedbed.training.step import TrainStep


@pytest.fixture(autouse=True)
def _needs_the_kernels():
    if not kernels.description() and not os.environ.get("CI"):
        pytest.skip("needs a C++ compiler, on x86-64 Linux with AVX2")


def uses_kernels(*overrides):
    experiment = load_config("digits", [*TINY[2:], *overrides])
    experiment = experiment.replace(task=experiment.task.for_fake_data())
    return "ffi_call" in str(
        TracedStep(TrainStep(experiment, Layout(experiment.mesh))).traced.jaxpr
    )


def test_a_users_own_layers_keep_every_kind_of_derivative():
    assert uses_kernels()
    assert not uses_kernels("task.backbone=outside:StockNet")


def test_a_run_without_them_is_the_same_up_to_rounding(tmp_path, monkeypatch):
    seedbed.train("digits", *TINY, out=tmp_path / "with")
    monkeypatch.setenv(library.SWITCH, "0")
    assert not uses_kernels()
    seedbed.train("digits", *TINY, out=tmp_path / "without")
    assert logged(tmp_path / "without") == approximately(logged(tmp_path / "with"), 1e-3)
    recorded = [
        json.loads((tmp_path / name / "environment.json").read_text())["cpu_kernels"]
        for name in ("with", "without")
    ]
    assert "compiler" in recorded[0]
    assert recorded[1] is None


@pytest.mark.parametrize(
    ("compiler", "message"),
    [
        ("no-such-compiler", "there is no C++ compiler"),
        ("c++ -fno-such-option", "could not be built or loaded"),
        ("false", "could not be built or loaded"),
    ],
)
def test_a_missing_or_broken_compiler_is_named(compiler, message, monkeypatch, caplog):
    monkeypatch.setenv("CXX", compiler)
    caplog.set_level(logging.INFO)
    assert library._loaded.__wrapped__() is None
    assert message in caplog.text


@pytest.mark.slow
def test_the_number_of_cores_changes_no_result(tmp_path):
    cores = os.sched_getaffinity(0)
    settings = ("train.steps=3", "train.batch_size=64", "task.image.size=32", "eval.max_examples=8")
    for name, allowed in (("all", cores), ("one", {min(cores)})):
        os.sched_setaffinity(0, allowed)
        try:
            result = run_cli_process("train", "quick_resnet", *settings, "--out", tmp_path / name)
        finally:
            os.sched_setaffinity(0, cores)
        assert result.returncode == 0, result.stderr
    assert saved_bytes(tmp_path / "one") == saved_bytes(tmp_path / "all")
