"""What a user's task gets from `seedbed report` and `seedbed data`."""

import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from support import TESTS, write_class_folders

import seedbed
from seedbed.errors import InputError
from seedbed.inspection import examples
from seedbed.reports import page
from seedbed.reports.markup import joined
from seedbed.reports.rendering import render
from seedbed.resolve.experiment import load_config, resolve
from seedbed.task import TaskConfig, panels

EXAMPLES = TESTS.parent / "examples"
LOCATE = EXAMPLES / "shapes_lab/configs/locate.yaml"

SUBCLASSES = """
from seedbed.tasks.classification import Classification, ClassificationConfig


class Same(ClassificationConfig):
    pass


class Embedder(ClassificationConfig):
    def build(self):
        return _Embedder(self)


class _Embedder(Classification):
    def predictions(self, outputs, batch):
        return {"embedding": outputs}
"""


@pytest.fixture(autouse=True)
def _with_the_examples_and_without_slow_charts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(page, "curves", lambda logs: ())


def page_of(run, tmp_path, **options):
    seedbed.report(run, output="page.html", **options)
    return (tmp_path / "page.html").read_text("utf-8")


def test_the_example_task_has_panels_that_agree_with_eval(tmp_path):
    run = seedbed.train(LOCATE, "train.steps=2", "eval.every=2", out="run")
    del sys.modules["shapes_lab.task"]  # As in a new process, where the page must import it.
    made = page_of("run", tmp_path)
    section = made.partition("Model of run")[2]
    distance = re.search("<dt>distance</dt><dd>(.*?)</dd>", section)[1]
    assert float(distance) == pytest.approx(run.metrics[-1]["distance"], abs=6e-5)
    assert "all 90 examples (the limit is 5,000)" in section
    assert "<figcaption>Hits by tolerance</figcaption><svg" in section
    assert section.count("<img") == 6


def test_the_example_task_outlines_its_targets():
    experiment, splits = resolve(LOCATE, [], None)
    tiles = examples.tiles(experiment.task, splits["train"], seed=0)
    assert len(tiles) == 32
    for (image,), _, (outline,) in tiles:
        shape = np.argwhere(image.min(2) > 128) + 0.5
        assert len(shape)
        assert ((outline.box[:2] <= shape) & (shape <= outline.box[2:])).all()


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda pixels: pixels, (0, 51, 255)),
        (lambda pixels: pixels.astype(np.float32), (0, 51, 255)),
        (lambda pixels: pixels / 255, (0, 51, 255)),
        (lambda pixels: pixels / 127.5 - 1, (0, 51, 255)),
        (lambda pixels: pixels[..., 1], (51, 51, 51)),
        (lambda pixels: pixels.ravel(), None),
    ],
)
def test_a_task_without_a_preview_is_shown_by_its_image(tmp_path, monkeypatch, convert, expected):
    from shapes_lab import task

    def example(self, fetch, index, rng, training):
        return {"image": convert(np.full((4, 4, 3), (0, 51, 255), np.uint8))}

    class Plain(TaskConfig):
        def build(self):
            return task._Locate(self)

    monkeypatch.setattr(task._Locate, "example", example)
    monkeypatch.setattr(task, "Plain", Plain, raising=False)
    Plain.__module__, Plain.__qualname__ = task.__name__, "Plain"
    config = load_config(LOCATE).replace(task=Plain())
    sheet = seedbed.inspect_data(write_class_folders(tmp_path / "photos", 2), config=config)
    colour = sheet.contact_sheet and Image.open(sheet.contact_sheet).getpixel((50, 50))
    assert colour == expected


def test_a_subclass_keeps_its_panels_unless_it_predicts_something_else(
    trained, tmp_path, monkeypatch
):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/my_classifiers.py").write_text(SUBCLASSES)
    monkeypatch.syspath_prepend(tmp_path / "code")
    for name in ("Same", "Embedder", "Gone"):
        config = shutil.copytree(trained.path, tmp_path / name) / "config.yaml"
        own_type = f"type: my_classifiers:{name}"
        config.write_text(config.read_text().replace("type: classification", own_type))
    made = page_of(["Same", "Embedder", "Gone"], tmp_path)
    _, same, embedder, gone = made.split("<h2>Model of ")
    assert "Confusion matrix" in same
    assert "The panels of my_classifiers:Embedder raised KeyError(" in embedder
    assert "results are missing" in gone


def test_a_task_without_panels_has_no_section_and_takes_no_data(write_run, tmp_path):
    assert "Model of" not in page_of(write_run("a"), tmp_path)
    with pytest.raises(InputError, match="reads no data"):
        page_of("a", tmp_path, max_examples=3)


def test_every_string_of_a_panel_stays_text():
    text, pixels = "<script>$a_{$", np.zeros((4, 4, 3), np.uint8)
    parts = [
        panels.Heading(text),
        panels.Note(text),
        panels.KeyScores({text: 1.0}),
        panels.Table(text, [text, text], [[text, np.int64(3)]]),
        panels.Chart(text, text, text, [panels.Curve(text, [0, 1], [0, 5])]),
        panels.ConfusionMatrix(np.array([0]), np.array([0]), [text]),
        panels.Gallery(
            [panels.Card(x, text, [panels.Caption(text, text)]) for x in (text, pixels)]
        ),
        panels.Scenes([panels.Scene(pixels, text, [panels.Box((0, 0, 2, 2), text, 0.5)])]),
        panels.Samples([text]),
    ]
    for made in render(parts):
        assert "<script>" not in made
        assert "&lt;script&gt;$a_{$" in made
    assert "<td>3</td>" in joined(render(parts[3:4]))
    with pytest.raises(TypeError, match="A str is not one of"):
        joined(render([text]))
