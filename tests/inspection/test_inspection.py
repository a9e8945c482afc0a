import json
import os
import shutil

import numpy as np
import pytest
import record_files
from detectors import outlined, write_coco
from PIL import Image
from rankers import write_shop
from support import write_class_folders
from typer.testing import CliRunner
from videos import numbered, write_video

import seedbed
from seedbed.cli.commands import app
from seedbed.errors import DataError, InputError
from seedbed.inspection import examples
from seedbed.inspection.sheet import draw_sheet
from seedbed.resolve.experiment import resolve


@pytest.fixture(autouse=True)
def _own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def found(report, kind, root):
    """The places of each finding, without the folder."""
    own = [each for each in report.findings if each.kind == kind]
    return [[place.replace(f"{root}/", "") for place in each.places] for each in own]


def write_image(path, seed=0, size=(10, 12)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size, 3), dtype="u1")).save(
        path
    )
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def flawed(tmp_path):
    root = tmp_path / "photos"
    write_class_folders(root / "train", 8)
    write_class_folders(root / "val", 3)
    Image.open(root / "train/red/0.png").save(root / "val/red/renamed.bmp")
    shutil.copy(root / "train/red/1.png", root / "train/blue/twin.png")
    shutil.copy(root / "train/red/2.png", root / "train/red/again.png")
    write_image(root / "val/[bold]é\x1b[2J/a.png", size=(30, 20))
    write(root / "train/red/notes.txt", "no image")
    for number in range(25):
        write(root / f"train/green/cut{number:02}.jpg", "")
    return root


def test_every_fault_of_class_folders_is_named(flawed):
    report = seedbed.inspect_data(flawed)
    assert (report.kind, report.recipe, report.is_partial) == ("images", "finetune", False)
    train, validation = report.splits.values()
    assert (train.format, train.examples, train.unreadable) == ("image_folder", 51, 25)
    assert train.classes == {"blue": 9, "green": 33, "red": 9}
    assert validation.sizes == {"width": (12, 12, 20), "height": (10, 10, 30)}
    assert found(report, "unreadable", flawed) == [
        [f"train/green/cut{n:02}.jpg"] for n in range(25)
    ]
    assert found(report, "duplicate", flawed) == [["train/red/0.png", "val/red/renamed.bmp"]]
    assert found(report, "repeat", flawed) == [["train/red/2.png", "train/red/again.png"]]
    assert found(report, "left_out", flawed) == [["train/red/notes.txt"]]
    assert found(report, "bad_label", flawed) == [
        ["val/[bold]é\x1b[2J/a.png"],
        ["train/blue/twin.png", "train/red/1.png"],
    ]
    unknown, too_many = (each.message for each in report.findings if each.is_refused)
    assert "is not a class of the run" in unknown
    assert too_many.startswith("25 of 51 records are unreadable, and the limit is 6")
    assert Image.open("contact_sheet.png").size == (1608, 888)


def test_the_command_cuts_long_lists_and_keeps_names_as_text(flawed):
    result = CliRunner().invoke(app, ["data", str(flawed), "-o", "new/sheet.jpg"])
    assert result.exit_code == 0
    assert "\nUnreadable: 25\n" in result.stdout
    assert "cut19.jpg is empty" in result.stdout
    assert "\n  And 5 more, which --json lists.\n" in result.stdout
    assert "[bold]é\\x1b[2J  0 (0.0%)    1 (9.1%)" in result.stdout
    assert "\x1b" not in result.stdout
    assert Image.open("new/sheet.jpg").format == "JPEG"


def test_json_is_one_object_with_whole_lists(flawed):
    tree = json.loads(CliRunner().invoke(app, ["data", str(flawed), "--json"]).stdout)
    assert tree["splits"]["validation"]["sizes"]["width"] == {"min": 12, "median": 12, "max": 20}
    assert sum(each["kind"] == "unreadable" for each in tree["findings"]) == 25
    assert (tree["contact_sheet"], tree["is_partial"]) == ("contact_sheet.png", False)


def test_a_part_is_decoded_but_all_labels_are_counted(colours):
    report = seedbed.inspect_data(colours, max_examples=6)
    assert [(x.examples, x.read) for x in report.splits.values()] == [(24, 6), (9, 6), (6, 6)]
    assert (report.is_partial, report.splits["train"].classes["red"]) == (True, 8)


def test_a_held_out_part_is_a_split_when_it_is_asked_for(colours):
    report = seedbed.inspect_data(colours / "train", "data.holdout=0.25", config="digits")
    assert {name: x.examples for name, x in report.splits.items()} == {"train": 18, "validation": 6}


def test_a_list_is_read_past_its_bad_rows(tmp_path):
    rows = [f"{write_image(tmp_path / f'images/{n}.png', n).name},{n % 2}" for n in range(20)]
    rows += ["gone.png,0", "0.png,", "lost.png,1", "1.png,1,extra"]
    write_image(tmp_path / "images/odd.png", 99)
    file = write(tmp_path / "list.csv", "\n".join(["file,label", *rows, "odd.png,7"]))
    report = seedbed.inspect_data(file)
    assert report.splits["train"].classes == {"0": 10, "1": 10, "7": 1}
    assert found(report, "unreadable", tmp_path) == [["list.csv:22"], ["list.csv:24"]]
    assert found(report, "bad_label", tmp_path) == [
        *(["list.csv:23"], ["list.csv:25"], ["images/odd.png (list.csv:26)"])
    ]
    assert "the class '7' is outside 0 to 1" in report.findings[-1].message
    with pytest.raises(DataError, match=r"list.csv:23: has no label"):
        resolve("quick_resnet", [], file)


def test_records_with_labels_out_of_range_are_each_named(tmp_path):
    images = [write_image(tmp_path / "x.png", n).read_bytes() for n in range(5)]
    labelled = zip(images, [0, -1, 1, -3, 1], strict=True)
    payloads = [record_files.example({"image": [x], "label": [n]}) for x, n in labelled]
    (tmp_path / "val.tfrecord").write_bytes(record_files.framed(payloads))
    report = seedbed.inspect_data(tmp_path / "val.tfrecord")
    assert report.splits["train"].classes == {"0": 1, "1": 2}
    places = [["val.tfrecord, record 1"], ["val.tfrecord, record 3"]]
    assert found(report, "bad_label", tmp_path) == places


def test_coco_gives_its_bad_boxes_and_annotations(tmp_path):
    root = tmp_path / "coco"
    boxes = [outlined(50, 5, 20, 10), outlined(5, 5, 0, 10), outlined(1, 1, 4, 4, category=5)]
    write_coco(root / "train.json", [[outlined(2, 2, 9, 9)], boxes, []])
    write_coco(root / "val.json", [[outlined(2, 2, 9, 9, category=7)]])
    report = seedbed.inspect_data(root)
    assert (report.kind, report.recipe) == ("masks", "quick_maskrcnn")
    train = report.splits["train"]
    assert train.classes == {"cat": 2, "dog": 0, "yak": 0}
    assert train.totals == {"objects": 2, "crowds": 0, "masks": 2, "without_objects": 1}
    assert train.sizes["box_side"] == (9, 10, 10)
    assert [x.message.removeprefix(f"{root}/") for x in report.findings if x.kind == "bad_box"] == [
        "train.json: annotation 2, of train1.png: the box is dropped as empty or inverted.",
        "train.json: annotation 1, of train1.png: the box is clipped to the image.",
    ]
    assert found(report, "bad_label", root) == [["train.json"], ["val0.png"]]
    assert found(report, "duplicate", root) == [["train0.png", "val0.png"]]


def test_yolo_and_voc_are_read_past_a_bad_line_or_file(tmp_path):
    write_image(tmp_path / "yolo/images/a.png")
    write(tmp_path / "yolo/classes.txt", "cat\ndog")
    write(tmp_path / "yolo/labels/a.txt", "2 .5 .5 .2 .2\n1 .5 .5 .2 .2\n0 50 50 9 9")
    report = seedbed.inspect_data(tmp_path / "yolo")
    assert (report.recipe, report.splits["train"].classes) == (
        "finetune_detector",
        {"cat": 0, "dog": 1},
    )
    assert found(report, "bad_label", tmp_path / "yolo/labels") == [["a.txt:1"], ["a.txt:3"]]

    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    for seed, (stem, name) in enumerate({"a": "", "b": "cat", "c": "<"}.items()):
        write_image(tmp_path / f"voc/{stem}.png", seed)
        text = f"<annotation><object><name>{name}</name>{box}</object></annotation>"
        write(tmp_path / f"voc/{stem}.xml", text)
    report = seedbed.inspect_data(tmp_path / "voc")
    assert (report.recipe, report.splits["train"].classes) == ("finetune_detector", {"cat": 1})
    assert found(report, "bad_label", tmp_path / "voc") == [["a.xml"], ["c.xml:1"]]


@pytest.mark.parametrize("recipe", ["quick_maskrcnn", "quick_yolo"])
def test_outlines_sit_on_their_augmented_objects(tmp_path, recipe):
    file = write_coco(tmp_path / "train.json", [[outlined(4 + n, 6, 20, 14, 7)] for n in range(6)])
    experiment, splits = resolve(recipe, ["data.holdout=0"], file)
    tiles = examples.tiles(experiment.task.for_data(splits["train"]), splits["train"], seed=0)
    assert len(tiles) == 6
    assert (max(len(tile.outlines) for tile in tiles) > 1) == (recipe == "quick_yolo")  # Mosaics.
    for tile in tiles:
        for outline in tile.outlines:
            top, left, bottom, right = np.rint(outline.box).astype(int)
            assert np.median(tile.frames[0][top:bottom, left:right]) > 180
            assert outline.name == "dog"
    if recipe == "quick_maskrcnn":  # White, tinted with the second class's blue.
        y, x = 8 + tiles[0].outlines[0].box.reshape(2, 2).mean(0)
        assert draw_sheet(tiles).getpixel((int(x), int(y))) == pytest.approx((175, 198, 255), abs=4)


def test_videos_in_a_list_and_as_frames(tmp_path):
    root = tmp_path / "clips"
    for name, count in {"a": 6, "b": 9}.items():
        write_video(root / f"videos/{name}.mp4", numbered(count), "mpeg4")
    shutil.copy(root / "videos/a.mp4", root / "videos/c.mp4")
    write(root / "videos/d.mp4", "no video")
    write(root / "classes.txt", "walk\nrun")
    write(root / "train.txt", "a.mp4 0\nb.mp4 1\nd.mp4 1\nb.mp4 2\nb.mp4 -1")
    write(root / "test.txt", "c.mp4 0")
    report = seedbed.inspect_data(root)
    assert (report.recipe, report.splits["train"].classes) == ("quick_video", {"walk": 1, "run": 2})
    assert report.splits["train"].sizes["frames"] == (6, 8, 9)
    assert found(report, "unreadable", root) == [["videos/d.mp4"]]
    assert found(report, "duplicate", root) == [["videos/a.mp4", "videos/c.mp4"]]
    assert found(report, "bad_label", root) == [["train.txt:4"], ["train.txt:5"]]
    assert Image.open(report.contact_sheet).size == (2 * (4 * 192 + 8) + 8, 228)

    for seed, name in enumerate(f"{x}/{x}{v}/{n}.png" for x in "xy" for v in "12" for n in "123"):
        write_image(tmp_path / "frames" / name, seed)
    listed = write(tmp_path / "frames.txt", "x/x1 3 walk\ny/y1 3 run")
    for path, count in ((tmp_path / "frames", 4), (listed, 2)):
        (split,) = seedbed.inspect_data(path).splits.values()
        assert (split.examples, split.sizes["frames"]) == (count, (3, 3, 3))
    with pytest.raises(InputError, match="is in the data set"):
        seedbed.inspect_data(listed, output="frames/x/x1/4.png")


def test_a_table_gives_every_bad_cell_and_the_rows_that_leak(tmp_path):
    (root := tmp_path / "shop").mkdir()
    lines = write_shop(root / "train.csv", 40).read_text().splitlines()
    write(root / "test.csv", "\n".join([lines[0], "99,2024-03-01,5,Oslo,1,1", *lines[3:6]]))
    bad = ["50,x,cheap,Oslo,1,1", "51,x,1", "52,x,1,Oslo,1,2", "", "53,x,1e99,Oslo,1,0", "54,x"]
    write(root / "train.csv", "\n".join([*lines[:4], *bad, *lines[4:]]))
    report = seedbed.inspect_data(root)
    assert (report.kind, report.recipe, report.contact_sheet) == ("table", "quick_dlrm", None)
    clicks = sum(line.endswith("1") for line in lines)
    assert report.splits["train"].classes == {"0": 40 - clicks, "1": clicks}
    assert sorted(found(report, "bad_row", root)) == [[f"train.csv:{n}"] for n in (10, 5, 6, 9)]
    assert found(report, "bad_label", root) == [["train.csv:7"]]
    assert found(report, "duplicate", root) == [
        [x for a, b in ((4, 3), (11, 4), (12, 5)) for x in (f"train.csv:{a}", f"test.csv:{b}")]
    ]
    assert [each.examples for each in report.findings if each.kind == "duplicate"] == [3]
    assert (report.columns["id"], report.columns["price"]) == ("ignored", "numeric")
    _, day, price, city, user, click = lines[1].split(",")
    first = {"clicked": int(click), "price": float(price), "day": day, "city": city}
    assert report.samples[0] == first | {"user_id": user}

    part = seedbed.inspect_data(root, max_examples=10).splits
    assert [(x.examples, x.read) for x in part.values()] == [(None, 10), (4, 4)]
    with pytest.raises(DataError, match=r"train.csv:6: has 3 cells"):  # No cache hides the faults.
        resolve("quick_dlrm", [], root)
    with pytest.raises(InputError, match="has no pictures for a contact sheet"):
        seedbed.inspect_data(root, output="sheet.png")


def test_text_and_arrays_show_decoded_samples(tmp_path):
    for name in ("train/a.txt", "val/b.txt"):
        write(tmp_path / "book" / name, "Once upon a tîme")
    (tmp_path / "book/train/wide.txt").write_bytes("x".encode("utf-16")[:-1])
    report = seedbed.inspect_data(tmp_path / "book", "task.tokens.length=8")
    assert (report.kind, report.recipe) == ("text", "quick_gpt")
    assert report.splits["train"].totals == {"bytes": 17, "tokens": 18, "padding": 6, "windows": 3}
    assert {each["text"] for each in report.samples} == {"Once upo", "n a tîm", "e"}
    assert found(report, "duplicate", tmp_path / "book") == [["train/a.txt", "val/b.txt"]]
    assert found(report, "unreadable", tmp_path / "book") == [["train/wide.txt"]]

    np.save("ids.npy", np.array([5, 300, 7]))
    assert seedbed.inspect_data("ids.npy").samples[0]["text"] == "5 300 7"


def test_the_longest_field_is_suggested_as_the_text(tmp_path):
    row = {"body": "A seed walks into a bed and takes root there.", "category": "Plants"}
    write(tmp_path / "jokes.jsonl", json.dumps(row))
    with pytest.raises(InputError, match=r"fields\.text=body\..*fields\.prompt=category\."):
        seedbed.inspect_data(tmp_path / "jokes.jsonl")


def test_lookalikes_are_told_apart(tmp_path):
    for seed, name in enumerate(("loose/train/a.png", "loose/test/b.png")):
        write_image(tmp_path / name, seed)
    for seed, name in enumerate(f"{x}/images/{n}.png" for x in "xy" for n in "12"):
        write_image(tmp_path / "nested" / name, seed)
    banners = "".join(f"{n},{n}.jpg,{n / 2},{n % 2}\n" for n in range(9))
    write(tmp_path / "banners.csv", f"id,image,price,label\n{banners}")
    write(tmp_path / "day_0", "".join(f"{n % 2}\t{n + 2}\tx{n}\n" for n in range(9)))
    formats = {
        "loose": "images",
        "nested": "image_folder",
        "banners.csv": "table",
        "day_0": "table",
    }
    assert {x: seedbed.inspect_data(x).splits["train"].format for x in formats} == formats


def test_the_sheet_never_lands_in_the_data(tmp_path, monkeypatch, caplog):
    root = write_class_folders(tmp_path / "photos", 2)
    (root / "red/link.png").symlink_to(write_image(tmp_path / "store/a.png"))
    listed = write(tmp_path / "list.csv", "file,label\nphotos/red/0.png,a\nphotos/blue/0.png,b")
    for data, output in (
        (root, "photos/x.png"),
        (root, "store/a.png"),
        (listed, "photos/red/x.png"),
    ):
        with pytest.raises(InputError, match="is in the data set"):
            seedbed.inspect_data(data, output=output)
    monkeypatch.chdir(root)
    assert seedbed.inspect_data(".").contact_sheet is None
    assert "No contact sheet is written" in caplog.text
    assert sorted(os.listdir()) == ["blue", "green", "red"]


def test_what_is_no_data_is_refused(tmp_path, colours):
    (tmp_path / "empty").mkdir()
    write(tmp_path / "packed/photos.zip", "PK")
    write(tmp_path / "plain.csv", "a,b\n5,6\n7,8")
    write(tmp_path / "coco/instances_train.json", "{")
    for path, options, message in [
        ("gone", {}, "no such file or folder"),
        ("empty", {}, "holds no data set"),
        ("packed", {}, "photos.zip: is an archive"),
        ("plain.csv", {}, "no column is called label"),
        ("coco", {}, "instances_train.json:1:2: is not JSON"),
        (colours, {"config": "quick_yolo"}, "Expected COCO JSON"),
        (colours, {"output": "sheet.pdf"}, "name a local .png or .jpg"),
        (colours, {"max_examples": 0}, "must be 1 or more"),
        (colours, {"base": "x"}, "go with --config"),
    ]:
        with pytest.raises(InputError, match=message):
            seedbed.inspect_data(path, **options)


@pytest.mark.parametrize(
    ("path", "recipe", "sizes"),
    [
        ("balloon", "quick_maskrcnn", {"train": 61, "validation": 13}),
        ("records/imagenet_keys_benchmarks", "finetune", {"validation": 128}),
        ("records/object_detection_api", "finetune_detector", {"test": 40}),
        ("records/tfds_array_record", "finetune", {"train": 100, "test": 20}),
        ("records/video", "quick_video", {"train": 4}),
        ("records/tensor2tensor", "quick_reformer", {"train": 10, "validation": 10}),
        ("criteo/kaggle_header_200.csv", "quick_dlrm", {"train": 200}),
    ],
)
def test_real_data_is_recognised(shared_data, path, recipe, sizes):
    report = seedbed.inspect_data(shared_data / path, max_examples=200 if "csv" in path else 4)
    assert report.recipe == recipe
    assert {name: split.examples for name, split in report.splits.items()} == sizes
    assert [each.kind for each in report.findings] == ["refusal"] * ("train" not in sizes)


def test_a_tables_cells_are_read_however_they_are_spelled(tmp_path):
    rows = ["1\xa0234,5;K\xf6ln;1", "12 000;Ko\u0308ln;0", "7;Oslo;1"]
    write(tmp_path / "shop/train.csv", "\n".join(["price;city;label", *rows]))
    write(tmp_path / "shop/test.csv", "price,city,label\n12000,K\xf6ln,0")
    report = seedbed.inspect_data("shop")
    assert [each["price"] for each in report.samples] == [1234.5, 12_000, 7]
    assert found(report, "duplicate", tmp_path / "shop") == [["train.csv:3", "test.csv:2"]]
    write(tmp_path / "units.csv", "price,label\n$5.50,1\n7 €,0")
    with pytest.raises(DataError, match=r"units.csv:2: column price: '\$5.50' is not a number"):
        seedbed.inspect_data("units.csv")
