import csv
import json
import os
import shutil
from types import SimpleNamespace

import pyarrow.parquet
import pytest
from support import run_cli

import seedbed
from seedbed.errors import ConfigError, InputError
from seedbed.runs.result_tables import ResultTable


def test_overrides_go_among_files_whose_names_may_hold_an_equals_sign(trained, colours, tmp_path):
    (tmp_path / "day=1").mkdir()
    for name in ("seed=3", "day=1/a.png"):
        shutil.copy(colours / "test/red/0.png", tmp_path / name)
    arguments = ("seed=3", "task.top_k=[2]", "day=1", "task.temperature=9", "./absent=1.png")
    result = run_cli("predict", trained.path, *arguments, "--json", cwd=tmp_path)
    first, second, absent = map(json.loads, result.stdout.splitlines())
    assert (first["file"], second["file"], len(first["top"])) == ("seed=3", "day=1/a.png", 2)
    assert (result.returncode, list(absent)) == (2, ["file", "error"])
    cooled = trained.with_temperature(9).predict(tmp_path / "seed=3")[0]
    assert first["score"] == pytest.approx(cooled["score"], rel=1e-5)

    result = run_cli("predict", trained.path, "absent=1.png", cwd=tmp_path)
    assert (result.returncode, "taken for an override" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "override",
    ["eval.max_examples=3", "data.max_unreadable=0.2", "task.loss_weight=2", "task.dropout=0.5"],
)
def test_an_override_that_changes_no_prediction_is_refused(override, trained, colours):
    with pytest.raises(ConfigError, match=f"^{override.partition('=')[0]}: .* Leave the override"):
        seedbed.predict(trained.path, colours / "test", "eval.batch_size=2", override)


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_a_classifiers_csv_has_every_file_and_keeps_text_as_text(trained, colours, tmp_path):
    names = ("=1+1.png", 'é, "x"\n.png', os.fsdecode(b"\xff.png"))
    for name in names:
        shutil.copy(colours / "test/red/0.png", tmp_path / name)
    arguments = ("task.classes=[blue, '+A1', '@red']", "absent.png", *names, "-o", "out.csv")
    result = run_cli("predict", trained.path, *arguments, "--json", "--embeddings", cwd=tmp_path)
    printed = json.loads(result.stdout.splitlines()[1])
    absent, *rows = rows_of(tmp_path / "out.csv")
    assert (result.returncode, absent["score"], absent["error"][:14]) == (2, "", "cannot be read")
    assert [row["file"] for row in rows] == ["'=1+1.png", names[1], r"\udcff.png"]
    scores = ["score_blue", "score_+A1", "score_@red"]
    features = [f"embedding_{n}" for n in range(len(printed["embedding"]))]
    assert list(absent) == [
        *("file", "label", "class_id", "score", "uncertainty", *scores, *features, "error")
    ]
    assert (rows[0]["label"], rows[0]["error"]) == ("'@red", "")
    assert [float(rows[0][x]) for x in scores] == printed["probabilities"]
    assert [float(rows[0][x]) for x in features] == printed["embedding"]

    (tmp_path / "out.csv").write_text("My notes")
    assert "is not replaced" in run_cli("predict", trained.path, *arguments, cwd=tmp_path).stderr


def test_results_are_streamed_with_their_lists_and_repeated_class_names(tmp_path, monkeypatch):
    monkeypatch.setattr("seedbed.runs.result_tables._CELLS_PER_BATCH", 1)
    task = SimpleNamespace(labels=("crane", "a, é", "crane"))
    results = [
        {"index": n, "labels": list(task.labels[: n % 3]), "probabilities": [n / 99, 0.0, 0.5]}
        for n in range(70)
    ]
    for name in ("a.csv", "a.parquet"):
        assert list(ResultTable(tmp_path / name, task, []).writing(iter(results))) == results
    columns = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pydict()
    assert list(columns)[2:] == ["score_crane_0", "score_a, é", "score_crane_2", "error"]
    assert columns["score_crane_0"] == [n / 99 for n in range(70)]
    labels = [json.loads(row["labels"]) for row in rows_of(tmp_path / "a.csv")]
    assert labels == [each["labels"] for each in results]

    uneven = iter([results[0], {"index": 1, "more": 1}])
    with pytest.raises(InputError, match="its result has more, unlike the first"):
        list(ResultTable(tmp_path / "b.csv", task, []).writing(uneven))
    assert not (tmp_path / "b.csv").exists()
