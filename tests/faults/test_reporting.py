"""Reports and summaries say which checkpoint and which examples their scores are of."""

import json
import re
import shutil

import hooks
import pytest
from outside import ratings
from support import TINY, logged
from typer.testing import CliRunner

import seedbed
from seedbed.cli.commands import app
from seedbed.errors import InputError
from seedbed.reports import page
from seedbed.scores import summary

SCRIPTED = ("task.type=hooks:Scripted", "eval.every=3", "checkpoint.best=accuracy")


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def edit_evaluations(run, change):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    rows = [row if row["split"] == "train" else row | change(row) for row in rows]
    (run / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


@pytest.fixture(autouse=True)
def _in_an_empty_folder_and_without_slow_charts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "curves", lambda logs: ())


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, colours):
    settings = (*TINY, "eval.every=4", "checkpoint.keep_every=4", "checkpoint.best=top1")
    run = seedbed.train("digits", *settings, data=colours, out=tmp_path_factory.mktemp("run"))
    return run.path


@pytest.fixture
def two_runs(classifier, tmp_path):
    """`a` has the best checkpoint of all, and `b` the better last one."""
    for name, scores in {"a": (0.5, 0.896, 0.7), "b": (0.87, 0.5, 0.8)}.items():
        run = shutil.copytree(classifier, tmp_path / name)
        edit_evaluations(run, lambda row, scores=scores: {"top1": scores[row["step"] // 4 - 1]})
    return ["a", "b"]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("best", [("a", 8, 0.896), ("b", 4, 0.87)]),
        ("last", [("b", 12, 0.8), ("a", 12, 0.7)]),
        (4, [("b", 4, 0.87), ("a", 4, 0.5)]),
    ],
)
def test_the_table_the_order_and_the_models_are_of_one_checkpoint(
    two_runs, tmp_path, step, expected
):
    rows = seedbed.report(two_runs, sort="top1", step=step, output="page.html")
    assert [(row["run"], row["eval_step"], row["top1"]) for row in rows] == expected
    text, steps = (tmp_path / "page.html").read_text(), [str(each[1]) for each in expected]
    assert re.findall(r"weights of step (\d+)", text) == re.findall(r"at step (\d+)", text) == steps
    for row in rows:
        trained = logged(row["run"], "train")[row["eval_step"] - 1]
        assert (row["step"], row["train/loss"]) == (trained["step"], trained["loss"])
    assert seedbed.report(two_runs, sort="top1", step=step) == rows


def test_a_checkpoint_that_was_not_evaluated_shows_no_other_steps_scores(train):
    hooks.SCORES[:] = [0.9, 0.5]
    (row,) = seedbed.report(train(*SCRIPTED, stop_at=7).path, output="page.html")
    assert (row["step"], row["eval_step"], row.get("accuracy")) == (7, None, None)
    assert "step 3, with 0.9000; --step best selects it" in row["comparison"]


def test_a_run_without_the_checkpoint_shows_no_scores(train):
    hooks.SCORES[:] = [0.9, 0.5, 0.5, 0.5]
    runs = [train(out="plain").path, train(*SCRIPTED).path]
    assert [row["eval_step"] for row in seedbed.report(runs, step="best")] == [None, 3]
    with pytest.raises(InputError, match=r"without checkpoint\.best"):
        seedbed.report(runs[0], step="best")


def test_train_export_and_report_name_a_better_checkpoint(tmp_path, caplog):
    hooks.SCORES[:] = [0.5, 0.9, 0.6, 0.7]
    hint = (
        "Step 6 is better than step 12: its validation accuracy is 0.9000, against 0.7000. "
        "--step best selects it."
    )
    assert hint in printed("train", "outside:ratings", *SCRIPTED, "--out", "run")
    assert hint in printed("report", "run")
    assert hint in (tmp_path / "report.html").read_text()
    seedbed.export("run", "model.safetensors")
    assert hint in caplog.text
    seedbed.export("run", "model.safetensors", step="best")
    assert "No saved checkpoint has a better validation accuracy than step 6." in caplog.text


def test_without_a_rule_for_the_best_the_usual_score_is_compared(train):
    run = train("eval.every=4", "checkpoint.keep_steps=[8]").path
    edit_evaluations(run, lambda row: {"loss": row["step"]})
    (row,) = seedbed.report(run)
    assert row.get("better_step") == 8, "step 4 has no checkpoint"
    assert "--step 8 selects it" in row["comparison"]


def test_the_test_split_orders_no_runs_and_recommends_no_checkpoint(train):
    only_test = ("data.validation=null", "data.test={type: 'outside:Ratings'}")
    on_test = train(*only_test, "eval.every=4", "checkpoint.keep_every=4", out="a").path
    edit_evaluations(on_test, lambda row: {"loss": row["step"] / 1e9})
    for sort in ("loss", "test/loss"):
        with pytest.raises(InputError, match="test split"):
            seedbed.report(on_test, sort=sort)
    rows = seedbed.report([on_test, train(out="b").path], sort="loss")
    assert [row["split"] for row in rows] == ["validation", "test"]
    assert "comparison" not in rows[1]


def test_a_sample_shows_its_total_and_an_overlap_is_stated(train, tmp_path):
    run = train().path
    about = {"examples": 48, "total": 63, "overlap": 5, "content": "c0ffee"}
    edit_evaluations(run, lambda row: about)
    line = summary(logged(run, "validation")[-1])
    assert line.startswith("validation (48 of 63 examples, 5 also in training): loss")
    for text in (line, printed("report", run), (tmp_path / "report.html").read_text()):
        assert "48 of 63 examples, 5 also in training" in text
        assert not re.search("c0ffee|<dt>total|<dt>overlap", text)
    whole = {"split": "test", "examples": 63, "total": 63, "overlap": None}
    assert summary(whole) == "test (63 examples): "


def with_default_logging(steps):
    experiment = ratings()
    return experiment.replace(
        log=type(experiment.log)(tensorboard=False), train=experiment.train.replace(steps=steps)
    )


def test_a_short_runs_log_shows_the_peak_of_its_learning_rate():
    schedule = "schedule={type: cosine, learning_rate: 7e-4, warmup: 5}"
    run = seedbed.train(with_default_logging(52), schedule, out="run")
    rates = [row["learning_rate"] for row in logged(run.path, "train")]
    assert (len(rates), max(rates)) == (52, pytest.approx(7e-4, rel=0.03))


@pytest.mark.parametrize(("steps", "interval"), [(700, 7), (1_000_000, 50)])
def test_the_default_interval_follows_the_whole_run_even_if_it_is_stopped(steps, interval):
    whole = seedbed.train(with_default_logging(steps), out="whole", stop_at=100).path
    for stop_at in (10, 100):
        seedbed.train(with_default_logging(steps), out="resumed", stop_at=stop_at)
    assert [row["step"] for row in logged(whole)] == [1, *range(interval, 101, interval)]
    assert logged("resumed") == logged(whole)
