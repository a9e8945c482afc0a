"""Grids and searches in one process. `outside:ratings` trains in a blink."""

import contextlib
import json
import shutil
import signal
import sys

import jax
import numpy as np
import pytest
from datasets import TASKS, items
from support import TINY, logged, run_cli, saved_bytes, status

import seedbed
from seedbed.data.loader import Loader
from seedbed.errors import InputError, RunInterruptedError
from seedbed.experiment.folder import RunFolder
from seedbed.resolve.experiment import load_config
from seedbed.sweeps.objective import overrides_for_validation
from seedbed.training.step import is_same_program

RATE = "schedule.learning_rate"
GRID = ("outside:ratings", f"{RATE}=0.01,0.3,1e30,0.1", "seed=0,1,2", "log.tensorboard=false")
SEARCH = (
    *("outside:ratings", f"{RATE}=0.001..100", "train.steps=20", "seed=0,1"),
    *("eval.every=4", "checkpoint.every=8", "recovery.loss_bound=1000", "log.tensorboard=false"),
)


def without_folder(rows, folder):
    return json.loads(json.dumps(rows).replace(f"{folder}/", ""))


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    out = tmp_path_factory.mktemp("grid") / "sweep"
    return out, seedbed.sweep(*GRID, out=out, sort="mae")


@pytest.fixture
def copy_of_grid(grid, tmp_path):
    return shutil.copytree(grid[0], tmp_path / "sweep")


def test_settings_are_ranked_by_the_mean_of_ordinary_runs(grid, train):
    out, rows = grid
    assert [row["settings"][RATE] for row in rows] == [0.3, 0.1, 0.01, 1e30]
    alone = [train(f"{RATE}=0.1", f"seed={seed}", out=str(seed)) for seed in range(3)]
    for run, trial in zip(alone, rows[1]["runs"], strict=True):
        assert (saved_bytes(trial), logged(trial)) == (saved_bytes(run.path), logged(run.path))
    scores = [run.evaluate()[0]["mae"] for run in alone]
    assert rows[1]["runs"][0] == str(out / "learning_rate=0.1_seed=0")
    assert rows[1]["values"] == pytest.approx(scores)
    expected = {"mean": np.mean(scores), "std": np.std(scores, ddof=1), "count": 3}
    assert {name: rows[1][name] for name in expected} == pytest.approx(expected)
    assert rows[1]["scores"]["mae"] == pytest.approx(expected)
    assert (rows[3]["state"], rows[3]["mean"], rows[3]["count"]) == ("diverged", None, 0)


def test_report_groups_the_trials_as_the_sweep_does(grid, tmp_path):
    out, rows = grid
    assert seedbed.report(out) == seedbed.report(sorted(out.glob("[!.]*"))) == rows
    assert [row["run"] for row in seedbed.report(out, group=False)][-1] in rows[3]["runs"]
    assert seedbed.report(rows[0]["runs"][0])[0]["run"] == rows[0]["runs"][0]
    printed = run_cli("report", out, "-o", tmp_path / "page.html").stdout.splitlines()
    assert printed[0].split()[:5] == [RATE, "mae", "std", "runs", "state"]
    assert printed[1].split()[:2] == ["0.3", f"{rows[0]['mean']:.4f}"]
    assert "Means over seeds and folds" in (tmp_path / "page.html").read_text()


def test_the_same_command_trains_nothing_and_more_values_train_only_those(grid, copy_of_grid):
    steps = []
    rows = seedbed.sweep(*GRID, out=copy_of_grid, sort="mae", on_step=steps.append)
    assert (without_folder(rows, copy_of_grid), steps) == (without_folder(grid[1], grid[0]), [])
    more = ("outside:ratings", {"seed": range(4), RATE: 0.3})
    (row,) = seedbed.sweep(*more, out=copy_of_grid, sort="mae", on_step=steps.append)
    assert (row["values"][:3], row["count"], len(steps)) == (grid[1][0]["values"], 4, 12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("optimizer.momentum=0.5", r"optimizer.momentum: 0.9 -> 0.5"),
        ("data.validation.rows=30", "validation: it has other examples|data.validation.rows"),
        ("eval.max_examples=5", "eval.max_examples"),
        ("task.noise=0,1", f"holds a sweep over {RATE}, not over"),
    ],
)
def test_trials_of_another_config_are_not_mixed_in(copy_of_grid, change, message):
    with pytest.raises(InputError, match=message):
        seedbed.sweep(*GRID, change, out=copy_of_grid)


def test_a_failed_trial_is_named_and_tried_again(tmp_path):
    arguments = ("sweep", "outside:ratings", "data.train.rows=23,0", "--out", tmp_path, "--json")
    for _ in range(2):
        result = run_cli(*arguments)
        rows = list(map(json.loads, result.stdout.splitlines()))
        assert [(x["state"], x["count"]) for x in rows] == [("finished", 1), ("failed", 0)]
        assert result.returncode == 1
        assert "rows=0_seed=0 has failed, and the sweep goes on. The train split" in result.stderr
    assert len(seedbed.report(sorted(tmp_path.glob("rows*")), group=True)) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train.steps=2", "Nothing is swept"),
        (f"{RATE}=0.1,0.2,fast", "must be a number, not 'fast'"),
        ("train.batch_size=4,6 train.microbatches=1,4", "must divide the batch_size of 6"),
        (f"{RATE}=0.1..1", "Add --trials N"),
        (f"{RATE}=-1..1 --trials 2", "greater than or equal to 0"),
        ("seed=0,1 --trials 2", "needs a key to search"),
        ("seed=0,1 --no-stop-early", "are for a search"),
        ("seed=0..999 data.fold=0..99", "100,000 runs"),
        ("seed=0,1 --sort mea", "Did you mean mae"),
        ("seed=0,1 --sort train/loss", "train is not a validation set"),
        ("seed=0,1 data.validation=null data.holdout=0", "selects on a validation split"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, arguments, message):
    result = run_cli("sweep", "outside:ratings", *arguments.split(), "--out", tmp_path / "out")
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_run_or_a_folder_of_other_runs_is_not_taken_over(train, tmp_path):
    run = train().path
    for out, message in ((run, "is a run's folder"), (tmp_path, "already holds the run run")):
        with pytest.raises(InputError, match=message):
            seedbed.sweep(*GRID, out=out)


def test_a_search_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match=r"pip install 'seedbed\[search\]'"):
        seedbed.sweep(*SEARCH, trials=2, out=tmp_path)


def test_the_test_split_never_selects_and_every_seed_has_the_same_examples(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (44, 8, 8, 3), np.uint8)
    labels = np.arange(44) % 2
    data = {"train": (images[:40], labels[:40]), "test": (images[40:], labels[40:])}
    arguments = ("digits", *TINY, "seed=0,1", "eval.sets={test: {}}", "eval.max_examples=3")
    options = {"data": data, "out": tmp_path / "out"}
    with pytest.raises(InputError, match="test is not a validation set"):
        seedbed.sweep(*arguments, sort="test/top1", **options)
    (row,) = seedbed.sweep(*arguments, **options)
    first, second = (logged(run, "validation")[-1] for run in row["runs"])
    assert (row["metric"], row["split"]) == ("top1", "validation")
    assert (first["content"], first["total"], first["overlap"]) == (second["content"], 4, 0)
    assert row["values"] == [first["top1"], second["top1"]]


def test_a_test_split_that_is_called_validation_does_not_select():
    experiment = load_config("digits", ["data.validation.split=test", "data.test=null"])
    mended = load_config(experiment, overrides_for_validation(experiment, []))
    assert (mended.data.holdout, mended.data.test.split) == (0.1, "test")


def test_another_frameworks_config_is_swept_in_its_own_spelling(tmp_path, colours):
    (config := tmp_path / "params.yaml").write_text(
        "task: {model: {input_size: [8, 8, 3]}, train_data: {dtype: float32}}\n"
    )
    fixed = ("task.backbone={type: resnet, blocks: [1], width: 4}", "train.batch_size=4")
    options = {"base": "resnet_imagenet", "data": colours, "out": tmp_path / "out"}
    with pytest.raises(InputError, match="Write seed=0,1,2 instead"):
        seedbed.sweep(config, *fixed, "task.train_data.seed=1,2", **options)
    rows = seedbed.sweep(config, *fixed, "trainer.train_steps=1,2", **options)
    steps = {x["settings"]["trainer.train_steps"]: status(x["runs"][0])["step"] for x in rows}
    assert steps == {1: 1, 2: 2}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["yolo", "video", "ranking", "sequence"])
def test_every_family_is_cross_validated(kind, tmp_path):
    write, arguments = TASKS[kind]
    data = write(tmp_path / "data", items(20))
    folds = ("data.fold=0,1", "data.folds=2", "train.steps=2")
    (row,) = seedbed.sweep(*arguments, *folds, data=data, out=tmp_path / "out")
    usual = {"ranking": "auc", "sequence": "bits_per_token", "video": "top1", "yolo": "ap"}
    assert row["metric"] == usual[kind]
    assert (row["state"], row["count"]) == ("finished", 2)
    for run in row["runs"]:  # Without their notes, they are runs as `train` makes them.
        (RunFolder(run).path / "trial.json").unlink()
    assert seedbed.report(row["runs"], group=True, sort=row["metric"]) == [row]


@contextlib.contextmanager
def compilations():
    """Collects the name of each program that is compiled, or else read from JAX's cache."""
    names = []

    def listen(event, seconds, fun_name=None, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_six_learning_rates_compile_once(tmp_path):
    rates = f"{RATE}=0.003,0.01,0.03,0.1,0.2,0.3"
    after_the_first = []

    def on_step(report):
        if report.step == 1:
            after_the_first.append(len(names))

    with compilations() as names:
        rows = seedbed.sweep("digits", *TINY, rates, out=tmp_path, on_step=on_step)
    assert [sum(part in x for x in names) for part in ("_steps", "_eval_step")] == [1, 1]
    assert after_the_first[1:] == [len(names)] * 5
    assert len({row["scores"]["loss"]["mean"] for row in rows}) == 6


def test_trials_reuse_the_batches_of_their_own_seed_while_there_is_room(tmp_path, monkeypatch):
    made, make = [], Loader._training_request
    monkeypatch.setattr(Loader, "_training_request", lambda *x: made.append(x) or make(*x))
    arguments = ("outside:ratings", f"{RATE}=0.1,0.2", "seed=0,1")
    rows = seedbed.sweep(*arguments, out=tmp_path / "a")
    assert len(made) == 2 * 12
    monkeypatch.setattr("seedbed.sweeps.batches.MAX_BYTES", 20_000)
    again = seedbed.sweep(*arguments, out=tmp_path / "b")
    assert len(made) == (2 + 3) * 12
    assert without_folder(again, tmp_path / "b") == without_folder(rows, tmp_path / "a")


def test_code_is_shared_only_where_it_computes_the_same():
    def is_shared(change, *both):
        return is_same_program(load_config("digits", both), load_config("digits", [*both, change]))

    assert all(map(is_shared, ("seed=1", f"{RATE}=1", "train.steps=5", "schedule.warmup=3")))
    changes = ("optimizer.momentum=0.5", "task.dropout=0.1", "train.batch_size=8", "ema.decay=0.9")
    assert not any(map(is_shared, (*changes, "eval.precision=bfloat16", "mesh.model=2")))
    assert not is_shared(f"{RATE}=1", "optimizer.decay_after_update={rules: 0.1, decouple: true}")


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    out = tmp_path_factory.mktemp("search")
    return out, seedbed.sweep(*SEARCH, trials=12, parallel=1, out=out)


@pytest.mark.smoke
def test_a_search_stops_poor_trials_and_repeats_the_others(search):
    out, rows = search
    states = [row["state"] for row in rows]
    assert states == sorted(states, key=["finished", "pruned", "diverged"].index)
    assert set(states) == {"finished", "pruned", "diverged"}
    assert len({row["settings"][RATE] for row in rows}) == 12
    assert seedbed.report(out) == rows

    def loss_by_step(row):
        return {x["step"]: x["loss"] for x in logged(row["runs"][0], "validation")}

    for row in rows:
        assert len(row["runs"]) == (2 if row["state"] == "finished" else 1)
        if row["state"] == "pruned":
            step, own = status(row["runs"][0])["step"], loss_by_step(row)
            earlier = [x for x in rows if x["state"] == "finished" and x["runs"] < row["runs"]]
            assert 0.3 * 20 <= step < 20
            assert min(own.values()) > np.median([loss_by_step(x)[step] for x in earlier])


def test_a_search_that_is_stopped_again_and_again_and_then_extended_is_the_same(search, tmp_path):
    taken = []

    def interrupt(report):
        taken.append(report)
        if len(taken) % 61 == 0:
            signal.raise_signal(signal.SIGINT)

    for trials in (7, 12):
        rows = None
        while rows is None:
            with contextlib.suppress(RunInterruptedError):
                options = {"trials": trials, "parallel": 1, "on_step": interrupt}
                rows = seedbed.sweep(*SEARCH, out=tmp_path, **options)
    assert without_folder(rows, tmp_path) == without_folder(search[1], search[0])
    with pytest.raises(InputError, match=r"0.001..100.0:log -> 0.01..100.0:log"):
        seedbed.sweep(SEARCH[0], f"{RATE}=0.01..100", *SEARCH[2:], trials=12, out=tmp_path)


def test_a_trial_that_was_killed_just_before_it_was_pruned_stops_there(search, tmp_path):
    out = shutil.copytree(search[0], tmp_path / "out")
    for row in seedbed.report(out):
        if row["state"] == "pruned":
            RunFolder(row["runs"][0]).write_status("running", step=8)
    rows = seedbed.sweep(*SEARCH, trials=12, out=out)
    assert without_folder(rows, out) == without_folder(search[1], search[0])


def test_a_search_of_few_values_tries_each_once(tmp_path):
    arguments = ("outside:ratings", "train.steps=2..3", f"{RATE}=0.1,0.2")
    rows = seedbed.sweep(*arguments, trials=9, stop_early=False, out=tmp_path)
    found = sorted((row["settings"]["train.steps"], row["settings"][RATE]) for row in rows)
    assert found == [(2, 0.1), (2, 0.2), (3, 0.1), (3, 0.2)]
