"""Training keeps the log and the config that a folder holds, and Seedbed reads what it wrote."""

import json
import shutil

import numpy as np
import pytest
from support import logged

import seedbed
from seedbed.errors import InputError, LimitError, RunError


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file: file.read_bytes() for file in files}


@pytest.mark.parametrize("stop_at", [None, 4])
@pytest.mark.parametrize("branches", [False, True])
def test_a_run_whose_checkpoints_were_deleted_is_not_overwritten(train, stop_at, branches):
    run = train(stop_at=stop_at).path
    origin = shutil.copytree(run, run.with_name("origin"))
    shutil.rmtree(run / "checkpoints")
    before = contents(run)
    with pytest.raises(InputError, match="its checkpoints are gone"):
        train("seed=1", from_run=origin if branches else None)
    assert contents(run) == before


@pytest.mark.parametrize(
    "files",
    [
        {".lock": "", "config.yaml": "mine: 1"},
        {".lock": "", "metrics.jsonl": "{}"},
        {".lock": "4711"},
        {"status.json": json.dumps({"state": "deployed"}), "config.yaml": "mine: 1"},
    ],
)
def test_another_programs_folder_is_left_alone(train, tmp_path, files):
    (tmp_path / "run").mkdir()
    for name, text in files.items():
        (tmp_path / "run" / name).write_text(text)
    with pytest.raises(InputError, match="is not a run folder"):
        train()
    assert {file.name: file.read_text() for file in (tmp_path / "run").iterdir()} == files


@pytest.mark.parametrize("end", ["killed", "interrupted", "diverged"])
def test_a_run_that_never_saved_starts_afresh_and_keeps_its_earlier_log(train, tmp_path, end):
    run = tmp_path / "run"

    def interrupt(report):
        if report.step == 3:
            shutil.copy(run / "status.json", tmp_path)
            raise RunError("diverged") if end == "diverged" else KeyboardInterrupt

    with pytest.raises((KeyboardInterrupt, RunError)):
        train("seed=5", on_step=interrupt)
    if end == "killed":  # It had no chance to write its last status.
        shutil.copy(tmp_path / "status.json", run)
    earlier = logged(run)
    assert train().step == 12
    (attempt,) = (run / "attempts").iterdir()
    assert logged(attempt) == earlier
    assert "seed: 5\n" in (attempt / "config.yaml").read_text()


def test_a_stored_config_over_the_size_limit_opens(trained, tmp_path):
    run = shutil.copytree(trained.path, tmp_path / "run")
    text = (run / "config.yaml").read_text().replace("blue", "b" * 5 * 2**20)
    (run / "config.yaml").write_text(text)
    export = seedbed.export(run, tmp_path / "model.safetensors")
    image = np.zeros((8, 8, 3), np.uint8)
    expected = trained.predict(image)[0]["probabilities"]
    assert seedbed.predict(export, image)[0]["probabilities"] == expected
    assert len(seedbed.show(run / "config.yaml")) > 5 * 2**20

    (tmp_path / "typed.yaml").write_text(text)
    with pytest.raises(LimitError, match="4 MiB"):
        seedbed.show(tmp_path / "typed.yaml")


def test_a_stored_config_may_list_many_values_but_not_multiply_them(trained, tmp_path):
    run = shutil.copytree(trained.path, tmp_path / "run")
    text = (run / "config.yaml").read_text()
    many = f"imported: {{dialect: trax, waived: [{'a,' * 200_001}]}}"
    (run / "config.yaml").write_text(text.replace("imported: null", many))
    assert len(seedbed.load(run).config.imported.waived) == 200_001

    levels = [f"a{n}: &a{n} [{f'*a{n - 1}, ' * 100}]" for n in range(1, 6)]
    (run / "config.yaml").write_text("\n".join(["a0: &a0 x", *levels]))
    with pytest.raises(LimitError, match="values"):
        seedbed.load(run)
