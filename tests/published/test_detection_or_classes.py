"""Every command takes an annotated data set for one, and never for class folders."""

import json

import pytest
from published import annotation_writers as write
from published.annotation_writers import WRITERS, crates, put, put_images
from support import run_cli

from seedbed.data.discovery import discover
from seedbed.errors import DataError


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "records"])
def test_a_classifier_refuses_every_detection_format(name, tmp_path):
    WRITERS[name](tmp_path, crates())
    with pytest.raises(DataError, match="holds boxes in the format"):
        discover(tmp_path)


def test_folders_of_images_and_labels_are_no_classes(tmp_path):
    for name in "ab":
        write.yolo_files(tmp_path / name / "images", tmp_path / name / "labels", crates())
    put(tmp_path / "data.yaml", "train: [a/images, b/images]\nnames: [crate]\n")
    with pytest.raises(DataError, match="holds boxes in the format yolo_labels"):
        discover(tmp_path)


def test_a_classifier_names_a_format_that_is_not_read(tmp_path):
    put_images(tmp_path / "training/image_2", crates())
    put(tmp_path / "training/label_2/0.txt", "Car 0 0 0 16 12 48 36 0 0 0 0 0 0 0\n")
    with pytest.raises(DataError, match="KITTI"):
        discover(tmp_path)


def test_yolos_outlines_call_for_mask_rcnn(tmp_path):
    WRITERS["yolo polygons"](tmp_path / "set", crates(12))
    result = run_cli("data", "set", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["recipe"] == "quick_maskrcnn"
