import contextlib
import json
import re
import shutil
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from detectors import TINY_MASK_RCNN, TINY_RETINANET, TINY_YOLO, task_for
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from seedbed.data.objects.discovery import recognise
from seedbed.errors import DataError, InputError, UnreadableRecordError

LINES = "1 0.5 0.25 0.5 0.25\n0 0.125 0.5 0.25 1\n"
BOXES = [[5, 20, 15, 60], [0, 0, 40, 20]]
NAMES = "names: [zebra, ant, unseen]\n"


def write(root, files):
    """An image for each name without content."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (80, 40)).save(root / name)
        else:
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def opened(root, lines=LINES, description=NAMES):
    files = {"images/a.png": None, "labels/a.txt": lines, "data.yaml": description}
    (config,) = recognise(write(root, files)).values()
    return config.open()


def found_in(source, index=0):
    objects = source.read(index)["objects"]
    return objects.boxes.tolist(), [each.name for each in objects.categories]


def by_split(images, labels):
    names = {"a.png": (images, None), "a.txt": (labels, LINES)}
    return {f"{at.format(x)}/{k}": y for x in ("train", "val") for k, (at, y) in names.items()}


ULTRALYTICS, ROBOFLOW = by_split("images/{}", "labels/{}"), by_split("{}/images", "{}/labels")
LAYOUTS = {
    "another machine's path": ULTRALYTICS
    | {"data.yaml": "path: C:\\sets\ntrain: images/train\nval: [images/val]\ntest:\n" + NAMES},
    "roboflow": ROBOFLOW
    | {
        "data.yaml": "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnc: 3\n"
        + NAMES
    },
    "lists": ULTRALYTICS
    | {"t.txt": ".\\images\\train\\a.png\r\n\r\n", "v.txt": "images/val/a.png"}
    | {"own.yml": "Train: t.txt\nVal: v.txt\nNames: {1: ant, 0: zebra, 2: unseen}"},
    "only names": ROBOFLOW
    | {"own.yaml": "nc: '3'\n" + NAMES, "run.yaml": "data:\n  train:\n    " + NAMES},
    "capitals": by_split("Images/{}", "Labels/{}") | {"classes.txt": "zebra\r\nant\r\nunseen\r\n"},
    "side by side": by_split("{}", "{}") | {"obj.names": "zebra\nant\nunseen\n"},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(name, tmp_path):
    found = recognise(write(tmp_path, LAYOUTS[name]))
    assert list(found) == ["train", "validation"]
    for config in found.values():
        assert (len(config.open()), found_in(config.open())) == (1, (BOXES, ["ant", "zebra"]))


def test_one_split_alone_finds_the_names_above_it(tmp_path):
    write(tmp_path, ULTRALYTICS | {"data.yaml": NAMES})
    assert found_in(recognise(tmp_path / "images/val")[""].open()) == (BOXES, ["ant", "zebra"])
    (tmp_path / "data.yaml").unlink()
    assert task_for(recognise(tmp_path)["train"].open(), *TINY_YOLO).labels == ("0", "1")


@pytest.mark.parametrize("tiny", [TINY_YOLO, TINY_RETINANET, (*TINY_MASK_RCNN, "task.masks=null")])
def test_each_detector_takes_the_classes_in_their_order(tiny, tmp_path):
    source = opened(tmp_path)
    task = task_for(source, *tiny)
    example = task.example(source.read, 0, np.random.default_rng(0), False)
    assert (task.labels, example["classes"][:3].tolist()) == (("zebra", "ant", "unseen"), [2, 1, 0])


@pytest.mark.parametrize(
    "lines",
    [
        "\ufeff" + LINES.replace("\n", " \r\n\r\n"),
        LINES.encode("utf-16"),
        *(LINES.replace(" ", gap) for gap in ("\t", ",", ", ", ";", "\xa0", "   ")),
        *(LINES.replace(".", ",").replace(" ", gap) for gap in (" ", ";")),
        LINES.replace("1 0.5", "1.0 5e-1").strip(),
    ],
)
def test_labels_as_people_save_them(lines, tmp_path):
    assert found_in(opened(tmp_path, lines)) == (BOXES, ["ant", "zebra"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.5 0.5 0.1", "has 4 fields, not 5"),
        ("0 0.5 0.5 0.2 0.1 0.9", "has 6 fields, .* confidence"),
        ("3 0.5 0.5 0.1 0.1", "there is no class 3; they go from 0 to 2"),
        ("-1 0.5 0.5 0.1 0.1", "there is no class -1"),
        ("0.5 0.5 0.1 0.1 0", "there is no class 0.5"),
        ("ant 0.5 0.5 0.1 0.1", "'ant' is not a number"),
        ("0 nan 0.5 0.1 0.1", "'nan' is not a number"),
        ("0 40 20 10 10", "the box seems to be in pixels"),
    ],
)
def test_a_bad_line_is_named(line, message, tmp_path):
    with pytest.raises(DataError, match=f"a.txt:4: {message}"):
        opened(tmp_path, f"{LINES}\n{line}\n")


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("nc: 2\n" + NAMES, "data.yaml:2: has 3 names, but nc is 2"),
        ("names: {0: a, 2: b}", "data.yaml:1: .* without gaps"),
        ("names: [a, b, a]", "data.yaml:1: names 'a' 2 times"),
        ("names: [a, true]", "data.yaml:1: .* in quotes"),
        ("names: []", "data.yaml:1: give 1 to"),
        ("nc: many", "data.yaml:1: nc must be"),
        (NAMES + "train: nowhere", "data.yaml:2: .*nowhere is missing"),
        (NAMES + "train: s3://bucket/images", "data.yaml:2: train must name local"),
        (NAMES + "train: labels", "labels: has no images"),
    ],
)
def test_a_bad_description_is_named(description, message, tmp_path):
    with pytest.raises(DataError, match=message):
        opened(tmp_path, description=description)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.sampled_from(["0", "1", ".5", "-1", "1e999", "1e-320", ",", "x"]), max_size=6),
        max_size=3,
    )
)
def test_any_line_gives_boxes_in_the_image_or_a_message(tmp_path, rows):
    with contextlib.suppress(InputError):
        boxes = opened(tmp_path, "\n".join(map(" ".join, rows))).read(0)["objects"].boxes
        assert (
            (boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= (40, 80))
        ).all()


def test_background_bad_boxes_and_missing_images(tmp_path, caplog):
    write(
        tmp_path,
        {"images/b.png": None, "labels/b.txt": "", "images/c.png": None, "labels/d.txt": LINES},
    )
    source = opened(tmp_path, "0 0.875 0.5 0.5 0.5\n1 0.5 0.5 0 0.5\n")
    assert [found_in(source, n)[0] for n in range(3)] == [[[10, 50, 30, 80]], [], []]
    for words in (
        "clipped to the image: a.txt:1",
        "empty or inverted: a.txt:2",
        "no image are left out: .*d.txt",
    ):
        assert re.search(words, caplog.text)
    listed = opened(
        write(tmp_path, {"t.txt": "images/a.png\nimages/d.png"}), LINES, NAMES + "train: t.txt"
    )
    with pytest.raises(UnreadableRecordError, match="No such file"):
        listed.read(1)
    assert listed.place(1).endswith("d.png")


def test_bccd_gives_the_same_boxes_as_voc_coco_and_yolo(shared_data, tmp_path):
    with tarfile.open(shared_data / "bccd/bccd.tar.gz") as archive:
        archive.extractall(tmp_path / "voc", filter="data")
    names, (images, annotations) = ["WBC", "RBC", "Platelets"], ([], [])
    root = tmp_path / "voc/BCCD"
    for number, stem in enumerate(sorted((root / "ImageSets/Main/val.txt").read_text().split())):
        lines = []
        for each in ElementTree.parse(root / f"Annotations/{stem}.xml").iter("object"):
            x, y, right, bottom = (
                float(each.findtext(f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax")
            )
            kind, box = names.index(each.findtext("name")), [x, y, right - x, bottom - y]
            annotations.append(
                {"id": len(annotations), "image_id": number, "category_id": kind + 1, "bbox": box}
            )
            fractions = np.divide([(x + right) / 2, (y + bottom) / 2, *box[2:]], [640, 480] * 2)
            lines.append(f"{kind} " + " ".join(f"{value:.6f}" for value in fractions))
        images.append({"id": number, "file_name": f"{stem}.jpg", "width": 640, "height": 480})
        write(tmp_path / "yolo", {f"labels/{stem}.txt": "\n".join(lines), "images/.keep": ""})
        shutil.copy(root / f"JPEGImages/{stem}.jpg", tmp_path / "yolo/images")
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    write(tmp_path / "yolo", {"data.yaml": f"names: {names}", "coco.json": json.dumps(coco)})

    configs = (
        recognise(root)["validation"],
        *(recognise(tmp_path / x)[""] for x in ("yolo/coco.json", "yolo")),
    )
    assert [each.type_name() for each in configs] == ["voc", "coco", "yolo_labels"]
    voc, *others = (
        {Path(x.place(n)).stem: found_in(x, n) for n in range(len(x))}
        for x in (each.open() for each in configs)
    )
    assert len(voc) == 87
    for other in others:
        assert other.keys() == voc.keys()
        for stem, (boxes, classes) in voc.items():
            np.testing.assert_allclose(other[stem][0], boxes, atol=1e-3)
            assert other[stem][1] == classes
