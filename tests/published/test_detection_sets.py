"""Detection data sets as people publish them: what is found, refused and reported."""

import base64
import io
import json

import numpy as np
import pytest
from detectors import TINY_RETINANET
from PIL import Image
from published import annotation_writers as write
from published.annotation_writers import WRITERS, boxes_in, crates, opened, put, put_images
from support import run_cli, saved_bytes

import seedbed
from seedbed.data import findings
from seedbed.data.objects import masks
from seedbed.data.objects.coco import Coco
from seedbed.data.objects.discovery import recognise
from seedbed.errors import DataError, InputError, UnreadableRecordError

BOX = [16, 12, 32, 24]
FOUR_CRATES = [[BOX]] * 4
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


def only(path):
    (source,) = opened(path).values()
    return source


def sizes(path):
    return {split: len(source) for split, source in opened(path).items()}


def shades(source):
    return [int(source.read(index)["image"][0, 0, 0]) for index in range(len(source))]


def classes(source):
    return sorted(each.name or str(each.id) for each in source.catalogue.used)


def left_out(path):
    with findings.collecting() as found:
        opened(path)
    places = [each.places[0] for each in found.values() if each.kind == "left_out"]
    return [place.removeprefix(f"{path}/") for place in places]


def coco_folder(root, **fields):
    write.coco_with(lambda *_: fields)(root, crates())
    return root


def csv_folder(root, text):
    put_images(root / "images", crates())
    put(root / "labels.csv", text)
    return root


def csv_rows(scenes, prefix=""):
    return "".join(f"{prefix}{scene.name},crate,16,12,48,36\n" for scene in scenes)


def names_in_coco(file, scenes, prefix):
    put(file, write.coco_tree(scenes, prefix=prefix))


def names_in_csv(file, scenes, prefix):
    put(file.with_suffix(".csv"), HEADER + csv_rows(scenes, prefix))


def names_in_cvat(file, scenes, prefix):
    box = '<box label="crate" xtl="16" ytl="12" xbr="48" ybr="36"/>'
    images = "".join(f'<image name="{prefix}{x.name}">{box}</image>' for x in scenes)
    put(file.with_suffix(".xml"), write.cvat_text(images))


every_list = pytest.mark.parametrize("name", [names_in_coco, names_in_csv, names_in_cvat])


@every_list
@pytest.mark.parametrize(
    "prefix", ["..\\..\\tool\\media\\upload\\4\\", "C:\\me\\", "/home/me/", "https://host.test/a/"]
)
def test_stale_folders_are_dropped(name, prefix, tmp_path):
    put_images(tmp_path / "images", crates())
    name(tmp_path / "boxes.json", crates(), prefix)
    assert boxes_in(only(tmp_path)) == FOUR_CRATES


@every_list
@pytest.mark.parametrize(
    ("prefix", "right", "wrong"),
    [
        ("raw/", "raw", "train/raw"),
        ("", ".", "images"),
        ("/home/me/day2/", "photos/day2", "photos/day1"),
        ("", "images/train", "images"),
        ("", "train2017", "val2017"),
        ("", "JPEGImages", "Visualization"),
    ],
)
def test_the_exact_name_wins_and_then_the_nearest(name, prefix, right, wrong, tmp_path):
    put_images(tmp_path / right, crates(), 1)
    put_images(tmp_path / wrong, crates(), 2)
    name(tmp_path / "train.json", crates(), prefix)
    assert shades(only(tmp_path)) == [1] * 4


@every_list
@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["set/day1", "set/day2"], r"0\.png could be .*day1/0\.png or .*day2/0\.png"),
        (["set", "set/train"], r"0\.png could be .*set/0\.png or .*train/0\.png"),
        (["set/val"], "val, which belongs to another split"),
        (["images", "train"], r"its images, such as 0\.png, are not in \S*/set\."),
    ],
)
def test_a_tie_another_split_or_a_neighbour_is_refused(name, folders, message, tmp_path):
    for folder in folders:
        put_images(tmp_path / folder, crates())
    put_images(tmp_path / "set/logo", crates(1, 9))
    name(tmp_path / "set/train.json", crates(), "")
    with pytest.raises(DataError, match=message):
        opened(tmp_path / "set")


def test_a_stored_source_still_finds_its_images_one_folder_up(tmp_path):
    put_images(tmp_path / "images", crates())
    file = put(tmp_path / "set/boxes.json", write.coco_tree(crates()))
    assert len(Coco(annotations=str(file)).open()) == len(only(file)) == 4
    with pytest.raises(DataError, match="are not in"):
        opened(file.parent)


@pytest.mark.parametrize("decoy", ["val", "previews"])
def test_a_missing_image_is_not_replaced_by_its_namesake(decoy, tmp_path):
    put_images(tmp_path / "images/train", crates(3))
    put_images(tmp_path / "images" / decoy, crates())
    names_in_coco(tmp_path / "train.json", crates(), "")
    with pytest.raises(UnreadableRecordError, match="No such file"):
        only(tmp_path).read(3)


def test_two_names_never_share_one_guessed_file(tmp_path):
    put_images(tmp_path / "images", crates(1))
    put(tmp_path / "x.csv", HEADER + csv_rows(crates(1), "day1/") + csv_rows(crates(1), "day2/"))
    with pytest.raises(DataError, match=r"day1/0\.png and day2/0\.png could each be"):
        opened(tmp_path)


def test_bare_names_are_found_across_folders_and_in_any_case(tmp_path):
    put_images(tmp_path / "cats", crates(3))
    put_images(tmp_path / "dogs", crates(1, 3))
    put(tmp_path / "x.csv", HEADER + csv_rows(crates()).replace("png", "PNG"))
    assert boxes_in(only(tmp_path)) == FOUR_CRATES


def test_voc_takes_the_file_that_it_names_unless_that_has_its_own(tmp_path):
    first, second = crates(2)
    put_images(tmp_path, [first, second._replace(name="0.tif")], 1)
    put_images(tmp_path, [second], 2)
    put(tmp_path / "0.xml", write.voc_text(first))
    put(tmp_path / "1.xml", write.voc_text(first))
    source = only(tmp_path)
    assert [source.file(n) for n in (0, 1)] == [str(tmp_path / x) for x in ("0.png", "1.png")]


def test_roboflows_yaml_takes_nothing_from_an_older_export(tmp_path):
    for root, count, splits in (
        (tmp_path, 7, "train valid test"),
        (tmp_path / "new", 4, "train valid"),
    ):
        for split in splits.split():
            write.yolo_files(root / split / "images", root / split / "labels", crates(count))
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    put(tmp_path / "new/data.yaml", paths + "names: [crate]")
    assert sizes(tmp_path / "new") == {"train": 4, "validation": 4}


@pytest.mark.parametrize("folder", ["cells", "train"])
def test_yolo_takes_no_names_from_a_stranger(folder, tmp_path):
    write.yolo_files(tmp_path / folder / "images", tmp_path / folder / "labels", crates())
    put(tmp_path / "traffic.yaml", "train: elsewhere/images\nnames: [car]\n")
    assert classes(only(tmp_path / folder)) == ["0"]


def test_yolo_labels_are_found_in_a_folder_called_label(tmp_path):
    write.yolo_files(tmp_path / "a/images", tmp_path / "a/labels", crates())
    write.yolo_files(tmp_path / "b/images", tmp_path / "b/label", crates(4, 10))
    put(tmp_path / "data.yaml", "train: [a/images, b/images]\nnames: [crate]\n")
    assert boxes_in(only(tmp_path)) == FOUR_CRATES * 2


def test_yolo_warns_of_a_sub_folder_without_labels(tmp_path, caplog):
    write.yolo_files(tmp_path / "images/a", tmp_path / "labels/a", crates())
    put_images(tmp_path / "images/b", crates())
    assert len(only(tmp_path)) == 8
    assert f"No image in {tmp_path}/images/b has a label file" in caplog.text


def test_lists_beside_yolo_folders_are_the_splits(tmp_path):
    write.yolo_files(tmp_path / "images", tmp_path / "labels", crates(3))
    put(tmp_path / "train.txt", "/content/images/0.png\n/content/images/1.png\n")
    put(tmp_path / "val.txt", "/content/images/2.png\n")
    put(tmp_path / "notes.json", {"categories": [{"id": 0, "name": "crate"}], "info": {}})
    assert sizes(tmp_path) == {"train": 2, "validation": 1}


def test_keypoints_are_not_taken_for_an_outline(tmp_path):
    write.yolo_with(lambda thing: thing.centred, " 0.5 0.5 2 0.4 0.4 1")(tmp_path, crates())
    with pytest.raises(DataError, match=r"0\.txt:1: .* pose.*kpt_shape: \[2, 3\]"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("fields", "box"),
    [
        ({"bbox": [0.25, 0.25, 0.5, 0.5]}, BOX),
        ({"bbox": [16, 20, 32, 8], "attributes": {"rotation": 90.0}}, [28, 8, 8, 32]),
        ({"bbox": [16, 12, 48, 36], "bbox_mode": 0}, BOX),
        ({"bbox": [], "segmentation": [write.CRATE.flat]}, BOX),
        ({"segmentation": {"size": [48, 64], "counts": [96, 48, 2928]}}, [2, 0, 1, 48]),
    ],
)
def test_coco_boxes_get_their_meaning(fields, box, tmp_path):
    assert boxes_in(only(coco_folder(tmp_path, **fields))) == [[box]] * 4


@pytest.mark.parametrize(
    ("bbox", "message"),
    [
        ([30, 20, 60, 40], "fit as two corners"),
        ([0.7, 0.7, 0.5, 0.5], "fit as a centre and a size"),
    ],
)
def test_coco_boxes_in_another_layout_are_refused(bbox, message, tmp_path):
    with pytest.raises(DataError, match=message):
        opened(coco_folder(tmp_path, bbox=bbox))


def test_fractions_where_pixels_belong_are_a_finding(tmp_path):
    with findings.collecting() as found:
        opened(coco_folder(tmp_path, bbox=[0.25, 0.25, 0.5, 0.5]))
    assert ["read as fractions" in message for message in found] == [True]


def test_fractions_among_pixels_are_refused(tmp_path):
    rows = csv_rows(crates(3)).replace("16,12,48,36", ".25,.25,.75,.75") + csv_rows(crates(1, 3))
    with pytest.raises(DataError, match="line 2: seems to be in fractions"):
        opened(csv_folder(tmp_path, HEADER + rows))


def test_boxes_are_checked_against_images_of_no_stated_size(tmp_path, caplog):
    opened(csv_folder(tmp_path, HEADER + csv_rows(crates(1)) + "1.png,crate,160,120,480,360"))
    assert "1 box is dropped as outside the image: line 3" in caplog.text


def test_data_yaml_may_list_the_images_themselves(tmp_path):
    write.yolo_files(tmp_path / "images", tmp_path / "labels", crates())
    put(tmp_path / "data.yaml", "train: [images/0.png, images/2.png]\nnames: [crate]")
    assert boxes_in(only(tmp_path)) == [[BOX]] * 2


def test_an_ignored_object_is_a_crowd(tmp_path):
    assert only(coco_folder(tmp_path, bbox=BOX, ignore=1)).read(0)["objects"].is_crowd.all()


@pytest.mark.parametrize("damaged", ["", '{"images": [{"id": 1, ', "{}", b"\0" * 64])
def test_a_damaged_validation_file_is_named(damaged, tmp_path):
    put_images(tmp_path / "images", crates())
    put(tmp_path / "train.json", write.coco_tree(crates()))
    put(tmp_path / "val.json", damaged)
    with pytest.raises(InputError, match=r"val\.json"):
        opened(tmp_path)


@pytest.mark.parametrize("name", ["coco polygons", "voc", "labelme", "object detection csv", "via"])
def test_a_split_folder_without_annotations_is_refused_unless_it_is_test(name, tmp_path, caplog):
    WRITERS[name](tmp_path / "train", crates())
    put_images(tmp_path / "valid", crates(2))
    with pytest.raises(DataError, match="valid: has images, but no annotations"):
        opened(tmp_path)
    (tmp_path / "valid").rename(tmp_path / "test")
    assert sizes(tmp_path) == {"train": 4}
    assert "the test split is left out" in caplog.text


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("voc", "JPEGImages/"),
        ("labelme", ""),
        ("coco polygons", "images/"),
        ("centres csv", "images/"),
    ],
)
def test_images_without_annotations_are_named(name, folder, tmp_path):
    WRITERS[name](tmp_path, crates())
    assert left_out(tmp_path) == []
    put_images(tmp_path / folder, crates(2, 4))
    assert left_out(tmp_path) == [f"{folder}4.png", f"{folder}5.png"]


@every_list
def test_the_images_of_another_split_are_not_called_unannotated(name, tmp_path):
    put_images(tmp_path / "images", crates(7))
    name(tmp_path / "train.json", crates(4), "")
    name(tmp_path / "val.json", crates(2, 4), "")
    assert left_out(tmp_path) == ["images/6.png"]


@pytest.mark.parametrize("name", ["cvat", "labelme", "label studio", "via"])
def test_an_export_without_its_images_says_so(name, tmp_path):
    WRITERS[name](tmp_path, crates())
    for image in tmp_path.rglob("*.png"):
        image.unlink()
    with pytest.raises(DataError, match=r"its images, such as .*0\.png, are not in"):
        opened(tmp_path)


def test_test_dev_is_a_test_split(tmp_path):
    put_images(tmp_path / "images", crates(3))
    for start, name in enumerate(("train", "dev", "test-dev")):
        names_in_coco(tmp_path / f"{name}.json", crates(1, start), "")
    assert sizes(tmp_path) == {"train": 1, "validation": 1, "test": 1}


def test_a_column_of_splits_is_followed(tmp_path):
    rows = zip(csv_rows(crates()).split(), ["train", "TRAIN", "val", "test"], strict=True)
    csv_folder(tmp_path, HEADER.strip() + ",split\n" + "".join(f"{a},{b}\n" for a, b in rows))
    assert sizes(tmp_path) == {"train": 2, "validation": 1, "test": 1}
    assert left_out(tmp_path) == []


@pytest.mark.parametrize("name", ["labelme", "voc"])
def test_annotations_in_class_folders_are_found_though_one_is_called_train(name, tmp_path):
    for shade, folder in enumerate(("bus", "car", "train")):
        put_images(tmp_path / folder, crates(1), shade)
        if name == "voc":
            put(tmp_path / folder / "0.xml", write.voc_text(crates(1)[0]))
        else:
            shape = {"label": folder, "points": [[48, 36], [16, 12]], "shape_type": "rectangle"}
            put(tmp_path / folder / "0.json", write.labelme_tree(crates(1)[0], [shape]))
    source = opened(tmp_path)[""]
    assert (shades(source), boxes_in(source)) == ([0, 1, 2], [[BOX]] * 3)


@pytest.mark.parametrize("name", ["coco polygons", "yolo", "cvat", "labelme", "hub"])
def test_a_data_set_is_found_in_the_folder_that_its_archive_made(name, tmp_path):
    WRITERS[name](tmp_path / "export", crates())
    assert boxes_in(only(tmp_path)) == FOUR_CRATES


@pytest.mark.parametrize(
    ("file", "content", "name"),
    [
        ("label_2/0.txt", "Car 0.0 0 -1.5 16 12 48 36 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n", "KITTI"),
        ("labels/0.txt", "Car 0 0 0 16 12 48 36 0 0 0 0 0 0 0\n", "KITTI"),
        ("labelTxt/0.txt", "gsd:0.1\n16 12 48 12 48 36 16 36 plane 0\n", "DOTA"),
        ("gt/gt.txt", "1,1,16,12,32,24,1,1,1.0\n", "MOTChallenge"),
        ("_annotations.txt", "0.png 16,12,48,36,0 1,1,9,9,1\n", "YOLO for Keras"),
        ("ann/0.png.json", {"objects": [{"classTitle": "crate"}]}, "Supervisely"),
        ("default.json", {"categories": {}, "items": [{"annotations": []}]}, "Datumaro"),
        ("annotations.xml", write.cvat_text('<track label="a"/>'), "CVAT for video"),
        ("annotations/captions_train.json", {"images": []}, "COCO's captions"),
        ("masks/0.png", write.png(crates(1)[0]), "masks that are stored as images"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_format_that_is_not_read_is_refused_by_name(file, content, name, tmp_path):
    put_images(tmp_path / "images", crates())
    put(tmp_path / file, content)
    with pytest.raises(DataError, match=name):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("labels.csv", "file,label,width,height\n0.png,cat,64,48\n"),
        ("labels.csv", "0.png,0,1,0,1,1\n"),
        ("labels.csv", "file,age,mass,dose,day,label\n0.png,16,12,48,36,cat\n"),
        ("metadata.jsonl", '{"file_name": "0.png", "label": "cat"}\n'),
        ("info.json", {"categories": ["cat"]}),
        ("sitemap.xml", "<urlset/>"),
    ],
)
def test_a_classifiers_files_are_left_alone(file, content, tmp_path):
    put_images(tmp_path, crates())
    put(tmp_path / file, content)
    assert recognise(tmp_path) == {}


CLEAN = "filename,class,xmin,ymin,xmax,ymax\n0.png,thé,16.5,12,48,36\n1.png,thé,16.5,12,48,36\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        *(CLEAN.replace(",", separator) for separator in ("\t", ";", "|", ", ", " ")),
        CLEAN.replace(",", ";").replace("16.5", "16,5"),
        CLEAN.replace("filename,class,xmin", "File Name,CLASS,X_Min"),
        "Boxes of March\n\n" + CLEAN,
        "Boxes of March\n0.png,1.65e1,12,48,36,thé,\n1.png,16.5,12,48,36,thé,\n",
        CLEAN.replace("\n1.png", "\nfilename,class,xmin,ymin,xmax,ymax\n1.png"),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_a_box_csv_as_people_save_it(text, tmp_path):
    source = only(csv_folder(tmp_path, text))
    assert (boxes_in(source), classes(source)) == ([[[16.5, 12, 31.5, 24]]] * 2, ["thé"])


@pytest.mark.parametrize(
    "text",
    [
        'image_id,width,height,bbox,label\n0,64,48,"[16.0, 12, 32, 24]",a\n1,64,48,"[40,9,4,4]",a',
        "filename,width,height,class,xmin,ymin,xmax,ymax\n0.png,32,24,a,16,12,48,36",
        "image,x,y,w,h,label\n0.png,16,12,32,24,a",
        "image,x,y,w,h,label\n0.png,.5,.5,.5,.5,a\n1.png,.9,.9,.2,.2,a",
    ],
)
def test_the_values_settle_what_a_csvs_columns_mean(text, tmp_path):
    assert boxes_in(only(csv_folder(tmp_path, text)))[0] == [BOX]


@pytest.mark.parametrize(
    ("column", "expected"),
    [("Species", ["a", "b"]), ("cell_type", ["a", "b"]), ("source", ["object"])],
)
def test_a_csvs_classes_may_have_a_less_usual_heading(column, expected, tmp_path):
    text = HEADER.replace("class", column) + "0.png,a,16,12,48,36\n1.png,b,16,12,48,36\n"
    assert classes(only(csv_folder(tmp_path, text))) == expected


def test_an_ambiguous_csv_is_refused_until_its_format_is_stated(tmp_path):
    (config,) = recognise(csv_folder(tmp_path, "image,x,y,w,h,kind\n0.png,.5,.5,.5,.5,a")).values()
    with pytest.raises(DataError, match="could be xywh or cxcywh"):
        config.open()
    source = config.replace(box_format="cxcywh", label_column="kind").open()
    assert (boxes_in(source), classes(source)) == ([[BOX]], ["a"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.png,#N/A,16,12,48,36", "it has no class name"),
        ("1.png,crate,16,12,48", "a number is missing"),
        ("1.png,crate,16,12,far,36", "'far' is not a number"),
        ('1.png,crate,16,12,"1,048",36', "the comma in 1,048 could mark"),
        ("1.png,crate,16,5,12,48,36", "it has 7 cells, not 6"),
    ],
)
def test_a_bad_row_is_placed(row, message, tmp_path):
    with pytest.raises(DataError, match=f"labels.csv:3: {message}"):
        opened(csv_folder(tmp_path, HEADER + csv_rows(crates(1)) + row))


def test_each_of_labelmes_shapes(tmp_path):
    Image.new("L", (3, 2), 1).save(patch := io.BytesIO(), "PNG")
    stated = [
        ("rectangle", [[48, 36], [16, 12]], {}),
        ("circle", [[20, 20], [26, 28]], {}),
        ("polygon", [[0, 0], [4, 0], [4, 4], [0, 4]], {"group_id": 0}),
        ("line", [[1, 1], [9, 9]], {}),
        (
            "mask",
            [[7, 5], [9, 6]],
            {"group_id": 0, "mask": base64.b64encode(patch.getvalue()).decode()},
        ),
    ]
    shapes = [{"label": "a", "shape_type": kind, "points": x} | more for kind, x, more in stated]
    put_images(tmp_path, crates(1))
    put(tmp_path / "0.json", write.labelme_tree(crates(1)[0], shapes))
    source = only(tmp_path)
    assert boxes_in(source) == [[BOX, [10, 10, 20, 20], [0, 0, 10, 7]]]
    box, circle, parts = source.read(0)["objects"].masks
    assert box is None
    assert masks.decode(circle, (48, 64)).sum() == pytest.approx(np.pi * 100, rel=0.03)
    assert masks.decode(parts, (48, 64)).sum() == 16 + 6
    assert left_out(tmp_path) == [f"{tmp_path}: 0.json, shape 4"]


@pytest.mark.parametrize("stated", ["0.json", "..\\old\\renamed.png", "", None])
def test_a_labelme_file_with_a_stale_name_takes_its_namesake(stated, tmp_path):
    file = write.labelme(tmp_path, crates(1))
    put(file, json.loads(file.read_text()) | {"imagePath": stated})
    assert boxes_in(only(tmp_path)) == [[BOX]]


def test_cvats_masks_run_along_rows(tmp_path):
    mask = '<mask label="a" rle="1, 3, 2" left="7" top="5" width="3" height="2"/>'
    put_images(tmp_path, crates(1))
    put(
        tmp_path / "x.xml",
        write.cvat_text(f'<image name="0.png" width="64" height="48">{mask}</image>'),
    )
    pixels = masks.decode(only(tmp_path).read(0)["objects"].masks[0], (48, 64))
    assert np.argwhere(pixels).tolist() == [[5, 8], [5, 9], [6, 7]]


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("labelme", "quick_maskrcnn"),
        ("object detection csv", "finetune_detector"),
        ("cvat yolo", "finetune_detector"),
    ],
)
def test_the_data_command_suggests_a_detector(name, recipe, tmp_path):
    WRITERS[name](tmp_path / "set", crates(12))
    result = run_cli("data", "set", "--json", cwd=tmp_path)
    assert (result.returncode, json.loads(result.stdout)["recipe"]) == (0, recipe)


@pytest.mark.slow
def test_a_run_on_a_box_csv_resumes_exactly(tmp_path):
    WRITERS["open images csv"](data := tmp_path / "set", crates(12))
    seedbed.train(*TINY_RETINANET, data=data, out=tmp_path / "whole", stop_at=2)
    for step in (1, 2):
        seedbed.train(*TINY_RETINANET, data=data, out=tmp_path / "parts", stop_at=step)
    assert saved_bytes(tmp_path / "parts") == saved_bytes(tmp_path / "whole")
