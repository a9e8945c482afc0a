"""Opening a run or an export imports only the user's own modules, and notices when they change."""

import datetime
import importlib
import json
import linecache
import os
import shutil
import sys
import time
import types

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import yaml
from support import TINY, run_cli_process

import seedbed
from seedbed.errors import InputError

IMAGE = np.zeros((8, 8, 3), np.uint8)
MODULE = """
import pathlib

import outside
from seedbed.callbacks import Callback, CallbackConfig
from seedbed.data.transforms import ImageTransform
from seedbed.optim.optimizers import Sgd
from seedbed.optim.schedules import ConstantSchedule

pathlib.Path("imported").touch()


class Net(outside.StockNet): ...
class Optimizer(Sgd): ...
class Rate(ConstantSchedule): ...
class Rows(outside.Ratings): ...


class Hook(CallbackConfig):
    def build(self):
        return Callback()


class Unchanged(ImageTransform):
    def __call__(self, image, *_):
        return image
"""
REFUSAL = "--trust-code"
SHORT = [override for override in TINY if not override.startswith("task.backbone")]


@pytest.fixture(scope="module")
def original(tmp_path_factory, colours):
    out = tmp_path_factory.mktemp("original") / "run"
    run = seedbed.train("digits", *SHORT, "task.backbone=outside:StockNet", data=colours, out=out)
    run.export(out.parent / "model.safetensors")
    return run


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working directory that is on the path, as in a notebook, for a user with no history."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield tmp_path
    forget_modules()


def forget_modules():
    """What a new process would not have imported."""
    for name in [name for name in sys.modules if name.startswith(("theirs", "lab"))]:
        del sys.modules[name]
    importlib.invalidate_caches()
    if os.path.exists("imported"):
        os.remove("imported")


def changed(text, changes):
    tree = yaml.safe_load(text)
    for key, value in changes.items():
        *parents, last = key.split(".")
        node = tree
        for parent in parents:
            node = node[parent]
        node[last] = value
    return yaml.safe_dump(tree)


def receive(original, changes, module="theirs/hook.py"):
    """The run `theirs` and its export `theirs.safetensors`, which arrive with a module."""
    shutil.copytree(original.path, "theirs")
    with open(module, "w") as file:
        file.write(MODULE)
    with open("theirs/config.yaml", "w") as file:
        file.write(changed((original.path / "config.yaml").read_text(), changes))
    export = original.path.parent / "model.safetensors"
    with safetensors.safe_open(export, "numpy") as file:
        about = file.metadata()
    about["config"] = changed(about["config"], changes)
    safetensors.numpy.save_file(safetensors.numpy.load_file(export), "theirs.safetensors", about)
    importlib.invalidate_caches()


def set_end_of_training(run, seconds_from_now):
    status = json.loads((run / "status.json").read_text())
    ended = datetime.datetime.fromtimestamp(time.time() + seconds_from_now, datetime.UTC)
    (run / "status.json").write_text(json.dumps(status | {"updated": ended.isoformat()}))


TRAINING_ONLY = {
    "callbacks": ["theirs.hook:Hook"],
    "optimizer.type": "theirs.hook:Optimizer",
    "schedule": {"type": "theirs.hook:Rate", "learning_rate": 0.1},
    "task.augment": ["theirs.hook:Unchanged"],
}


@pytest.mark.parametrize("name", ["theirs", "theirs.safetensors"])
@pytest.mark.parametrize("is_present", [True, False])
def test_reading_never_imports_a_training_only_type(home, original, name, is_present):
    receive(original, TRAINING_ONLY)
    if not is_present:
        os.remove("theirs/hook.py")
    run = seedbed.load(name, "eval.batch_size=4")
    assert not (home / "imported").exists()
    assert run.predict(IMAGE) == original.predict(IMAGE)
    assert "type: theirs.hook:Optimizer" in run.config.to_yaml()
    assert run.config.schedule.learning_rate == 0.1


def test_comparing_branching_and_resuming_import_nothing(home, original, colours):
    receive(original, TRAINING_ONLY | {"task.backbone.type": "theirs.hook:Net"})
    assert seedbed.report("theirs")[0]["state"] == "finished"
    settings = (*SHORT, "task.backbone=outside:StockNet")
    assert seedbed.train("digits", *settings, data=colours, from_run="theirs", out="b").step == 12
    with pytest.raises(InputError, match=r'task\.backbone\.type: "theirs\.hook:Net" -> "outside'):
        seedbed.train("digits", *settings, data=colours, out="theirs")
    assert not (home / "imported").exists()


def warm_start(source, **options):
    with open("bare.yaml", "w") as file:
        file.write(
            "task: {type: classification}\ntrain: {steps: 1, batch_size: 4}\n"
            "schedule: {type: constant, learning_rate: 0}"
        )
    return seedbed.show("bare.yaml", f"init.weights={source}", **options)


OPENINGS = {
    "load": lambda **options: seedbed.load("theirs", **options),
    "load an export": lambda **options: seedbed.load("theirs.safetensors", **options),
    "Run": lambda **options: seedbed.Run("theirs", **options),
    "with": lambda **options: seedbed.load("own", ensemble=["theirs"], **options),
    "evaluate": lambda **options: seedbed.evaluate("theirs", split="test", **options),
    "watch": lambda **options: next(seedbed.watch("theirs", split="test", **options)),
    "predict": lambda **options: seedbed.predict("theirs", IMAGE, **options),
    "export": lambda **options: seedbed.export("theirs", "new.safetensors", **options),
    "show": lambda **options: seedbed.show("theirs/config.yaml", **options),
    "train": lambda **options: seedbed.train("theirs/config.yaml", out="theirs", **options),
    "init.weights": lambda **options: warm_start("theirs", **options),
}


@pytest.mark.parametrize("opening", OPENINGS)
def test_a_received_model_is_imported_only_with_consent(home, original, opening):
    receive(original, {"task.backbone.type": "theirs.hook:Net"})
    shutil.copytree(original.path, "own")
    with pytest.raises(InputError, match=REFUSAL):
        OPENINGS[opening]()
    assert not (home / "imported").exists()
    OPENINGS[opening](trust_code=True)
    assert (home / "imported").exists()


def test_the_other_commands_refuse_a_received_model_too(home, original, colours, caplog):
    receive(original, {"task.backbone.type": "theirs.hook:Net"})
    for command in (
        lambda: seedbed.sample("theirs"),
        lambda: seedbed.check("theirs/config.yaml"),
        lambda: seedbed.inspect_data(colours, config="theirs/config.yaml"),
    ):
        with pytest.raises(InputError, match=REFUSAL):
            command()
    seedbed.report("theirs", output="report.html")
    assert REFUSAL in caplog.text
    assert not (home / "imported").exists()


def test_training_the_config_of_a_received_run_needs_consent_for_its_callbacks(home, original):
    receive(original, TRAINING_ONLY)
    config = seedbed.load("theirs").config
    with pytest.raises(InputError, match=REFUSAL):
        seedbed.train(config, out="again")
    assert not (home / "imported").exists()


def test_a_received_data_source_is_needed_only_for_its_split(home, original):
    receive(original, {"data.validation": {"type": "theirs.hook:Rows"}})
    run = seedbed.load("theirs")
    assert run.predict(IMAGE) == original.predict(IMAGE)
    with pytest.raises(InputError, match=REFUSAL):
        run.evaluate(split="validation")
    assert not (home / "imported").exists()


@pytest.mark.parametrize("name", ["theirs", "theirs.safetensors"])
@pytest.mark.parametrize("claimed_end", [-60, 3600])
def test_a_module_that_arrived_beside_the_run_needs_consent(home, original, name, claimed_end):
    receive(original, {"task.backbone.type": "lab:Net"}, module="lab.py")
    set_end_of_training(home / "theirs", claimed_end)
    with pytest.raises(InputError, match=REFUSAL):
        seedbed.load(name)
    assert not (home / "imported").exists()


@pytest.mark.parametrize("name", ["this:s", "pydoc_data.topics:topics", "tabnanny:NannyNag"])
def test_a_stored_name_cannot_import_an_unrelated_module(home, original, name):
    receive(original, {"task.backbone.type": name})
    with pytest.raises(InputError, match=REFUSAL):
        seedbed.load("theirs")
    assert name.partition(":")[0] not in sys.modules


def test_a_module_on_the_users_path_needs_no_flag(home, original, monkeypatch):
    receive(original, {"task.backbone.type": "lab:Net"}, module="lab.py")
    monkeypatch.setenv("PYTHONPATH", str(home))
    assert seedbed.load("theirs").config.task.backbone.type_name() == "lab:Net"


def test_own_runs_and_exports_open_wherever_they_are_moved(home, colours, monkeypatch):
    (home / "lab.py").write_text(MODULE)
    run = seedbed.train("digits", *SHORT, "task.backbone=lab:Net", data=colours, out="run")
    run.export("model.safetensors")
    shutil.copytree("run", "copy")
    (home / "lab.py").write_text(f"{MODULE}\n# A later edit.\n")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "empty cache"))
    for name in ("copy", "model.safetensors"):
        forget_modules()
        assert seedbed.load(name).config.task.backbone.type_name() == "lab:Net"


@pytest.mark.parametrize("since", ["copied", "edited", "exported"])
def test_own_runs_from_before_modules_were_recorded_open(home, original, since, monkeypatch):
    receive(original, {"task.backbone.type": "lab:Net"}, module="lab.py")
    set_end_of_training(home / "theirs", 0)
    time.sleep(0.02)
    name = "theirs"
    if since == "copied":
        name = shutil.copytree("theirs", "copy")
    elif since == "edited":
        (home / "lab.py").write_text(f"{MODULE}\n# A later edit.\n")
    else:
        name = "theirs.safetensors"
        monkeypatch.setattr(sys, "dont_write_bytecode", False)
        importlib.import_module("lab")  # As training did.
        forget_modules()
    assert seedbed.load(name).config.task.backbone.type_name() == "lab:Net"


@pytest.mark.slow
def test_the_command_line_imports_nothing_from_inside_a_received_run(home, original):
    receive(original, {"task.backbone.type": "hook:Net"})
    for library in ("tensorflow", "torch", "simplejson", "cloudpickle", "jax_plugins"):
        (home / "theirs" / f"{library}.py").write_text("open('imported', 'w')")
    result = run_cli_process("export", ".", "-o", "../new.safetensors", cwd="theirs")
    assert (result.returncode, REFUSAL in result.stderr) == (2, True)
    assert not (home / "theirs" / "imported").exists()
    result = run_cli_process("export", ".", "-o", "../new.safetensors", REFUSAL, cwd="theirs")
    assert result.returncode == 0, result.stderr


TASK = '''
import outside
from lab_parts import offset


class Shifted(outside.RatingConfig):
    """Adds an offset."""

    def build(self):
        task = super().build()
        task.forward = lambda model, batch, mode: model.table[:, 0] + offset() * 1
        return task
'''


@pytest.fixture
def edit(home):
    def edit(task=TASK, parts="def offset():\n    return 0\n"):
        (home / "lab.py").write_text(task)
        (home / "lab_parts.py").write_text(parts)
        forget_modules()

    edit()
    return edit


@pytest.mark.parametrize(
    "files", [{"task": TASK.replace("* 1", "+ 2")}, {"parts": "def offset():\n    return 2\n"}]
)
def test_a_change_to_the_users_code_is_noticed(edit, train, caplog, files):
    run = train("task=lab:Shifted", stop_at=6)
    run.export("model.safetensors")
    assert "changed_code" not in run.evaluate()[0]
    edit(**files)
    with pytest.raises(InputError, match="lab:Shifted: its source code has changed"):
        train("task=lab:Shifted")
    for name in (run.path, "model.safetensors"):
        assert seedbed.evaluate(name)[0]["changed_code"] == ["lab:Shifted"]
    assert "The code of lab:Shifted has changed" in caplog.text

    assert "changed_code" not in train("task=lab:Shifted", accept_changes=True).evaluate()[0]
    edit()
    with pytest.raises(InputError, match="its source code has changed"):
        train("task=lab:Shifted")  # It is finished, but not as this code.


def test_a_change_in_a_notebook_cell_is_noticed(train, monkeypatch):
    notebook = types.ModuleType("notebook")  # Like a kernel's `__main__`, it has no file.
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def run_cell(name, text):
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), vars(notebook))

    run_cell("<cell 1>", TASK.replace("from lab_parts import offset", ""))
    run_cell("<cell 2>", "def offset():\n    return 0\n")
    train("task=notebook:Shifted", stop_at=6)
    run_cell("<cell 3>", "def offset():\n    return 2\n")
    with pytest.raises(InputError, match="notebook:Shifted: its source code has changed"):
        train("task=notebook:Shifted")


def test_comments_and_unrelated_definitions_are_no_change(edit, train):
    train("task=lab:Shifted", stop_at=6)
    reworded = TASK.replace("Adds an offset.", "Other words.").replace("* 1", "*1  # Why.")
    edit(f"import json\n{reworded}\n\ndef unrelated():\n    return json\n")
    assert train("task=lab:Shifted").step == 12
