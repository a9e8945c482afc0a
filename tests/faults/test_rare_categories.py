"""A rare category that training saw is never reported as unseen."""

import collections
import logging

from seedbed.metrics import Mean
from seedbed.resolve.experiment import resolve
from seedbed.training.job import fill_in_from_data


def test_a_column_with_too_many_rare_values_is_reported_separately(tmp_path, caplog):
    users = ["regular"] * 1000 + [f"visitor {n}" for n in range(3000)]
    rows = [f"{n % 2},{user},city {n % 5}\n" for n, user in enumerate(users)]
    table = tmp_path / "t.csv"
    table.write_text("y,user,city\n" + "".join(rows))
    experiment, splits = resolve("quick_dcn", ["task.min_count=3", "data.holdout=0"], table)
    task = fill_in_from_data(experiment, splits).task.build()

    caplog.clear()
    with caplog.at_level(logging.INFO, "seedbed"):
        task.rows_in(table)
    reports = [(x.levelname, x.getMessage()) for x in caplog.records if "unseen" in x.getMessage()]
    expected = f"{table}: values unseen or too rare to have been learned, by column: user 75%."
    assert reports == [("INFO", expected)]

    metrics = collections.defaultdict(lambda: Mean(1.0, 2.0))
    scores = task.scores_against(metrics, splits["train"])
    assert (scores["unseen"], scores["unseen_or_rare"]) == ({"city": 0}, {"user": 0.75})


def test_values_outside_the_sample_of_a_large_table_are_not_called_unseen(tmp_path, monkeypatch):
    monkeypatch.setattr("seedbed.data.tables.rows.SAMPLE_BLOCKS", 1)
    rows = [f"{n % 2},city {n // 10}\n" for n in range(600)]
    (tmp_path / "t.csv").write_text("y,city\n" + "".join(rows))
    experiment, splits = resolve("quick_dcn", ["data.holdout=0"], tmp_path / "t.csv")
    task = fill_in_from_data(experiment, splits).task.build()
    metrics = collections.defaultdict(lambda: Mean(1.0, 2.0))
    scores = task.scores_against(metrics, splits["train"])
    assert (scores.get("unseen", {}), list(scores["unseen_or_rare"])) == ({}, ["city"])
