"""The detection formats, as people have them."""

import contextlib
import io
import json
import tarfile

import numpy as np
import pytest
from detectors import outlined, write_coco
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools import mask as pycoco
from pycocotools.coco import COCO
from record_files import example, framed

from seedbed.data.catalogue import Category
from seedbed.data.objects import masks
from seedbed.data.objects.coco import Coco
from seedbed.data.objects.discovery import recognise
from seedbed.errors import DataError, InputError, UnreadableRecordError

VOC = """<annotation><filename>stale.jpg</filename>
<size><width>60</width><height>40</height></size>
<object><name>red cell</name><difficult>0</difficult>
<bndbox><xmin>5</xmin><ymin>2.5</ymin><xmax>25</xmax><ymax>30</ymax></bndbox></object>
<object><name>dust</name><difficult>1</difficult>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>4</ymax></bndbox></object>
</annotation>
"""


def opened(path):
    return {split: config.open() for split, config in recognise(path).items()}


def first_objects(path):
    (source,) = opened(path).values()
    return source.read(0)["objects"]


def write_voc(folder, content=VOC):
    Image.new("RGB", (60, 40)).save(folder / "a.jpg")
    (folder / "a.xml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def png(height, width):
    Image.new("RGB", (width, height)).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def test_coco_tiny_is_read_as_pycocotools_reads_it(shared_data):
    sources = opened(shared_data / "coco_tiny")
    counts = {split: (len(x), x.catalogue.counts.sum()) for split, x in sources.items()}
    assert counts == {"train": (50, 465), "validation": (50, 377)}
    theirs = COCO(shared_data / "coco_tiny/annotations/instances_val2017.json")
    for index, image in enumerate(theirs.dataset["images"]):
        objects, annotations = (
            sources["validation"].read(index)["objects"],
            theirs.imgToAnns[image["id"]],
        )
        assert [x.id for x in objects.categories] == [x["category_id"] for x in annotations]
        for mask, each in zip(objects.masks, annotations, strict=True):
            assert masks.run_lengths(mask, (image["height"], image["width"])) == _text(
                theirs.annToRLE(each)
            )


def _text(rle):
    return rle | {"counts": rle["counts"].decode()}


def test_bccd_is_found_as_its_archive_unpacks(shared_data, tmp_path, caplog):
    with tarfile.open(shared_data / "bccd/bccd.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    counts = {split: (len(x), x.catalogue.counts.sum()) for split, x in opened(tmp_path).items()}
    assert counts == {"train": (205, 2804), "validation": (87, 1137), "test": (72, 945)}
    assert "1 box is dropped as empty or inverted: BloodImage_00343.xml" in caplog.text


def test_model_gardens_records_are_read_as_it_reads_them(shared):
    folder = shared / "reference/model_garden/files"
    shards = json.loads((folder / "expected.json").read_text())["coco"]["shards"]
    source = opened(folder / "coco")["train"]
    for index, expected in enumerate(x for shard in shards.values() for x in shard):
        objects, size = source.read(index)["objects"], tuple(expected["shape"][:2])
        assert [x.id for x in objects.categories] == expected["classes"]
        assert (objects.is_crowd.tolist(), objects.areas.tolist()) == (
            expected["is_crowd"],
            expected["area"],
        )
        fractions = np.reshape(expected["boxes_yxyx_normalised"], (-1, 4))
        np.testing.assert_allclose(objects.boxes, fractions * np.tile(size, 2), atol=1e-4)
        assert [masks.decode(x, size).sum() for x in objects.masks] == expected["mask_pixel_counts"]


def test_object_detection_api_records_with_a_damaged_one(tmp_path):
    corners = {"ymin": [0.25], "xmin": [0.5], "ymax": [0.75], "xmax": [1.0]}
    good = {f"image/object/bbox/{name}": x for name, x in corners.items()}
    good |= {"image/encoded": [png(40, 60)], "image/object/class/text": [b"cat"]}
    uneven = good | {"image/object/bbox/xmax": [0.6, 0.7]}
    (tmp_path / "train.record").write_bytes(framed(map(example, (good, uneven))))
    source = opened(tmp_path)["train"]
    objects = source.read(0)["objects"]
    assert (objects.boxes.tolist(), objects.categories) == (
        [[10, 30, 30, 60]],
        [Category(None, "cat")],
    )
    with pytest.raises(UnreadableRecordError, match="2 values under image/object/bbox/xmax"):
        source.read(1)


def test_tfds_coco_keeps_its_first_class_and_leaves_out_a_test_split_without_boxes(tmp_path):
    (folder := tmp_path / "coco/2017/1.1.0").mkdir(parents=True)
    splits = [{"name": name, "shardLengths": ["1"]} for name in ("train", "test")]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "coco", "splits": splits}))
    (folder / "objects-label.labels.txt").write_text("person\nbicycle\n")
    image = {"image": [png(40, 60)]}
    objects = {"objects/bbox": [0, 0, 0.5, 0.5, 0.5, 0.5, 1, 1], "objects/label": [0, 1]}
    objects |= {
        "objects/bbox": list(map(float, objects["objects/bbox"])),
        "objects/is_crowd": [0, 1],
    }
    for name, features in {"train": image | objects, "test": image}.items():
        (folder / f"coco-{name}.tfrecord-00000-of-00001").write_bytes(framed([example(features)]))
    found = first_objects(tmp_path)
    assert [x.name for x in found.categories] == ["person", "bicycle"]
    assert (found.boxes[1].tolist(), found.is_crowd.tolist()) == ([20, 30, 40, 60], [False, True])


def test_the_three_forms_of_a_mask(tmp_path):
    ring = np.zeros((40, 60), np.uint8, "F")
    ring[5:25, 10:30], ring[10:20, 15:25] = 1, 0
    parts = [[1, 1, 9, 1, 9, 9], [40, 20, 55, 20, 55, 35, 40, 35]]
    runs = {"size": [40.0, "60"], "counts": [80, 120.0, "2200"]}
    forms = (parts, _text(pycoco.encode(ring)), runs)
    file = write_coco(
        tmp_path / "x.json", [[{"bbox": [1, 1, 9, 9], "segmentation": x} for x in forms]]
    )
    polygons, compressed, plain = (masks.decode(x, (40, 60)) for x in first_objects(file).masks)
    assert (polygons == pycoco.decode(pycoco.merge(pycoco.frPyObjects(parts, 40, 60)))).all()
    assert (compressed == ring).all()
    assert (plain[:, 2:5].all(), plain.sum()) == (True, 120)


def test_bad_boxes_are_clipped_or_dropped_and_named(tmp_path, caplog):
    stated = ([5, 5, 0, 9], [20, 20, -5, 5], [50, 30, 20, 20], [70, 0, 5, 5], [1, 2, 3, 4])
    objects = first_objects(write_coco(tmp_path / "x.json", [[{"bbox": x} for x in stated]]))
    assert objects.boxes.tolist() == [[30, 50, 40, 60], [2, 1, 6, 4]]
    assert "2 boxes are dropped as empty or inverted: annotation 0, annotation 1" in caplog.text
    assert "1 box is clipped to the image: annotation 2" in caplog.text
    assert "1 box is dropped as outside the image: annotation 3" in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_is_in_the_upright_image(orientation, tmp_path):
    file = write_coco(tmp_path / "x.json", [[outlined(0, 0, 16, 8)]])
    upright, exif = Image.open(tmp_path / "x0.png"), Image.Exif()
    exif[274] = {6: 8, 8: 6}.get(orientation, orientation)  # The turn that undoes the tag's.
    upright.info["exif"] = exif.tobytes()
    stored, exif[274] = ImageOps.exif_transpose(upright), orientation
    stored.save(tmp_path / "x0.png", "JPEG", exif=exif)
    record = opened(file)[""].read(0)
    top, left, bottom, right = record["objects"].boxes[0].astype(int)
    assert record["image"][top:bottom, left:right].min() > 200 > 20 > record["image"].mean()


def test_a_missing_or_turned_image_is_named(tmp_path):
    file = write_coco(tmp_path / "x.json", [[outlined(0, 0, 9, 9)]] * 3)
    (tmp_path / "x1.png").unlink()
    (tmp_path / "x2.png").write_bytes(png(60, 40))
    source = opened(file)[""]
    assert source.place(1) == str(tmp_path / "x1.png")
    for index, message in {
        1: "No such file|does not exist",
        2: "is 40x60.*for 60x40.*EXIF",
    }.items():
        with pytest.raises(UnreadableRecordError, match=message):
            source.read(index)
    for name in ("x0.png", "x2.png"):
        (tmp_path / name).unlink()
    with pytest.raises(DataError, match=r"its images, such as x0\.png, are not in"):
        opened(file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"category_id": 1', '"category_id": 2', "annotation 0: its category_id 2 is not listed"),
        ('"image_id": 0', '"image_id": 9', "annotation 0: its image_id 9 is not listed"),
        ("[0, 0, 9, 9]", "[0, 0, 9]", "its bbox must be four numbers"),
        ('"image_id"', '"image"', "annotation 0 has no image_id"),
        ("[[0, 0, 9, 0,", "[[0, 0, 9, 1e12,", "a polygon must be x, y pairs within"),
        ('"id": 7', '"id": 1', "another category has the id 1"),
        ('"images": [', '"images": [,', r"x\.json:1:13: is not JSON"),
        ('"images": [', '"images": ' + "[" * 10**5, "nests too deeply"),
    ],
    ids=lambda x: x[:20],
)
def test_a_fault_in_coco_json_is_placed(old, new, message, tmp_path):
    file = write_coco(tmp_path / "x.json", [[outlined(0, 0, 9, 9)]])
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(DataError, match=message):
        opened(file)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda x: (
        st.lists(x, max_size=6)
        | st.fixed_dictionaries({"size": st.just([40, 60]) | x, "counts": x})
    ),
    max_leaves=8,
)
FIELDS = [("images", key) for key in ("id", "file_name", "height")] + [("categories", "name")]
FIELDS += [("annotations", x) for x in ("bbox", "area", "iscrowd", *["segmentation"] * 4)]


@given(st.sampled_from(FIELDS), JSON)
def test_any_coco_value_is_read_or_explained(tmp_path_factory, field, value):
    file = write_coco(tmp_path_factory.mktemp("coco") / "x.json", [[outlined(0, 0, 9, 9)]])
    tree = json.loads(file.read_text())
    tree[field[0]][0][field[1]] = value
    file.write_text(json.dumps(tree))
    with contextlib.suppress(InputError, UnreadableRecordError):
        objects = Coco(annotations=str(file)).open().read(0)["objects"]
        assert ((objects.boxes >= 0) & (objects.boxes <= [40, 60, 40, 60])).all()
        assert all(x is None or masks.decode(x, (40, 60)).shape == (40, 60) for x in objects.masks)


@pytest.mark.parametrize(
    "content",
    [
        VOC,
        "\ufeff\r\n" + VOC.replace("\n", "\r\n"),
        ('<?xml version="1.0" encoding="UTF-16"?>' + VOC).encode("utf-16"),
        VOC.replace("2.5", " 2,5 ").replace("xmin", "XMIN").replace("red cell", "\n red cell "),
    ],
    ids=["clean", "bom", "utf-16", "loose"],
)
def test_voc_as_people_save_it(content, tmp_path):
    objects = first_objects(write_voc(tmp_path, content))
    assert objects.boxes.tolist() == [[2.5, 5, 30, 25], [1, 1, 4, 4]]
    assert [x.name for x in objects.categories] == ["red cell", "dust"]
    assert objects.is_crowd.tolist() == [False, True]


@pytest.mark.parametrize(("encoding", "name"), [("ISO-8859-1", "Käfer"), ("windows-1251", "жук")])
def test_voc_is_read_in_the_encoding_that_it_declares(encoding, name, tmp_path):
    content = f'<?xml version="1.0" encoding="{encoding}"?>' + VOC.replace("dust", name)
    objects = first_objects(write_voc(tmp_path, content.encode(encoding)))
    assert [x.name for x in objects.categories] == ["red cell", name]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VOC.replace("</size>", ""), r"a\.xml:7: is not XML"),
        (VOC.replace("2.5", "top"), "object 1: ymin is 'top'"),
        (VOC.replace("dust", ""), "object 2 has no name"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + VOC, "declares XML entities"),
        (('<!DOCTYPE a [<!ENTITY b "c">]>' + VOC).encode("utf-16"), "declares XML entities"),
        ('<?xml version="1.0" encoding="nonesuch"?>' + VOC, "declares an encoding"),
    ],
    ids=["syntax", "number", "name", "entity", "entity in utf-16", "encoding"],
)
def test_a_fault_in_voc_is_placed(content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        opened(write_voc(tmp_path, content))


def test_splits_are_found_in_folders_and_rivals_are_refused(tmp_path):
    for count, name in enumerate(("train", "valid"), 1):
        write_coco(tmp_path / name / "_annotations.coco.json", [[outlined(0, 0, 9, 9)]] * count)
    assert {split: len(x) for split, x in opened(tmp_path).items()} == {"train": 1, "validation": 2}
    for name in ("train2014", "train2017"):
        write_coco(tmp_path / f"instances_{name}.json", [[]])
    with pytest.raises(DataError, match="could each be the train split"):
        recognise(tmp_path)
