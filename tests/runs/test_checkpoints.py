"""Opening stored runs; choosing a run's weights, exporting them, watching them; profiling."""

import gzip
import json
import shutil
import time

import numpy as np
import pytest
import safetensors
import yaml
from support import TESTS, TINY, logged, run_cli, start_cli

import seedbed
from seedbed.checkpoints import open_store
from seedbed.errors import InputError, RunError

STORED = TESTS / "runs" / "stored"
QUICK = ("dcn", "reformer", "retinanet", "two_hosts")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x.name, marks=() if x.name in QUICK else pytest.mark.slow)
        for x in sorted(STORED.iterdir())
    ],
)
def test_a_stored_run_scores_and_goes_on_as_it_did(name, tmp_path):
    """Never regenerate these folders: they stand for the runs that users already have.

    `expected.json` is from the code that wrote each: its scores, and the next two losses.
    """
    run = shutil.copytree(STORED / name, tmp_path / name)
    expected, before = json.loads((run / "expected.json").read_text()), logged(run)
    limit = expected["scores"]["examples"]
    (scores,) = seedbed.evaluate(run, f"eval.max_examples={limit}", split="validation")
    assert {key: scores[key] for key in expected["scores"]} == pytest.approx(
        expected["scores"], rel=1e-4, abs=1e-6
    )
    assert seedbed.train(run / "config.yaml", out=run, stop_at=7).step == 7
    assert logged(run)[: len(before)] == before
    losses = [row["loss"] for row in logged(run)[len(before) :]]
    assert losses == pytest.approx(expected["losses"], rel=1e-3)


@pytest.fixture(scope="module")
def averaged(tmp_path_factory, colours):
    out = tmp_path_factory.mktemp("averaged")
    return seedbed.train("digits", *TINY, "ema={decay: 0.5, ramp: false}", data=colours, out=out)


def test_the_average_is_that_of_the_weights_after_each_step(train):
    run = train("ema={decay: 0.75, ramp: false}", "checkpoint.keep_every=1").path
    saved = [open_store(run / "checkpoints").read(step).arrays for step in (6, 7)]
    expected = 0.75 * saved[0]["ema/table"] + 0.25 * saved[1]["params/table"]
    np.testing.assert_allclose(saved[1]["ema/table"], expected, 1e-6)


def test_evaluation_uses_the_average_and_says_so(averaged, trained, caplog):
    ema, raw = (seedbed.evaluate(averaged.path, weights=kind)[0] for kind in (None, "raw"))
    assert (ema["weights"], raw["weights"]) == ("ema", "raw")
    assert logged(averaged.path)[-1]["loss"] == ema["loss"] != raw["loss"]
    assert "Using the averaged (ema) weights" in caplog.text
    with pytest.raises(InputError, match="has no averaged weights"):
        seedbed.load(trained.path, weights="ema")


@pytest.mark.smoke
@pytest.mark.parametrize("weights", ["ema", "raw"])
def test_export(averaged, tmp_path, weights):
    target = tmp_path / "new" / "model.safetensors"
    arguments = ("--format", "safetensors", "-o", target, "--weights", weights)
    assert run_cli("export", averaged.path, *arguments).stdout == f"{target}\n"
    saved = open_store(averaged.path / "checkpoints").newest().arrays
    parts = ("ema/",) if weights == "ema" else ("params/", "buffers/")
    expected = {name.partition("/")[2]: x for name, x in saved.items() if name.startswith(parts)}
    with safetensors.safe_open(target, "numpy") as file:
        np.testing.assert_equal(
            {name: file.get_tensor(name) for name in list(file.keys())}, expected
        )
        assert json.loads(file.metadata()["labels"]) == ["blue", "green", "red"]
        config = yaml.safe_load(file.metadata()["config"])
        assert (config["task"], config["data"]["train"]) == (averaged.config.task.to_tree(), None)
    with pytest.raises(InputError, match="is a folder"):
        averaged.export(tmp_path)


def test_watching_scores_each_checkpoint_as_it_appears(train, tmp_path):
    with start_cli("eval", tmp_path / "run", "--watch", "--json", "--timeout", 200) as watcher:
        found = []
        for stop_at in (4, 8, None):
            run = train("eval.every=4", stop_at=stop_at).path
            found.append(json.loads(watcher.stdout.readline()))
        assert watcher.wait(60) == 0
    expected = [(row["step"], row["loss"]) for row in logged(run, "validation")]
    assert [(scores["step"], scores["loss"]) for scores in found] == expected


def test_watching_times_out_and_passes_over_damage(train, tmp_path, caplog):
    with pytest.raises(RunError, match="no checkpoint came"):
        list(seedbed.watch(tmp_path / "run", timeout=0.1))
    run = train("checkpoint.every=2", stop_at=4).path
    (run / "checkpoints" / "2" / "manifest.json").write_text("")
    started = time.monotonic()
    assert [scores["step"] for scores in seedbed.watch(run, timeout=0.5)] == [4]
    assert time.monotonic() - started >= 0.5
    assert "2 is damaged" in caplog.text
    assert "the run is not finished" in caplog.text


def test_chosen_steps_are_traced(train, caplog):
    settings = ("log.every=100", "train.steps_per_dispatch=8")
    run = train(*settings, "profile={steps: [3, 7], processes: [0, 1]}").path
    traces = sorted(run.glob("profile/*/*/**/perfetto_trace.json.gz"))
    assert [x.relative_to(run).parts[1:3] for x in traces] == [
        (f"step-{n}", "process-0") for n in (3, 7)
    ]
    assert any(
        "_steps" in x.get("name", "")
        for x in json.loads(gzip.decompress(traces[0].read_bytes()))["traceEvents"]
    )
    assert "there is no process 1" in caplog.text
