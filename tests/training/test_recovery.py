import json

import pytest
from outside import Ratings
from support import logged, saved_bytes, saved_steps, status

from seedbed.data.loader import Loader
from seedbed.errors import InputError, RunError

LONG = ("data.train.rows=400", "train.steps=30", "checkpoint.every=5")


def poisoned(rating, *steps):
    """An override that spoils one record in the batch of each of these steps."""
    loader = Loader(Ratings(rows=400).open(), None, 0, 4)
    records = [int(loader.records_of(step - 1)[2]) for step in steps]
    return f"data.train.odd={json.dumps(dict.fromkeys(records, rating))}", records


def recoveries(run):
    return json.loads((run / "recoveries.json").read_text())["recoveries"]


def test_a_divergence_says_what_happened(train, tmp_path):
    poison, (record,) = poisoned("nan", 8)
    with pytest.raises(RunError) as caught:
        train(*LONG, poison)
    finding, terms, gradients, examples, verdict, command = str(caught.value).splitlines()
    assert (finding, terms) == ("The loss is nan in step 8.", "  Loss terms: squared nan")
    assert gradients == "  Gradients that are not finite: table"
    assert f"record {record}," in examples
    assert "recovery.max_retries is 0" in verdict
    assert command == f"  seedbed debug {tmp_path / 'run'}"
    assert len(status(tmp_path / "run")["divergence"]["examples"]) == 4
    assert saved_steps(tmp_path / "run") == [5]


@pytest.mark.parametrize(("step", "back_to"), [(3, 0), (13, 10), (15, 10)])
def test_a_run_goes_back_and_moves_past_the_bad_batch(train, caplog, step, back_to):
    run = train(*LONG, poisoned("inf", step)[0], "recovery.max_retries=1").path
    ((found, skipped, cause),) = (each.values() for each in recoveries(run))
    assert (found, skipped, cause["step"]) == (back_to, step - back_to, step)
    assert f"Going back to step {back_to}" in caplog.text
    rows, clean = logged(run, "train"), logged(train(*LONG, out="clean").path, "train")
    assert [row["step"] for row in rows] == list(range(1, 31))
    assert rows[:back_to] == clean[:back_to]
    assert rows[back_to] != clean[back_to]


def test_skipped_batches_stay_skipped_after_a_restart_in_the_roll_back(train, tmp_path):
    settings = (*LONG, poisoned("nan", 13)[0], "recovery.max_retries=1", "log.every=4")
    whole, steps = train(*settings, out="whole").path, []

    def crash_once_back(report):
        if report.step in steps:
            raise KeyboardInterrupt
        steps.append(report.step)

    with pytest.raises(KeyboardInterrupt):
        train(*settings, on_step=crash_once_back)
    run = train(*settings).path
    assert (logged(run), saved_bytes(run)) == (logged(whole), saved_bytes(whole))
    assert recoveries(run) == recoveries(whole)


def test_retries_are_counted_over_the_whole_run(train, tmp_path):
    settings = (*LONG, poisoned(1e4, 7, 14, 27)[0], "recovery.loss_bound=1000")
    train(*settings, "recovery.max_retries=2", stop_at=18)
    with pytest.raises(RunError, match=r"(?s)past recovery\.loss_bound.*after 2 roll-backs"):
        train(*settings, "recovery.max_retries=2")
    assert train(*settings, "recovery.max_retries=3").step == 30
    (tmp_path / "run" / "recoveries.json").write_text("{")
    with pytest.raises(InputError, match=r"recoveries\.json: is corrupt"):
        train(*settings)


def test_the_bound_holds_only_from_its_step(train):
    settings = (*LONG, "recovery.loss_bound=1")
    assert train(*settings, "recovery.bound_from=25", out="late").step == 30
    with pytest.raises(RunError, match="in step 1"):
        train(*settings)


def test_a_checkpoint_whose_weights_are_already_spoilt_is_given_up(train):
    settings = (*LONG, poisoned(1e9, 10)[0], "recovery.loss_bound=1000", "recovery.bound_from=11")
    run = train(*settings, "recovery.max_retries=2", "optimizer.momentum=0").path
    assert [each["back_to"] for each in recoveries(run)] == [10, 5]
