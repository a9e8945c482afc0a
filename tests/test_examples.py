"""The outside package in examples/, installed and run as its user would."""

import ast
import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from support import DOCS, TESTS, logged, run_cli, saved_bytes

EXAMPLES = TESTS.parent / "examples"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    copy = shutil.copytree(EXAMPLES, folder / "copy")
    install = ("install", "--quiet", "--no-deps", "--target", folder / "site", copy)
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(copy)
    return folder / "site"


@pytest.fixture
def train_example(installed, tmp_path):
    def train_example(name, *overrides):
        config, path = installed / "shapes_lab/configs" / name, {"PYTHONPATH": str(installed)}
        result = run_cli("train", config, *overrides, "--out", "run", cwd=tmp_path, env=path)
        assert result.returncode == 0, result.stderr
        return tmp_path / "run"

    return train_example


@pytest.mark.slow
def test_an_outside_backbone_loss_source_and_callback_serve_the_classifier(train_example):
    run = train_example("classify.yaml", "task.backbone.width=12")
    *_, last = evaluations = logged(run, "validation")
    assert last["top1"] > 0.9
    assert len(saved_bytes(run)["params/backbone/layers/1/conv/kernel"]) == 3 * 3 * 12 * 12 * 4
    assert last["loss"] < last["nll"] / 2  # Plain cross-entropy would equal it.
    classes = yaml.safe_load((run / "config.yaml").read_text())["task"]["classes"]
    assert (last["examples"], classes) == (90, ["cross", "disc", "ring"])
    assert json.loads((run / "milestones.json").read_text()) == {
        str(level): next(x["step"] for x in evaluations if x["top1"] >= level)
        for level in (0.5, 0.9)
    }


@pytest.mark.slow
def test_an_outside_task_learns(train_example):
    last = logged(train_example("locate.yaml"), "validation")[-1]
    assert (last["distance"] < 0.5, last["hits"] > 0.9) == (True, True)


def test_the_example_imports_only_what_the_manual_presents():
    rows = re.findall(r"^\| `(seedbed[\w.]*)` \|(.*)", (DOCS / "extending.md").read_text(), re.M)
    presented = {(module, name) for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    imported = {
        (node.module, each.name)
        for file in (EXAMPLES / "shapes_lab").glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("seedbed")
        for each in node.names
    }
    assert imported
    assert imported <= presented
