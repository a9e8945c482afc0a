import json

import pytest

from seedbed.resolve.experiment import load_config


@pytest.fixture
def write_run(tmp_path, monkeypatch):
    """Makes a run folder without checkpoints, in a fresh working directory."""
    monkeypatch.chdir(tmp_path)

    def write_run(name, *overrides, scores=(), rows=(), recipe="outside:ratings", **status):
        """`scores` are those of validation, at steps 10, 20 and so on."""
        (folder := tmp_path / name).mkdir()
        lines = [
            {"step": 10 * n, "split": "validation", "examples": 37, **each}
            for n, each in enumerate(scores, 1)
        ]
        (folder / "config.yaml").write_text(load_config(recipe, overrides).to_yaml())
        (folder / "metrics.jsonl").write_text(
            "".join(f"{json.dumps(x)}\n" for x in (*rows, *lines))
        )
        status = {"state": "finished", "step": 20, "total_steps": 20} | status
        (folder / "status.json").write_text(json.dumps(status))
        return name

    return write_run
