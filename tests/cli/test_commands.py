import json
import os
import pty
import shutil
import subprocess
import sys

import pytest
from support import COLOURS, TINY, run_cli, start_cli, write_class_folders

from seedbed.recipes import RECIPES


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_list_imports_no_jax():
    command = [sys.executable, "-X", "importtime", "-m", "seedbed", "list"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    names = [line.split()[0] for line in result.stdout.splitlines()]
    assert names[:4] == ["digits", "quick_resnet", "resnet50_imagenet", "darknet53_imagenet"]
    assert names == list(RECIPES)
    assert " jax\n" not in result.stderr
    assert " typer\n" in result.stderr


def test_a_yaml_bomb_is_refused_before_jax_is_imported(tmp_path):
    lines = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))
    (tmp_path / "bomb").write_text("a0: &a0 [x]\n" + "".join(lines))
    result = run_cli("import", tmp_path / "bomb", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (result.returncode, " jax\n" in result.stderr) == (2, False)
    assert "more than the limit" in result.stderr


def test_check_gives_resnet50s_size_and_rates():
    (report,) = json_lines(run_cli("check", "resnet50_imagenet", "--lr-at", "0,6255", "--json"))
    assert report["parameters"] == 25_557_032
    assert report["learning_rate"] == {"0": 0, "6255": 0.4}


@pytest.mark.smoke
def test_from_show_to_predict_with_names_that_look_like_markup(tmp_path):
    names = dict(zip(["[bold]x", ":smile: no", "é\x1b[2J"], COLOURS.values(), strict=True))
    data = write_class_folders(tmp_path / "my [photos]", 8, names)
    (tmp_path / "run.yaml").write_text(run_cli("show", "digits", *TINY, "train.steps=60").stdout)

    trained = run_cli("train", "run.yaml", "--data", data, "--out", "run [1]", cwd=tmp_path)
    assert trained.stdout.startswith("Finished at step 60 of 60, in run [1]\nvalidation (3 ")
    assert "Length: 60 steps of 4 examples, 12 epochs" in trained.stderr
    assert "examples/s  0:00:00 left" in trained.stderr
    assert "\x1b" not in trained.stderr
    assert "Warning" not in trained.stderr

    run = tmp_path / "run [1]"
    (scores,) = json_lines(run_cli("eval", run, "--json"))
    assert (scores["split"], scores["examples"], scores["top1"]) == ("validation", 3, 1)
    assert {"loss", "top5", "nll", "ece", "brier"} <= scores.keys()
    table = run_cli("eval", run).stdout
    assert all(name in table for name in ("[bold]x", ":smile: no", "é\\x1b[2J"))

    files = [data / "[bold]x" / "0.png", tmp_path / "run.yaml"]
    predicted = run_cli("predict", run, *files, "--json")
    good, bad = json_lines(predicted)
    assert (good["file"], good["label"], good["class_id"]) == (str(files[0]), "[bold]x", 1)
    assert (predicted.returncode, bad["file"]) == (2, str(files[1]))
    assert "at step 60" in predicted.stderr


def test_a_terminal_gets_a_progress_bar_and_compiled_code_gets_a_cache(tmp_path):
    screen, terminal = pty.openpty()
    environment = {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "COLUMNS": "120"}
    environment |= {"JAX_COMPILATION_CACHE_DIR": "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    with start_cli(
        "train", "outside:ratings", cwd=tmp_path, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(screen, 4096):
                shown += chunk
        except OSError:  # Linux ends a terminal's output this way.
            pass
    os.close(screen)
    assert process.returncode == 0
    assert (tmp_path / "runs" / "ratings" / "checkpoints" / "12").is_dir()
    assert (tmp_path / "cache" / "seedbed" / "jax").is_dir()
    assert all(part in shown.decode() for part in ("━", "12/12", "loss ", "examples/s", " left"))


def test_types_can_come_from_the_working_directory(tmp_path):
    shutil.copy(os.path.join(os.path.dirname(__file__), "..", "outside.py"), tmp_path / "lab.py")
    script = os.path.join(os.path.dirname(sys.executable), "seedbed")
    command = [script, "show", "digits", "task.backbone=lab:StockNet"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "type: lab:StockNet" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["train", "digits", "train.stepz=1", "--out", "run"], 2, "Did you mean steps?"),
        (["train", "digits", "--data", "nowhere", "--out", "run"], 2, "nowhere: no such file"),
        (["train", "outside:ratings", "schedule.learning_rate=1e9", "--out", "run"], 1, "loss is"),
        (["check", "digits", "--lr-at", "1,x"], 2, "'x' is not a step number"),
        (["eval", "run", "--step", "worst"], 2, "--step last"),
        (["eval", "run", "--timeout", "5"], 2, "belongs to --watch"),
        (["export", "run", "--format", "pickle", "-o", "x"], 2, "Choose from: safetensors"),
    ],
)
def test_failures_have_a_message_and_an_exit_code(tmp_path, arguments, code, message):
    result = run_cli(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr


def test_train_reads_no_weights_to_print_its_outcome(tmp_path, monkeypatch):
    monkeypatch.delattr("seedbed.runs.sources.FolderSource.read")
    result = run_cli("train", "digits", *TINY, "--stop-at", "3", "--out", tmp_path / "run")
    assert result.stdout.startswith("Stopped at step 3 of")
