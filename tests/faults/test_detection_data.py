"""What a detection data set tells a run about its content, and which ones are refused."""

import io
import json
import tracemalloc

import numpy as np
import pytest
from detectors import TINY_MASK_RCNN, TINY_RETINANET, TINY_YOLO, outlined, task_for, write_coco
from PIL import Image
from record_files import example, framed

import seedbed
from seedbed.data.objects.discovery import recognise
from seedbed.data.objects.scenes import DigitScenes
from seedbed.errors import DataError, InputError
from seedbed.resolve.experiment import resolve


def opened(path):
    (config,) = recognise(path).values()
    return config.open()


def png(shade, mode="RGB"):
    Image.new(mode, (60, 40), shade).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def write_image(file, shade):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(png(shade))


def as_coco(root, names, shade=0, left=6, label="cat", crowd=0, mask=1, videos=None):
    images, annotations = [], []
    for n, name in enumerate(names):
        write_image(root / name, shade + n)
        video = {"video_id": videos[n]} if videos else {}
        images.append({"id": name, "file_name": name, "height": 40, "width": 60} | video)
        outline = {"segmentation": [[1, 1, 20 + mask, 1, 20, 20]], "iscrowd": crowd}
        annotations.append(outlined(left, 4, 12, 12) | outline | {"image_id": name})
    tree = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": label}]}
    (root / "coco.json").write_text(json.dumps(tree))
    return root


def as_voc(root, names, shade=0, left=6, label="cat", crowd=0):
    for n, name in enumerate(names):
        write_image(root / name, shade + n)
        box = f"<xmin>{left}</xmin><ymin>4</ymin><xmax>30</xmax><ymax>16</ymax>"
        content = f"<name>{label}</name><difficult>{crowd}</difficult><bndbox>{box}</bndbox>"
        xml = f"<annotation><object>{content}</object></annotation>"
        (root / name).with_suffix(".xml").write_text(xml)
    return root


def as_yolo(root, names, shade=0, left=6, label="cat"):
    for n, name in enumerate(names):
        write_image(root / "images" / name, shade + n)
        (file := (root / "labels" / name).with_suffix(".txt")).parent.mkdir(0o777, True, True)
        file.write_text(f"0 {left / 20} 0.5 0.2 0.2\n")
    (root / "classes.txt").write_text(label)
    return root


def as_records(root, names, shade=0, left=6, label="cat", crowd=0, mask=1):
    corners = {"ymin": [0.25], "xmin": [left / 60], "ymax": [0.75], "xmax": [1.0]}
    fields = {f"bbox/{name}": value for name, value in corners.items()}
    fields |= {"class/text": [label.encode()], "is_crowd": [crowd], "mask": [png(mask, "L")]}
    objects = {f"image/object/{key}": value for key, value in fields.items()}
    records = [
        objects | {"image/encoded": [png(shade + n)], "image/filename": [name.encode()]}
        for n, name in enumerate(names)
    ]
    root.mkdir(exist_ok=True)
    (root / "train.record").write_bytes(framed(map(example, records)))
    return root


FORMATS = [as_coco, as_voc, as_yolo, as_records]
EDITS = [(write, edit) for write in FORMATS for edit in ({"left": 7}, {"label": "dog"})]
EDITS += [(write, {"crowd": 1}) for write in (as_coco, as_voc, as_records)]
EDITS += [(write, {"mask": 0}) for write in (as_coco, as_records)]


def test_every_format_hashes_the_images_bytes_whatever_their_names(tmp_path):
    found = []
    for write in FORMATS:
        first = opened(write(tmp_path / write.__name__, ["a.png", "b.png"]))
        renamed = opened(write(tmp_path / f"{write.__name__}_renamed", ["x1.png", "x2.png"]))
        repainted = opened(write(tmp_path / f"{write.__name__}_other", ["a.png", "b.png"], 1))
        assert first.content_fingerprint() == renamed.content_fingerprint()
        assert first.content_fingerprint() != repainted.content_fingerprint()
        found.append(tuple(first.digests().tolist()))
    (digests,) = set(found)
    assert len(set(digests)) == 2


@pytest.mark.parametrize(("write", "edit"), EDITS, ids=lambda x: getattr(x, "__name__", str(x)))
def test_an_edited_annotation_changes_the_targets_and_not_the_input(write, edit, tmp_path):
    before = opened(write(tmp_path / "before", ["a.png"]))
    after = opened(write(tmp_path / "after", ["a.png"], **edit))
    assert before.digests().tolist() == after.digests().tolist()
    assert before.target_digests().tolist() != after.target_digests().tolist()


def test_generated_scenes_have_distinct_digests():
    scenes = DigitScenes(split="validation").open()
    assert len(set(scenes.digests())) == len(set(scenes.target_digests())) == len(scenes)


def partition(groups):
    if groups is None:
        return None
    return sorted(np.flatnonzero(groups == number).tolist() for number in set(groups))


PAIRS = [[0, 1], [2, 3]]
LAYOUTS = {
    "seq1/a.png seq1/b.png seq2/c.png seq2/d.png": PAIRS,
    "MOT-02/img1/1.png MOT-02/img1/2.png MOT-04/img1/1.png MOT-04/img1/2.png": PAIRS,
    "video1/part1/a.png video1/part2/b.png video2/part1/c.png video2/part2/d.png": PAIRS,
    "a_jpg.rf.0f.png a_jpg.rf.1e.png b_jpg.rf.2d.png b_jpg.rf.3c.png": PAIRS,
    "a_mp4-1_jpg.rf.0.png a_mp4-2_jpg.rf.1.png b_mp4-1_jpg.rf.2.png b_mp4-2_jpg.rf.3.png": PAIRS,
    "run_frame1.png run_frame2.png walk_frame1.png walk_frame2.png": PAIRS,
    "a/0.png a/1.png b/2.png c/3.png d/4.png e/5.png": [[0, 1], [2], [3], [4], [5]],
    "part1/1.png part1/2.png part2/1.png part2/2.png": None,
    "cat/1.png cat/2.png backgrounds/1.png backgrounds/2.png": None,
    "ours/a.png ours/b.png theirs/c.png theirs/d.png": None,
    "a.png b.png c.png": None,
}


@pytest.mark.parametrize("write", [as_coco, as_yolo, as_records])
def test_frames_and_copies_form_groups_but_storage_folders_do_not(write, tmp_path):
    for number, (names, expected) in enumerate(LAYOUTS.items()):
        source = opened(write(tmp_path / str(number), names.split()))
        found = partition(source.groups(None))
        assert found == expected, names


def test_the_video_ids_of_a_coco_file_are_groups(tmp_path):
    names = [f"{n}.png" for n in range(6)]
    source = opened(as_coco(tmp_path, names, videos=[0, 7, 0, "7", -1, -1]))
    assert partition(source.groups(None)) == [[0, 2], [1, 3], [4], [5]]


@pytest.mark.parametrize("write", FORMATS)
def test_a_stated_pattern_groups_by_the_images_names(write, tmp_path):
    source = opened(write(tmp_path, ["p1_a.png", "p1_b.png", "p2_a.png", "p2_b.png"]))
    assert partition(source.groups(r"p(\d+)_")) == PAIRS


def parts_of(data):
    """Returns the shades of the images that a run would train on, and of those it holds out."""
    _, splits = resolve(TINY_RETINANET[0], TINY_RETINANET[1:], data)
    return (
        {int(part.read(index)["image"][0, 0, 0]) for index in range(len(part))}
        for part in (splits["train"], splits["validation"])
    )


@pytest.mark.parametrize("write", FORMATS)
def test_roboflows_copies_of_a_photo_are_held_out_together(write, tmp_path):
    names = [f"photo{n // 4:02}_jpg.rf.{n:04x}.png" for n in range(40)]
    trained, held_out = parts_of(write(tmp_path, names))
    assert len(held_out) == 4
    assert not {shade // 4 for shade in trained} & {shade // 4 for shade in held_out}


def test_the_frames_of_a_video_are_held_out_together(tmp_path):
    names, videos = [f"{n}.png" for n in range(40)], [n % 10 for n in range(40)]
    trained, held_out = parts_of(as_coco(tmp_path, names, videos=videos))
    assert len(held_out) == 4
    assert not {shade % 10 for shade in trained} & {shade % 10 for shade in held_out}


@pytest.mark.parametrize(("name", "videos"), [("frame_{}.png", None), ("{}.png", [3] * 20)])
def test_of_a_single_video_the_last_frames_are_held_out(name, videos, tmp_path):
    _, held_out = parts_of(as_coco(tmp_path, list(map(name.format, range(20))), videos=videos))
    assert held_out == {18, 19}


def test_an_image_that_is_present_twice_stays_on_one_side(tmp_path):
    as_voc(tmp_path, [f"a{n}.png" for n in range(20)])
    trained, held_out = parts_of(as_voc(tmp_path, [f"b{n}.png" for n in range(20)], left=7))
    assert (len(trained), len(held_out)) == (18, 2)


@pytest.mark.parametrize(
    ("tiny", "edit"),
    [
        pytest.param(TINY_RETINANET, {"shade": 50}, id="images"),
        pytest.param(TINY_MASK_RCNN, {"mask": 9}, id="masks", marks=pytest.mark.slow),
    ],
)
def test_a_resume_notices_replaced_content(tiny, edit, tmp_path):
    names = [f"{n}.png" for n in range(4)]
    options = {"data": as_coco(tmp_path / "data", names), "out": tmp_path / "run"}
    seedbed.train(*tiny, "data.holdout=0", stop_at=1, **options)
    as_coco(tmp_path / "data", names, **edit)
    with pytest.raises(InputError, match=r"data\.train"):
        seedbed.train(*tiny, "data.holdout=0", stop_at=2, **options)


def test_reading_a_coco_file_takes_memory_that_follows_its_size(tmp_path):
    as_coco(tmp_path, ["a.png"])
    tracemalloc.start()
    try:
        assert len(opened(tmp_path)) == 1
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def without_coco_objects(root):
    write_coco(root / "coco.json", [[], []])


def without_voc_objects(root):
    as_voc(root, ["a.png"])
    (root / "a.xml").write_text("<annotation></annotation>")


def with_empty_label_files(root):
    as_yolo(root, ["a.png"])
    (root / "labels/a.txt").write_text("")


def with_misplaced_label_files(root):
    as_yolo(root, ["a.png"])
    (root / "labels").rename(root / "boxes")
    (root / "data.yaml").write_text("train: images\nnames: [cat]\n")


@pytest.mark.parametrize(
    "write",
    [without_coco_objects, without_voc_objects, with_empty_label_files, with_misplaced_label_files],
)
def test_a_split_without_any_label_is_refused(write, tmp_path):
    write(tmp_path)
    with pytest.raises(DataError, match="none of its images has a labelled object"):
        opened(tmp_path)


def test_one_of_several_folders_without_labels_is_refused_until_it_says_so(tmp_path):
    as_yolo(tmp_path / "a", ["a.png"])
    write_image(tmp_path / "b/images/b.png", 9)
    (tmp_path / "data.yaml").write_text("train: [a/images, b/images]\nnames: [cat]\n")
    with pytest.raises(DataError, match=r"data\.yaml:1: .*b/images has no label files"):
        opened(tmp_path)
    (tmp_path / "b/images/b.txt").touch()
    assert opened(tmp_path).catalogue.counts.tolist() == [1, 0]


def test_a_training_split_of_only_crowds_is_refused(tmp_path):
    with pytest.raises(DataError, match="has no labelled object"):
        task_for(opened(as_voc(tmp_path, ["a.png"], crowd=1)), *TINY_RETINANET)


def test_a_coco_test_split_that_withholds_its_boxes_is_left_out(tmp_path):
    write_coco(tmp_path / "train.json", [[outlined(1, 1, 9, 9)]])
    write_coco(tmp_path / "test.json", [[]])
    assert list(recognise(tmp_path)) == ["train"]


def with_classes(folder, names, used):
    objects = [[outlined(1, 1, 9, 9, number) for number in used]]
    return opened(write_coco(folder / "x.json", objects, categories=dict(enumerate(names, 1))))


@pytest.mark.parametrize("tiny", [TINY_RETINANET, TINY_YOLO], ids=["RetinaNet", "YOLO"])
def test_classes_that_differ_only_in_letter_case_are_refused_unless_stated(tiny, tmp_path):
    source = with_classes(tmp_path, ["Cat", "cat"], used=[1, 2])
    with pytest.raises(DataError, match=r"letter case: 'Cat' and 'cat'.*task\.classes"):
        task_for(source, *tiny)
    assert task_for(source, *tiny, "task.classes=[Cat, cat]").labels == ("Cat", "cat")


@pytest.mark.parametrize(("names", "used"), [(("A", "a"), [1, 2]), (("Cells", "cells"), [2])])
def test_letters_and_an_unused_parent_category_may_differ_only_in_case(names, used, tmp_path):
    assert task_for(with_classes(tmp_path, names, used), *TINY_RETINANET).labels == names
