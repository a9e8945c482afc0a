"""One config on one device, in two processes, and on four devices as 4x1 and 2x2."""

import itertools
import json
import shutil

import pytest
from support import logged, run_cli, visible_devices

import seedbed

SETTINGS = (
    *("quick_resnet", "train.steps=10", "log.every=1", "checkpoint.keep_steps=[5]"),
    *("train.batch_size=16", "task.backbone.blocks=[1, 1]", "task.backbone.width=16"),
    *("eval.every=null", "eval.max_examples=37", "eval.batch_size=15", "checkpoint.every=null"),
)
SIMULATED = {"4x1": "mesh.fully_sharded=true", "2x2": "mesh.model=2"}
LAYOUTS = ("one", "processes", *SIMULATED)


def train(runs):
    """Each run is a layout and a folder."""
    for layout, out in runs:
        if layout == "one":
            seedbed.train(*SETTINGS, out=out)
        elif layout == "processes":
            result = run_cli("train", *SETTINGS, SIMULATED["4x1"], "--out", out, "--processes", 2)
            assert result.stdout.startswith("Finished at step 10"), result.stderr
        else:
            with visible_devices(4):
                seedbed.train(*SETTINGS, SIMULATED[layout], out=out)
        environment = json.loads((out / "environment.json").read_text())
        assert environment["mesh"] == {"one": "1x1", "processes": "2x1"}.get(layout, layout)


def assert_alike(run, expected):
    for found, row in zip(logged(run), logged(expected), strict=True):
        assert (found["step"], found.get("examples")) == (row["step"], row.get("examples"))
        assert found["loss"] == pytest.approx(row["loss"], abs=1e-4), run
    assert (found["examples"], found["top1"]) == (37, row["top1"])


@pytest.mark.slow
def test_all_give_the_same_losses_and_resume_each_others_checkpoints(tmp_path):
    train([(layout, tmp_path / layout) for layout in LAYOUTS])
    for layout in LAYOUTS:
        assert_alike(tmp_path / layout, tmp_path / "one")

    resumed = []
    for first, second in itertools.permutations(LAYOUTS, 2):
        run = shutil.copytree(tmp_path / first, tmp_path / f"{first} then {second}")
        shutil.rmtree(run / "checkpoints" / "10")
        resumed.append((second, run))
    train(resumed)
    for _, run in resumed:
        assert_alike(run, tmp_path / "one")
