"""The data format in examples/, found through its entry point by every command."""

import sys
import tomllib
from typing import ClassVar

import numpy as np
import pytest
from support import TESTS

import seedbed
from seedbed.data.discovery import discover
from seedbed.data.formats import ENTRY_POINT_GROUP, installed_formats
from seedbed.data.image_folder import ImageFolder
from seedbed.data.membership import Membership
from seedbed.data.sequences.discovery import SEQUENCES
from seedbed.data.video.discovery import VIDEOS
from seedbed.errors import DataError
from seedbed.resolve.experiment import load_config, resolve
from seedbed.runs.sets import open_for_evaluation

EXAMPLES = TESTS.parent / "examples"
FORMAT = "shapes_lab.array_format:ImageArrays"


class Sounds(ImageFolder):
    data_kind: ClassVar[str] = "sounds"


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Writes the metadata that pip would, with the example's entry points and any others."""

    def install(**others):
        project = tomllib.loads((EXAMPLES / "pyproject.toml").read_text())["project"]
        entries = project["entry-points"][ENTRY_POINT_GROUP] | others
        metadata = tmp_path_factory.mktemp("site") / "shapes_lab-0.1.0.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: shapes-lab\nVersion: 0.1.0\n")
        lines = [f"[{ENTRY_POINT_GROUP}]", *(f"{name} = {x}" for name, x in entries.items())]
        (metadata / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(metadata.parent)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        installed_formats.cache_clear()

    yield install
    installed_formats.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "shapes_lab"]:
        del sys.modules[name]


def write_arrays(file, count):
    images = np.random.default_rng(count).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    np.savez(file, images=images, labels=np.array(["disc", "ring"] * (count // 2)))
    return file


def test_train_eval_and_data_find_the_same_splits(install, tmp_path):
    install()
    (folder := tmp_path / "shapes").mkdir()
    write_arrays(folder / "train.npz", 8)
    write_arrays(folder / "val.npz", 4)
    expected = {"train": (FORMAT, 8), "validation": (FORMAT, 4)}

    trained = resolve("quick_resnet", (), folder)
    scored = open_for_evaluation(trained[0], folder, None, (), lambda _: Membership())
    for config, splits in (trained, scored):
        sources = config.data.sources
        assert {k: (x.type_name(), len(splits[k])) for k, x in sources.items()} == expected

    report = seedbed.inspect_data(folder, output=tmp_path / "sheet.png")
    assert {k: (x.format, x.examples) for k, x in report.splits.items()} == expected
    assert (report.kind, report.recipe, report.findings) == ("images", "quick_resnet", [])

    (tmp_path / "config.yaml").write_text(trained[0].to_yaml())
    assert load_config(tmp_path / "config.yaml").data == trained[0].data


def test_an_installed_format_comes_first_and_takes_only_its_own_files(install, tmp_path):
    images, tokens = write_arrays(tmp_path / "images.npz", 4), tmp_path / "tokens.npz"
    np.savez(tokens, ids=np.arange(100))
    assert discover(images, SEQUENCES)[""].type_name() == "token_arrays"
    install()
    assert discover(images, SEQUENCES)[""].type_name() == FORMAT
    assert discover(tokens, SEQUENCES)[""].type_name() == "token_arrays"


def test_a_task_refuses_an_installed_format_of_another_kind(install, tmp_path):
    install()
    with pytest.raises(DataError, match=f"holds images in the format {FORMAT}, which this task"):
        discover(write_arrays(tmp_path / "images.npz", 4), VIDEOS)


def test_two_files_for_one_split_are_refused(install, tmp_path):
    install()
    for name in ("train", "val", "valid"):
        write_arrays(tmp_path / f"{name}.npz", 4)
    with pytest.raises(DataError, match="is the validation split too"):
        discover(tmp_path)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("no_such_module:Format", "cannot import no_such_module"),
        ("pathlib:Path", "must be a subclass"),
        (f"{__name__}:Sounds", "its data_kind is 'sounds'"),
    ],
)
def test_a_broken_format_is_named_and_skipped(install, tmp_path, caplog, reference, cause):
    install(broken=reference)
    assert discover(write_arrays(tmp_path / "images.npz", 4))[""].type_name() == FORMAT
    assert "format broken is skipped" in caplog.text
    assert cause in caplog.text
