"""A stored search goes on, and its runs and export score with the tokenizer that they hold.

Never regenerate `swept/`. Seedbed 0.3 wrote it, and `expected.json` has the command and its scores.
"""

import json
import shutil

import pytest
from support import TESTS, approximately

import seedbed
from seedbed.config import assets

SWEPT = TESTS / "runs" / "swept"
NOTES = TESTS / "runs/released/data/notes.txt"
EXPECTED = json.loads((SWEPT / "expected.json").read_text())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(assets, "_contents", {})
    return shutil.copytree(SWEPT / "sweep", tmp_path / "sweep")


def test_more_trials_add_to_those_that_are_stored(folder):
    rows = seedbed.sweep("quick_gpt", *EXPECTED["overrides"], data=NOTES, out=folder, trials=3)
    found = [{key: row[key] for key in ("settings", "mean")} for row in rows]
    assert len(found) == 3
    assert all(row in found for row in EXPECTED["rows"])


@pytest.mark.parametrize("kind", ["run", "export"])
def test_the_best_trial_scores_as_it_did(kind, folder):
    model = folder / EXPECTED["best"] if kind == "run" else SWEPT / "best.safetensors"
    (scores,) = seedbed.evaluate(model, data=NOTES, split="validation")
    expected = EXPECTED["scores"]
    assert [{key: scores[key] for key in expected}] == approximately([expected], 1e-4)
