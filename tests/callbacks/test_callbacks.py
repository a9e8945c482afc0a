import json
import sys

import hooks
import mlflow
import pytest
from support import logged, saved_bytes, status

from seedbed.errors import InputError, RunError


@pytest.fixture(autouse=True)
def _no_events_yet():
    hooks.EVENTS.clear()


def test_a_callback_hears_every_event(train):
    train("callbacks=[hooks:Recorder]", "log.every=6", "eval.every=8", "checkpoint.every=10")
    assert [event for event in hooks.EVENTS if event[0] != "checkpoint"] == [
        *(("start", 0), ("log", 1), ("log", 6), ("evaluation", 8, "validation")),
        *(("log", 12), ("evaluation", 12, "validation"), ("end", "finished")),
    ]
    assert [event[1] for event in hooks.EVENTS[:-1] if event[0] == "checkpoint"] == [10, 12]


@pytest.mark.parametrize("event", ["log", "evaluation"])
def test_a_callback_stops_the_run_at_that_step(train, event):
    callbacks = f"callbacks=[{{type: hooks:Recorder, stop_on: {event}, stop_at: 4}}]"
    run = train(callbacks, "eval.every=2", "train.steps_per_dispatch=8")
    assert (run.step, status(run.path)["reason"]) == (4, "enough")
    assert hooks.EVENTS[-2:] == [("checkpoint", 4), ("end", "stopped")]
    resumed = train(callbacks, "eval.every=2", "train.steps_per_dispatch=8").path
    assert saved_bytes(resumed) == saved_bytes(
        train("train.steps_per_dispatch=8", out="whole").path
    )


def test_a_callback_hears_of_a_failure(train):
    with pytest.raises(RunError):
        train("callbacks=[hooks:Recorder]", "schedule.learning_rate=1e9")
    assert hooks.EVENTS[-1] == ("end", "failed")


@pytest.mark.smoke
def test_mlflow_keeps_its_run_across_resumes(train, tmp_path):
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    settings = (f"callbacks=[{{type: mlflow, tracking_uri: '{uri}'}}]", "checkpoint.every=4")

    def crash(report):
        if report.step == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(*settings, on_step=crash)
    run = train(*settings, "eval.every=6").path

    client = mlflow.MlflowClient(uri)
    (tracked,) = client.search_runs([client.get_experiment_by_name("seedbed").experiment_id])
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", "run")
    assert json.loads((run / "mlflow.json").read_text())["run_id"] == tracked.info.run_id
    assert (tracked.data.params["train.steps"], tracked.data.tags["changed.eval.every"]) == (
        "12",
        "6",
    )
    for split in ("train", "validation"):
        points = client.get_metric_history(tracked.info.run_id, f"{split}/loss")
        expected = [(row["step"], row["loss"]) for row in logged(run, split)]
        assert sorted((point.step, point.value) for point in points) == expected


def test_mlflows_faults_are_explained(train, monkeypatch):
    with pytest.raises(RunError, match="Check the callback's tracking_uri"):
        train("callbacks=[{type: mlflow, tracking_uri: 'nonsense://'}]")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match=r"pip install 'seedbed\[mlflow\]'"):
        train("callbacks=[mlflow]")
