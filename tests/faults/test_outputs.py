"""Every command that writes replaces its own earlier output, and nothing else."""

import io
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from detectors import outlined, write_coco
from PIL import Image
from sequences import TINY_GIN, TINY_REFORMER
from support import TESTS, write_class_folders
from typer.testing import CliRunner

import seedbed
from seedbed.cli.commands import app
from seedbed.errors import InputError
from seedbed.inspection.sheet import draw_sheet
from seedbed.task import Tile

STORED = TESTS / "runs" / "stored"
FILES = {
    "safetensors": "out.safetensors",
    "stablehlo": "out.stablehlo",
    "onnx": "out.onnx",
    "import": "out.yaml",
    "png sheet": "out.png",
    "jpeg sheet": "out.jpg",
    "report": "out.html",
}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """Runs the command of a kind of output, with `-o target`."""
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "model.gin").write_text(TINY_GIN)
    photos = write_class_folders(folder / "photos", 2)
    run = seedbed.train("outside:ratings", "log.every=100", out=folder / "run").path

    def write(kind, target):
        if kind == "import":
            command("import", folder / "model.gin", "-o", target)
        elif kind == "report":
            seedbed.report(run, output=target)
        elif kind.endswith("sheet"):
            seedbed.inspect_data(photos, config="digits", output=target)
        else:
            seedbed.export(run, target, format=kind)

    return write


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("content", [b"file,label\na.jpg,cat\n", b"", bytes(range(256))])
def test_a_users_file_is_not_replaced(write, kind, content):
    Path(FILES[kind]).write_bytes(content)
    with pytest.raises(InputError, match=f"{FILES[kind]}: already exists"):
        write(kind, FILES[kind])
    assert contents(".") == {Path(FILES[kind]): content}


@pytest.mark.parametrize("kind", FILES)
def test_a_command_can_be_repeated_but_replaces_no_other_kind_of_output(write, kind):
    file = Path("new", FILES[kind])
    write(kind, file)
    first = file.stat().st_ino
    write(kind, file)
    assert file.stat().st_ino != first, "the file is swapped whole, not rewritten in place"
    assert not list(Path("new").glob(".*"))
    for other, name in FILES.items():
        if other.split()[-1] != kind.split()[-1]:
            shutil.copy(file, name)
            with pytest.raises(InputError, match="already exists"):
                write(other, name)
            assert Path(name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("kind", FILES)
def test_a_link_and_its_foreign_target_stay(write, kind):
    Path("notes").write_text("mine")
    (link := Path(FILES[kind])).symlink_to("notes")
    with pytest.raises(InputError, match="already exists"):
        write(kind, link)
    assert (link.is_symlink(), link.read_text()) == (True, "mine")


@pytest.mark.parametrize("kind", ["safetensors", "stablehlo", "onnx", "import"])
@pytest.mark.parametrize(
    "name", ["config.yaml", "status.json", "checkpoints/5/manifest.json", "checkpoints/5/new"]
)
def test_a_runs_own_files_stay(write, kind, name):
    before = contents(run := shutil.copytree(STORED / "dcn", Path("run")))
    with pytest.raises(InputError, match=r"already exists|is a checkpoint"):
        write(kind, run / name)
    assert contents(run) == before


@pytest.mark.parametrize("kind", ["import", "report", "png sheet", "jpeg sheet"])
def test_output_that_the_user_has_edited_stays(write, kind):
    write(kind, file := Path(FILES[kind]))
    if kind.endswith("sheet"):
        with Image.open(file) as sheet:
            sheet.paste("red", (20, 20, 40, 40))
            sheet.copy().save(file)
    else:
        file.write_text(file.read_text() + "seed: 7\n")
    edited = file.read_bytes()
    with pytest.raises(InputError, match="already exists"):
        write(kind, file)
    assert file.read_bytes() == edited


def test_the_default_names_are_protected_too(trained, colours):
    Path("report.html").write_text("<!doctype html>\n<p>My thesis</p>")
    Image.new("RGB", (208, 228), "white").save("contact_sheet.png", compress_level=1)
    before = contents(".")
    for arguments in (("report", trained.path), ("data", colours)):
        with pytest.raises(InputError, match="already exists"):
            command(*arguments)
    assert contents(".") == before


def test_other_programs_files_in_the_same_format_stay(write):
    safetensors.numpy.save_file({"x": np.ones(2)}, "out.safetensors", {"format": "pt"})
    Path("out.stablehlo").write_bytes(jax.export.export(jax.jit(lambda x: x))(1.0).serialize())
    Path("new.stablehlo.json").write_text('{"notes": "mine"}')
    noise = np.random.default_rng(0).integers(256, size=(228, 208, 3), dtype=np.uint8)
    Image.fromarray(noise).save("out.jpg", quality=95)
    before = contents(".")
    for kind, name in [
        *((kind, FILES[kind]) for kind in ("safetensors", "stablehlo", "jpeg sheet")),
        ("stablehlo", "new.stablehlo"),
    ]:
        with pytest.raises(InputError, match="already exists"):
            write(kind, name)
    assert contents(".") == before


@pytest.mark.parametrize("kind", ["stablehlo", "import", "report", "png sheet", "jpeg sheet"])
def test_output_from_before_files_were_stamped_is_recognised(write, kind):
    write(kind, file := Path(FILES[kind]))
    if kind == "stablehlo":
        file.write_bytes(jax.export.export(jax.jit(lambda x: x))(1.0).serialize())
    elif kind.endswith("sheet"):
        frames = np.random.default_rng(0).integers(256, size=(11, 1, 10, 12, 3))
        draw_sheet([Tile(each, "cat") for each in frames]).save(file, quality=95, compress_level=1)
    else:
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(line for line in lines if "Written by seedbed" not in line))
    unstamped = file.read_bytes()
    write(kind, file)
    assert file.read_bytes() != unstamped


@pytest.mark.parametrize("kind", FILES)
def test_a_write_that_fails_leaves_the_earlier_output(write, kind, monkeypatch):
    write(kind, FILES[kind])
    before = contents(".")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises((OSError, InputError), match="No space left"):
        write(kind, FILES[kind])
    assert contents(".") == before


def test_an_unknown_ending_needs_a_format(trained):
    with pytest.raises(InputError, match="does not say which format"):
        seedbed.export(trained.path, "model.pt")
    assert not contents(".")
    seedbed.export(trained.path, "model.pt", format="safetensors")
    assert safetensors.numpy.load_file("model.pt")


def test_the_target_is_refused_before_the_run_is_opened():
    Path("x.onnx").write_text("mine")
    Path("x.html").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        seedbed.export("no-such-run", "x.onnx")
    with pytest.raises(InputError, match="already exists"):
        seedbed.report("no-such-run", output="x.html")


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """A detector whose data is in `images/train` and `images/val`, and that data's root."""
    root, overrides = tmp_path_factory.mktemp("cells"), []
    for split, name in (("train", "train"), ("validation", "val")):
        (images := root / "images" / name).mkdir(parents=True)
        file = write_coco(images / f"{name}.json", [[outlined(4, 4, 24, 24)]] * 2)
        overrides.append(f"data.{split}={{type: coco, annotations: {file}, images: {images}}}")
    run = shutil.copytree(STORED / "retinanet", tmp_path_factory.mktemp("detector") / "run")
    (run / "config.yaml").write_text(seedbed.show(run / "config.yaml", *overrides))
    return seedbed.load(run), root


@pytest.fixture
def inbox():
    Path("inbox").mkdir()
    for name in "ab":
        Image.new("RGB", (30, 20), "grey").save(f"inbox/{name}.png")
    return Path("inbox")


@pytest.mark.parametrize("output", ["inbox", "inbox/drawn", "link"])
@pytest.mark.parametrize("inputs", ["inbox", ["inbox/a.png", "inbox/b.png"]])
def test_predictions_do_not_join_their_inputs(cells, inbox, inputs, output):
    Path("link").symlink_to(inbox)
    with pytest.raises(InputError, match="in a folder of the inputs"):
        cells[0].predict(inputs, output=output)
    assert sorted(os.listdir(inbox)) == ["a.png", "b.png"]


@pytest.mark.parametrize("output", ["images", "images/train", "images/val/drawn"])
def test_predictions_do_not_join_the_runs_data(cells, inbox, output):
    run, root = cells
    before = sorted(root.rglob("*"))
    with pytest.raises(InputError, match="in the run's data set"):
        run.predict(inbox, output=root / output)
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("name", ["results.json", "pictures/2-b.jpg"])
def test_predict_can_be_repeated_but_replaces_no_users_file(cells, inbox, name, monkeypatch):
    monkeypatch.chdir(inbox)  # Files in the working folder do not make it a data set.
    for _ in range(2):
        found = cells[0].predict(["a.png", "b.png"], output="out")
    results = json.loads(Path("out/results.json").read_text())
    assert len(results) == sum(len(each["detections"]) for each in found)
    assert Image.open(found[0]["picture"]).size == (30, 20)

    Image.new("RGB", (30, 20)).save(photo := io.BytesIO(), "JPEG", quality=92)
    theirs = json.dumps(results).encode() if name == "results.json" else photo.getvalue()
    Path("out", name).write_bytes(theirs)
    before = contents("out")
    with pytest.raises(InputError, match="already exists"):
        cells[0].predict_each(["a.png", "b.png"], output="out")
    assert contents("out") == before


def test_samples_replace_nothing_and_do_not_join_the_corpus():
    Path("corpus").mkdir()
    for number in range(3):
        Path(f"corpus/{number}.txt").write_text(f"text number {number} " * 40)
    settings = (*TINY_REFORMER[1:], "task.tokens.length=16", "train.steps=1", "eval.sets={}")
    full = ("task.model.attention=[{type: full}]", "checkpoint.best=null")
    seedbed.train("quick_reformer", *settings, *full, data="corpus", out="run")
    with pytest.raises(InputError, match="in the run's data set"):
        seedbed.sample("run", output="corpus")
    assert len(os.listdir("corpus")) == 3

    Path("out").mkdir()
    Path("out/0.txt").write_text("mine")
    Path("out/1.txt").symlink_to("unmounted/notes.txt")
    assert [each["file"] for each in seedbed.sample("run", output="out")] == ["out/2.txt"]
    assert (Path("out/0.txt").read_text(), Path("out/1.txt").is_symlink()) == ("mine", True)
