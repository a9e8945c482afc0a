"""Runs that held their data out by name keep their holdout, their scores and their future.

Never regenerate these folders. `expected.json` is from the code that wrote each: the command, its
scores, and the next two losses.
"""

import json
import shutil

import pytest
from support import TESTS, approximately, logged

import seedbed
from seedbed.errors import DataError, InputError

RELEASED = TESTS / "runs" / "released"
WITH_A_HOLDOUT = ("photos", "table", "text")


class Released:
    def __init__(self, name, root):
        self.path = shutil.copytree(RELEASED / name, root / name)
        self.expected = json.loads((self.path / "expected.json").read_text())
        self.data = shutil.copytree(RELEASED / "data", root / "data") / self.expected["data"]
        config = self.path / "config.yaml"
        config.write_text(config.read_text().replace("/tmp/data", str(root / "data")))

    def assert_scores_as_it_did(self, **options):
        (scores,) = seedbed.evaluate(self.path, step=5, **options)
        expected = self.expected["scores"]
        assert [{key: scores[key] for key in expected}] == approximately([expected], 1e-4)
        assert scores["overlap"] == 0

    def resume(self, **options):
        arguments = (self.expected["recipe"], *self.expected["overrides"])
        return seedbed.train(*arguments, data=self.data, out=self.path, **options)

    def add_examples(self):
        if self.data.is_dir():
            shutil.copy(RELEASED / "data/contest/test/red/0.png", self.data / "red" / "00.png")
        else:
            lines = self.data.read_text(encoding="utf-8").splitlines(keepends=True)
            more = "".join(line.replace("1", "2").replace("a s", "a S") for line in lines[1:2])
            self.data.write_text("".join(lines) + more, encoding="utf-8")


@pytest.mark.parametrize("name", [*WITH_A_HOLDOUT, "contest"])
def test_it_scores_as_it_did_and_the_same_command_resumes_it(name, tmp_path):
    run = Released(name, tmp_path)
    run.assert_scores_as_it_did()
    assert not (run.path / "examples.hashes").exists()
    before = len(logged(run.path, "train"))
    for step in (6, 7):
        assert run.resume(stop_at=step).step == step
    losses = [row["loss"] for row in logged(run.path, "train")[before:]]
    assert losses == pytest.approx(run.expected["losses"], rel=1e-3)


@pytest.mark.parametrize("name", WITH_A_HOLDOUT)
def test_it_finds_its_data_after_a_move(name, tmp_path):
    run = Released(name, tmp_path)
    (tmp_path / "data").rename(tmp_path / "moved")
    run.assert_scores_as_it_did(data=tmp_path / "moved" / run.data.name)


@pytest.mark.parametrize("name", WITH_A_HOLDOUT)
def test_changed_data_is_refused_until_a_resume_has_stored_the_holdout(name, tmp_path):
    unmigrated, migrated = Released(name, tmp_path / "a"), Released(name, tmp_path / "b")
    unmigrated.add_examples()
    with pytest.raises(DataError, match="Which examples were held out is not known"):
        seedbed.evaluate(unmigrated.path)

    migrated.resume(stop_at=5)
    migrated.add_examples()
    migrated.assert_scores_as_it_did()
    with pytest.raises(InputError, match=r"data\.train: its records were"):
        migrated.resume()


def test_a_run_keeps_its_lsh_rule_unless_an_override_changes_it(tmp_path):
    run = Released("text", tmp_path)
    run.expected["overrides"].append("task.model.attention.0.causal=evaluation")
    with pytest.raises(InputError, match='causal: true -> "evaluation"'):
        run.resume()


def test_the_checkpoint_that_a_test_split_chose_still_opens(tmp_path):
    run = Released("contest", tmp_path)
    best = json.loads((run.path / "status.json").read_text())["best_step"]
    assert run.resume().step == 12
    assert seedbed.load(run.path, step="best").step == best
