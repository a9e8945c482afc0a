"""The tiny mode of `benchmarks/accelerator.py`."""

import importlib
import re
import subprocess
import sys

import pytest
from support import TESTS, blueprint_of

from seedbed.resolve.experiment import load_config
from seedbed.task import TaskConfig

BENCHMARKS = TESTS.parent / "benchmarks"


def test_every_family_and_timed_model_has_a_valid_config(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    cases, ours = (importlib.import_module(f"gpu.{name}") for name in ("cases", "with_seedbed"))
    settings = [ours.family_settings(family, 16) for family in cases.FAMILIES]
    for shapes in (cases.TIMED, cases.TIMED_TINY):
        settings += [ours.timed_settings(*case) for case in shapes.items()]
    tasks = {load_config(recipe, overrides).task.type_name() for recipe, *overrides in settings}
    assert tasks == set(TaskConfig.types)

    # These are the sizes that torchvision publishes for resnet50 and vit_b_16.
    for model, size in {"resnet": 25_557_032, "vit": 86_567_656}.items():
        recipe, *overrides = ours.timed_settings(model, cases.TIMED[model])
        shapes = blueprint_of(load_config(recipe, overrides)).param_shapes
        assert sum(x.size for x in shapes.values()) == size


@pytest.mark.slow
def test_the_tiny_mode_kills_resumes_and_times_a_resnet():
    command = [sys.executable, BENCHMARKS / "accelerator.py", "--tiny", "--only", "resnet"]
    done = subprocess.run([*command, "--minutes", "20"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\| resnet \| bit for bit, from step [1-9]", done.stdout)
    assert re.search(r"\| resnet \| 4 \| [0-9.]+ ms \| [0-9.]+ ms \| [0-9.]+x \|", done.stdout)
    assert re.search(r"The full loop takes [0-9.]+ ms", done.stdout)
