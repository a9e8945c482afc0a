import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from support import COLOURS, DOCS, HUB, run_cli, status, write_class_folders

from seedbed.resolve.experiment import load_config


def block(page, language, number=0):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[number]


def test_the_settings_page_is_up_to_date():
    command = [sys.executable, DOCS / "make_settings.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == (DOCS / "settings.md").read_text(), "run docs/make_settings.py"
    assert "| None" not in printed, "every field needs a description"


def test_the_example_config_is_valid(tmp_path):
    (tmp_path / "run.yaml").write_text(block("configs.md", "yaml"))
    assert list(load_config(tmp_path / "run.yaml").eval_sets()) == ["validation", "eval_train"]


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.new("L", (8, 8)).save("seven.png")
    (tmp_path / "example.py").write_text(block("python.md", "python"))
    runpy.run_path("example.py")
    assert "'file': 'seven.png', 'label'" in capsys.readouterr().out


def test_the_uncertainty_example_runs(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    labels = {"red": COLOURS["red"], "green": COLOURS["red"], "blue": COLOURS["blue"]}
    validation = write_class_folders(tmp_path / "other_photos", 2, labels)
    for name in ("run1", "run2"):
        config = shutil.copytree(trained.path, tmp_path / name) / "config.yaml"
        config.write_text(load_config(config, [f"data.validation.path={validation}"]).to_yaml())
    (tmp_path / "example.py").write_text(block("evaluating-uncertainty.md", "python"))
    runpy.run_path("example.py")
    temperature, _, disagreement = map(float, capsys.readouterr().out.split())
    assert (temperature > 1, disagreement) == (True, pytest.approx(0, abs=1e-6))


def test_the_fine_tuning_example_is_valid(tmp_path):
    text = re.sub('hf:[^"]+', str(HUB / "vit"), block("fine-tuning.md", "yaml"))
    (tmp_path / "run.yaml").write_text(text)
    assert load_config(tmp_path / "run.yaml").task.backbone.type_name() == "vit"


def test_the_example_backbone_trains(tmp_path):
    (tmp_path / "my_lab.py").write_text(block("extending.md", "python"))
    _, *arguments = block("extending.md", "sh").split()
    assert run_cli(*arguments, "train.epochs=1", cwd=tmp_path).returncode == 0
    assert "type: my_lab:TinyNet" in (tmp_path / "run" / "config.yaml").read_text()


def test_the_example_language_model_trains_and_is_sampled(tmp_path):
    (tmp_path / "my_bigram.py").write_text(block("extending.md", "python", 2))
    (tmp_path / "book.txt").write_text("abcde" * 400)
    _, *arguments = block("extending.md", "sh", 2).replace("my_lab", "my_bigram").split()
    short = ("train.steps=40", "task.tokens.length=16", "eval.every=null")
    run_cli(*arguments, *short, cwd=tmp_path)
    drawn = run_cli("sample", "bigram", "--prompt", "c", "--temperature", 0, cwd=tmp_path)
    assert drawn.stdout == "cdeabcdeabcdeabc\n"


def test_the_example_callback_stops_the_run(tmp_path):
    (tmp_path / "my_hooks.py").write_text(block("extending.md", "python", 1))
    _, *arguments = shlex.split(block("extending.md", "sh", 1))
    assert run_cli(*arguments, cwd=tmp_path).stdout.startswith("Stopped at step 234")
    assert status(tmp_path / "run")["reason"] == "good enough"
