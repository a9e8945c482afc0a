import re
import runpy
import subprocess
import sys

from PIL import Image
from support import TESTS, run_cli

from seedbed.resolve import load_config

DOCS = TESTS.parent / "docs"


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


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
    (tmp_path / "example.py").write_text(block("commands.md", "python"))
    runpy.run_path("example.py")
    assert "'file': 'seven.png', 'label'" in capsys.readouterr().out


def test_the_example_backbone_trains(tmp_path):
    (tmp_path / "my_lab.py").write_text(block("extending.md", "python"))
    _, *arguments = block("extending.md", "sh").split()
    assert run_cli(*arguments, "train.epochs=1", cwd=tmp_path).returncode == 0
    assert "type: my_lab:TinyNet" in (tmp_path / "run" / "config.yaml").read_text()
