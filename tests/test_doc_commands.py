"""Every `seedbed` line of the manual, on generated data and with a tiny model."""

import glob
import re
import runpy
import shutil
import sys

import numpy as np
import pytest
import typer
from corpora import TINY_GPT, json_lines, questions
from detectors import TINY_RETINANET, TINY_YOLO, outlined, write_coco
from manual_pages import MIGRATION_GUIDES, commands_in
from parity.packed_checkpoints import unpack
from PIL import Image
from rankers import TINY_DLRM, write_shop
from sequences import TINY_REFORMER
from support import DOCS, TESTS, TINY, write_class_folders
from videos import TINY_VIDEO, numbered, write_video

import seedbed
from seedbed.cli.commands import app

_SMALL_RESNET = ("task.backbone={type: resnet, blocks: [1], width: 4}", "task.image.size=8")
SHRUNK = {
    "digits": TINY,
    "quick_resnet": (*_SMALL_RESNET, *TINY[2:]),
    "finetune_resnet18": (*_SMALL_RESNET, *TINY[2:], "init.weights=null"),
    "finetune": (*_SMALL_RESNET, *TINY[2:], "init.weights=null"),
    "finetune_detector": (*TINY_RETINANET[1:], "init.weights=null"),
    "quick_retinanet": (*TINY_RETINANET[1:], "init.weights=null"),
    "quick_yolo": (*TINY_YOLO[1:], "init.weights=null"),
    "quick_video": (
        "task.backbone={type: resnet3d, blocks: [1], width: 4}",
        *TINY_VIDEO[3:],
        "init.weights=null",
    ),
    "quick_dlrm": TINY_DLRM[1:],
    "quick_dcn": TINY_DLRM[1:],
    "quick_reformer": TINY_REFORMER[1:],
    "quick_gpt": TINY_GPT,
    **dict.fromkeys(("old_config.yaml", "params.yaml", "model_dir/params.yaml"), ()),
}
ONLY_PARSED = re.compile(
    r"hf:|finetune_lm|adapted|_coco|_imagenet|vit_b16|\.gin|yolov4|fuji-|my_lab|my_hooks"
)
"""Full-size recipes, downloads and others' files. test_docs.py runs the examples of extending."""

GARDEN = """\
task:
  model: {num_classes: 3, input_size: [8, 8, 3], backbone: {type: resnet, resnet: {model_id: 10}}}
  train_data: {global_batch_size: 8, dtype: float32}
  validation_data: {global_batch_size: 8, dtype: float32}
trainer: {train_steps: 2}
# --experiment_type=resnet_imagenet
"""

PAGES = [
    page
    for page in (DOCS.parent / "README.md", *sorted(DOCS.glob("*.md")))
    if commands_in(page) and page not in MIGRATION_GUIDES  # test_migration_guides.py has those.
]


@pytest.fixture(scope="module")
def data(tmp_path_factory, trained):
    root = tmp_path_factory.mktemp("manual")
    for name in ("a", "b"):
        shutil.copytree(trained.path, root / "runs" / name)
    write_class_folders(root / "photos", 8)
    write_class_folders(root / "new_photos", 1)
    Image.fromarray(np.full((20, 30, 3), 90, np.uint8)).save(root / "new.jpg")
    for split in ("train", "val"):
        write_coco(root / "cells" / split / "boxes.json", [[outlined(4, 5, 20, 22)]] * 4)
    for name in ("new", *(f"clips/{kind}/{n}" for kind in "ab" for n in range(3))):
        write_video(root / f"{name}.mp4", numbered(8))
    (root / "clicks").mkdir()
    for name in ("clicks.csv", "new.csv", "clicks/train.csv"):
        write_shop(root / name)
    (root / "book.txt").write_text("Once upon a time there was a seed.\n" * 200)
    (root / "problems.jsonl").write_bytes(json_lines(questions(20)))
    for name in ("old_config.yaml", "params.yaml"):
        (root / name).write_text(GARDEN)
    unpack(TESTS / "parity/reference/garden_checkpoints/vit_adamw.json.xz", root / "model_dir")
    return root


def shrunk(words):
    if words[0] == "sweep":
        fewer = {"20": "2", "seed=0,1,2": "seed=0", "data.fold=0..4": "data.fold=0..1"}
        return [*(fewer.get(word, word) for word in words), *SHRUNK[words[1]]]
    if words[0] != "train":
        return [path for word in words for path in sorted(glob.glob(word)) or [word]]
    is_on_pixels = words[1] == "quick_reformer" and "photos" in words
    own = ["task.tokens.size=4"] if is_on_pixels else []
    own += ["task.tokens.length=32"] * ("book.txt" in words)
    own += ["train.steps=16"] * ("train.epochs=40" in words)
    words = [word.replace("a:936", "a:12") for word in words if word != "train.epochs=40"]
    return [*words, *SHRUNK[words[1]], *own]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_of_a_page_run_in_order(page, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(data, tmp_path / "work"))
    if page.name == "reports.md":
        shutil.copytree("runs/a", "run")
    if page.name == "converting.md":  # Its checkpoint has four outputs.
        write_class_folders(tmp_path / "work/photos", 8, {"yellow": (200, 200, 40)})
    program = typer.main.get_command(app)
    for _, *words in commands_in(page):
        if ONLY_PARSED.search(" ".join(words)):
            program.commands[words[0]].make_context(words[0], words[1:])
            if (
                words[0] == "train"
                and words[1] in seedbed.list_recipes()
                and "my_" not in str(words)
            ):
                seedbed.show(words[1], *(x for x in words if "=" in x and "weights" not in x))
        else:
            assert not program.main(shrunk(words), standalone_mode=False), words
    if page.name == "export.md":
        snippets = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        (code,) = (x for x in snippets if "import seedbed" in x)  # tests/exports runs the others.
        (script := tmp_path / "example.py").write_text(code)
        runpy.run_path(str(script))
    if page.name == "tutorial.md":
        monkeypatch.syspath_prepend(".")
        monkeypatch.delitem(sys.modules, "preprocess", raising=False)
        monkeypatch.setattr(sys, "argv", ["classify.py", "new.jpg"])
        for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            (script := tmp_path / "example.py").write_text(code)
            runpy.run_path(str(script))
        (expected,) = seedbed.predict("run", ["new.jpg"])
        label, score = re.findall(r"new\.jpg: (\w+) \((.*)\)", capsys.readouterr().out)[0]
        assert (label, float(score)) == (
            expected["label"],
            pytest.approx(expected["score"], abs=1e-3),
        )
