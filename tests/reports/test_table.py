import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import seedbed
from seedbed.cli.commands import app
from seedbed.errors import InputError


def order(runs, sort):
    return "".join(row["run"] for row in seedbed.report(list(runs), sort=sort))


@pytest.fixture
def sweep(write_run):
    write_run("a", "seed=1", scores=[{"top1": 0.9, "mae": 1.0}, {"top1": 0.5, "mae": 0.2, "f": 1}])
    write_run("b", "ema.decay=0.5", scores=[{"top1": 0.7, "mae": 0.3, "f": 2.5}], state="stopped")
    write_run("c", rows=[{"step": 25, "split": "train", "loss": 4.0}], state="running")
    write_run("d", scores=[{"top1": None, "mae": 0.1}])


def test_a_row_has_the_latest_scores_and_the_settings_that_differ(sweep):
    a, c = seedbed.report(["a", "c", "a"])
    assert json.dumps(a) == (
        '{"run": "a", "state": "finished", "step": 20, "total_steps": 20, "split": "validation", '
        '"eval_step": 20, "examples": 37, "top1": 0.5, "mae": 0.2, "f": 1, "settings": {"seed": 1}}'
    )
    assert (c["step"], c["split"], c["train/loss"], c["settings"]) == (25, None, 4, {"seed": 0})
    assert [row["settings"]["ema.decay"] for row in seedbed.report(["c", "b"])] == [None, 0.5]
    assert seedbed.report(Path("a"))[0]["settings"] == {}


@pytest.mark.parametrize(
    ("sort", "expected"),
    [
        *(("top1", "bacd"), ("validation/top1", "bacd"), ("top1:lowest", "abcd")),
        *(("mae", "dabc"), ("f:highest", "bacd"), ("train/loss", "cabd")),
    ],
)
def test_the_best_is_first_and_those_without_a_score_are_last(sweep, sort, expected):
    assert order("abcd", sort) == expected


def test_a_direction_comes_from_the_run_or_is_asked_for(sweep, write_run):
    with pytest.raises(InputError, match="Write f:highest or f:lowest"):
        order("ab", "f")
    write_run("e", "checkpoint.best=f", "checkpoint.best_is=highest", scores=[{"f": 2}])
    assert order("abe", "f") == "bea"
    with pytest.raises(InputError, match=r"no run has top2. Choose from: top1, mae, f, train/loss"):
        order("abc", "top2")


def test_other_sets_go_by_their_names(write_run):
    sets = "eval.sets={seen: {split: train}, validation: {}}"
    for name, seen, unseen in (("a", 0.1, 0.9), ("b", 0.2, 0.8)):
        rows = [{"step": 10, "split": "seen", "mae": seen}]
        write_run(name, sets, rows=rows, scores=[{"mae": unseen}])
    assert (order("ab", "mae"), order("ba", "seen/mae")) == ("ba", "ab")


def test_the_command_writes_a_page_unless_it_prints_json(sweep):
    def command(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout.splitlines()

    assert [json.loads(x)["top1"] for x in command("report a b --json --sort top1")] == [0.7, 0.5]
    assert not list(Path().glob("*.html"))
    assert [line.split() for line in command("report d a --sort mae")] == [
        ["run", "state", "step", "mae", "top1", "seed"],
        ["d", "finished", "20", "0.1000", "-", "0"],
        ["a", "finished", "20", "0.2000", "0.5000", "1"],
        [],
        ["Wrote", "report.html"],
    ]
    assert len(command("report d --json -o new/page.html")) == 1
    assert sorted(map(str, Path().rglob("*.html"))) == ["new/page.html", "report.html"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "a/config.yaml"}, "ends in .html"),
        ({"output": "a"}, "ends in .html"),
        ({"output": "a/config.yaml/x.html"}, "config.yaml: is no folder"),
        ({"data": "a"}, "are for the page"),
        ({"output": "x.html", "max_examples": 0}, "1 or more"),
        ({"output": "x.html", "data": "a"}, "reads no data"),
        ({"output": "x.html", "step": 3}, "has no step 3"),
    ],
)
def test_what_would_harm_or_do_nothing_is_refused(write_run, options, message):
    before = Path(write_run("a"), "config.yaml").read_text()
    with pytest.raises(InputError, match=message):
        seedbed.report("a", **options)
    assert (Path("a/config.yaml").read_text(), list(Path().glob("*.html"))) == (before, [])


def test_runs_that_differ_only_in_their_seed_are_grouped_on_request(write_run):
    runs = {"a": (1, 0, 0.2), "b": (2, 0, 0.5), "c": (1, 1, 0.4), "d": (1, 1, 0.1), "e": (3, 0, 0)}
    for name, (rate, seed, mae) in runs.items():
        write_run(name, f"schedule.learning_rate={rate}", f"seed={seed}", scores=[{"mae": mae}])
    diverged = {"state": "failed", "divergence": {}}
    write_run("f", "schedule.learning_rate=3", "seed=1", scores=[{"mae": 0}], **diverged)
    rows = seedbed.report(".", group=True, sort="mae")
    assert ["".join(row["runs"]) for row in rows] == ["d", "ac", "b", "ef"]
    assert rows[1]["settings"] == {"schedule.learning_rate": 1}
    assert (rows[1]["mean"], rows[1]["std"]) == pytest.approx((0.3, 0.02**0.5))
    assert (rows[3]["state"], rows[3]["values"], rows[3]["std"]) == ("diverged", [0, None], None)
