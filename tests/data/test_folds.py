"""`data.fold`: the folds divide the data, and never part a group."""

import shutil

import numpy as np
import pytest
from datasets import TASKS, contents_of, items
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

import seedbed
from seedbed.data import Source
from seedbed.data.digits import Digits
from seedbed.data.splits import DataConfig, Splits
from seedbed.errors import ConfigError, DataError
from seedbed.resolve.experiment import load_config, resolve


class Rows(Source):
    """Each row is its content, its class, its group and its time."""

    def __init__(self, rows, is_timed=False):
        self.rows, self.is_timed = rows, is_timed
        self.labels = [row[1] for row in rows]

    def __len__(self):
        return len(self.rows)

    def read(self, index):
        return self.rows[index]

    def digests(self):
        return np.array([row[0] for row in self.rows], np.uint64)

    def groups(self, by):
        return np.array([row[2] for row in self.rows])

    def times(self):
        return np.array([row[3] for row in self.rows], float) if self.is_timed else None


def splits_of(source, fold, folds, *earlier):
    config = DataConfig(train=Digits(), fold=fold, folds=folds)
    return Splits(config, lambda _: source, *earlier)


def parts(splits):
    return [sorted(map(splits[x].read, range(len(splits[x])))) for x in ("train", "validation")]


def all_folds(source, folds):
    try:
        return [parts(splits_of(source, fold, folds)) for fold in range(folds)]
    except DataError as error:
        assume("too few" not in str(error))
        raise


def column(rows, index):
    return {row[index] for row in rows}


ROWS = st.lists(
    st.tuples(st.integers(0, 200), st.sampled_from("abc"), st.integers(0, 30), st.integers(0, 20)),
    min_size=12,
    max_size=60,
)


@given(ROWS, st.integers(2, 5), st.randoms())
def test_folds_divide_the_data_and_keep_groups_copies_and_classes(rows, folds, random):
    found = all_folds(Rows(rows), folds)
    for trained, held in found:
        assert sorted(trained + held) == sorted(rows)
        assert not column(trained, 0) & column(held, 0)
        assert not column(trained, 2) & column(held, 2)
    scored = [row for _, held in found for row in set(held)]
    assert len(scored) == len(set(scored))
    never_scored = set(rows) - set(scored)
    assert not never_scored or column(rows, 1) - column(scored, 1)
    assert all_folds(Rows(random.sample(rows, len(rows))), folds) == found


@given(st.lists(st.integers(2, 30), min_size=3, max_size=5), st.integers(2, 6))
def test_single_examples_are_dealt_evenly_from_every_class(counts, folds):
    labels = [str(label) for label, count in enumerate(counts) for _ in range(count)]
    found = all_folds(Rows([(n, label, n, 0) for n, label in enumerate(labels)]), folds)
    assert np.ptp([len(held) for _, held in found]) <= 1
    for label in set(labels):
        assert np.ptp([sum(row[1] == label for row in held) for _, held in found]) <= 1


@given(ROWS, st.integers(2, 4))
def test_a_fold_of_events_trains_only_on_groups_that_began_before_it(rows, folds):
    rows = [(n, *row[1:]) for n, row in enumerate(rows)]
    source = Rows(rows, is_timed=True)
    for fold, (trained, held) in enumerate(all_folds(source, folds)):
        first = min(column(held, 3))
        assert not column(trained, 2) & column(held, 2)
        assert column(trained, 2) == {row[2] for row in rows if row[3] < first}
        stored = splits_of(source, fold, folds).membership
        for purpose in ("resume", "evaluate"):
            assert parts(splits_of(source, fold, folds, stored, purpose)) == [trained, held]


def test_folds_of_events_are_those_of_scikit_learn():
    rows = [(n, "a", n, n) for n in range(60)]
    expected = [[[rows[n] for n in x] for x in pair] for pair in TimeSeriesSplit(4).split(rows)]
    assert all_folds(Rows(rows, is_timed=True), 4) == expected


def test_patients_with_every_class_are_folded_and_a_lone_class_is_always_trained_on(caplog):
    rows = [(n, "abcde"[n % 5], n // 5, 0) for n in range(15)]
    found = all_folds(Rows([*rows, (99, "z", 9, 0)]), 3)
    assert sorted(row for _, held in found for row in held) == rows
    assert "Every fold trains on 1 example that" in caplog.text
    with pytest.raises(DataError, match=r"only 3 examples or groups .* too few for 4 folds"):
        splits_of(Rows(rows), 0, 4)["train"]


@pytest.mark.parametrize("kind", TASKS)
def test_every_kind_of_data_is_scored_once_with_its_copies(kind, tmp_path):
    write, (config, *settings) = TASKS[kind]
    contents = items(18)
    data = write(tmp_path, contents + [x._replace(name=f"copy{x.number}y") for x in contents])
    scored = []
    for fold in range(3):
        splits = resolve(config, [*settings, f"data.fold={fold}", "data.folds=3"], data)[1]
        assert not contents_of(splits["train"]) & contents_of(splits["validation"])
        scored += contents_of(splits["validation"])
    assert sorted(scored) == [(n, 0) for n in range(18)]


def test_a_run_keeps_its_fold_when_it_is_resumed_and_its_data_moves(tmp_path):
    write, arguments = TASKS["classification"]
    write(tmp_path / "data" / "train", items(20))
    write(tmp_path / "data" / "val", items(24)[20:])
    arguments = (*arguments, "data.fold=1", r"data.group_by=n0(\d)", "data.folds=2")
    seedbed.train(*arguments, data=tmp_path / "data", out=tmp_path / "run", stop_at=1)
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    run = seedbed.train(*arguments, data=moved, out=tmp_path / "run", stop_at=2)
    held = contents_of(run.evaluator("validation", moved).source)
    assert sorted(number for number, _ in held) in ([*range(10)], [*range(10, 20)])
    assert contents_of(run.evaluator().source) == held
    with pytest.raises(DataError, match="chosen when the run was trained"):
        seedbed.load(run.path, "data.fold=0").evaluator()
    with pytest.raises(DataError, match="trained on all the examples of fold 0"):
        resolve(arguments[0], [*arguments[1:], "data.fold=0", f"init.weights={run.path}"], moved)


def test_a_fold_past_the_last_is_refused():
    with pytest.raises(ConfigError, match="the 5 folds count from 0 to 4"):
        load_config("digits", ["data.fold=5"])


def test_a_holdout_takes_one_of_a_few_patients_who_each_have_every_class():
    rows = [(n + 1, "abcde"[(n + n // 5) % 5], n // 5, 0) for n in range(15)]
    splits = Splits(DataConfig(train=Digits(), holdout=0.1), lambda _: Rows(rows))
    trained, held = parts(splits)
    assert len(held) == 5
    assert not column(trained, 2) & column(held, 2)
