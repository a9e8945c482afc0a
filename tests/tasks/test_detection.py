import json

import jax
import numpy as np
import pytest
from detectors import TINY_MASK_RCNN, TINY_RETINANET, TINY_YOLO, outlined, task_for, write_coco
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import approximately, logged, run_cli, stepping

import seedbed
from seedbed.data.objects import masks
from seedbed.data.objects.coco import Coco
from seedbed.errors import DataError, InputError
from seedbed.resolve.experiment import load_config
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.retinanet.task import Outputs
from seedbed.tasks.detection.scoring import Scorer
from seedbed.tasks.detection.warm_start import PyramidWarmStart

THREE = [[outlined(2, 2, 20, 15, 1), outlined(30, 10, 25, 25, 90)], [outlined(5, 5, 30, 30, 7)], []]


def source_of(file):
    return Coco(annotations=str(file)).open()


def scores_of_the_truth(source, *settings):
    """Each object goes to an anchor of its own, as the outputs that decode to it."""
    task = task_for(source, "retinanet_resnetfpn_coco", "task.detections.iou=0.99", *settings)
    anchors, metric = np.array(task.config.all_anchors()), None
    measure = jax.jit(task.metrics)
    for index in range(len(source)):
        example = task.example(source.read, index, None, training=False)
        rows = np.flatnonzero(example["classes"])
        logits = np.full((len(anchors), task.config.head_size), -9, np.float32)
        logits[rows, example["classes"][rows]] = 9
        codes = np.zeros_like(anchors)
        codes[: len(example["boxes"])] = boxes.encode(
            example["boxes"], anchors[: len(example["boxes"])]
        )
        batch = {
            name: np.asarray(x)[None]
            for name, x in (example | {"id": index, "valid": True}).items()
        }
        found = jax.device_get(measure(Outputs(logits[None], codes[None]), batch))["detections"]
        metric = metric.merge(found) if metric else found
    return task.scores_against({"detections": metric}, source)


def test_the_truth_as_predictions_scores_1_on_coco(shared_data):
    source = source_of(shared_data / "coco_tiny/annotations/instances_val2017.json")
    scores = scores_of_the_truth(
        source, "task.levels=[5, 5]", "task.anchors.scales=1", "task.detections.candidates=50"
    )
    assert scores["ap"] > 0.99


@pytest.mark.parametrize("cap", [3, 300])
def test_ids_with_gaps_annotation_0_and_another_cap_score_1(cap, tmp_path):
    source = source_of(write_coco(tmp_path / "any.json", THREE))
    scores = scores_of_the_truth(source, "task.image.size=128", f"task.detections.count={cap}")
    assert (scores["ap"], scores["ar"], scores["ap_large"]) == (1, 1, None)
    assert scores["per_class"]["yak"] == {"objects": 1, "ap": 1, "ap50": 1}


def test_detections_carry_the_datas_own_ids(tmp_path):
    task = task_for(source_of(write_coco(tmp_path / "any.json", THREE)), *TINY_RETINANET)
    row = {"boxes": [[0, 0, 9, 9]] * 3, "scores": [0.9] * 3, "classes": [0, 1, 2], "size": [40, 60]}
    found = task.describe({name: np.array(x) for name, x in row.items()})["detections"]
    assert {x["label"]: x["category_id"] for x in found} == {"cat": 1, "dog": 7, "yak": 90}


def test_predict_turns_a_photo_as_training_does(tmp_path):
    file, exif = write_coco(tmp_path / "x.json", [[outlined(0, 0, 16, 8)]]), Image.Exif()
    exif[274] = 3  # A half turn, which no size gives away.
    Image.open(tmp_path / "x0.png").rotate(180).save(tmp_path / "x0.png", "JPEG", exif=exif)
    image = task_for(source_of(file), *TINY_RETINANET).read_input(tmp_path / "x0.png")["image"]
    np.testing.assert_array_equal(image, source_of(file).read(0)["image"])
    assert image[:8, :16].min() > 200


def test_scores_are_those_of_pycocotools(shared_data):
    file, rng = (
        shared_data / "coco_tiny/annotations/instances_val2017.json",
        np.random.default_rng(0),
    )
    source, truth, results = source_of(file), COCO(file), []
    ids = sorted(truth.cats)
    scorer = Scorer(list(map(str, ids)), True, 100)
    for index, image in enumerate(truth.dataset["images"]):
        objects, size, found = source.read(index)["objects"], (image["height"], image["width"]), []
        for each in truth.imgToAnns[image["id"]] * 2:
            shifted = np.roll(truth.annToMask(each), rng.integers(-3, 4, 2), (0, 1))
            guess = {"bbox": (each["bbox"] + rng.uniform(0, 5, 4)).tolist(), "score": rng.random()}
            guess["segmentation"] = masks.run_lengths(shifted, size)
            found.append(guess | {"class_id": ids.index(each["category_id"])})
            results.append(guess | {"image_id": image["id"], "category_id": each["category_id"]})
        scorer.add(size, objects, [ids.index(x.id) for x in objects.categories], found)
    scores = scorer.scores()
    for prefix, kind, other in (("", "bbox", "segmentation"), ("mask_", "segm", "bbox")):
        own = [{name: x for name, x in each.items() if name != other} for each in results]
        theirs = COCOeval(truth, truth.loadRes(own), kind)
        for stage in (theirs.evaluate, theirs.accumulate, theirs.summarize):
            stage()
        ours = [
            scores[prefix + x]
            for x in ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar")
        ]
        assert 0.2 < ours[0] < 0.8
        assert ours == pytest.approx(theirs.stats[[0, 1, 2, 3, 4, 5, 8]], abs=1e-4)


def test_a_crowd_is_neither_learnt_nor_held_against_a_detection_but_the_background_is(tmp_path):
    crowd = outlined(30, 0, 30, 40) | {"iscrowd": 1}
    source = source_of(write_coco(tmp_path / "x.json", [[outlined(2, 2, 20, 15), crowd], []]))
    example = task_for(source, *TINY_RETINANET).example(source.read, 0, None, training=False)
    assert example["classes"].tolist() == [1, 0, 0, 0]

    def ap(*by_image):
        scorer = Scorer(["cat"], False, 100)
        for index, found in enumerate(by_image):
            objects = source.read(index)["objects"]
            guesses = [{"class_id": 0, "bbox": box, "score": score} for box, score in found]
            scorer.add((40, 60), objects, [0] * len(objects.boxes), guesses)
        return scorer.scores()["ap"]

    right, other = ([2, 2, 20, 15], 0.5), ([35, 5, 10, 10], 0.9)
    assert [ap([], []), ap([right, other], []), ap([right], [other])] == pytest.approx([0, 1, 0.5])


@pytest.mark.parametrize(
    ("categories", "message"),
    [
        ({1: "dog", 7: "cat"}, "category 1 as 'dog', which for the model is 'cat'"),
        ({1: "cat", 2: "dog"}, "'dog' as category 2, which for the model is category 7"),
        ({3: "cow"}, "the category 'cow', which the model does not have"),
    ],
)
def test_splits_must_agree_on_their_categories(categories, message, tmp_path):
    write_coco(tmp_path / "train.json", THREE)
    write_coco(
        tmp_path / "val.json", [[outlined(1, 1, 9, 9, min(categories))]], categories=categories
    )
    with pytest.raises(DataError, match=message):
        seedbed.train(*TINY_RETINANET, data=tmp_path, out=tmp_path / "run")


def test_objects_past_the_limit_and_those_without_masks_are_counted(tmp_path, caplog):
    boxed = {"bbox": [1, 1, 9, 9]}
    source = source_of(write_coco(tmp_path / "x.json", [[boxed] * 6, THREE[0]]))
    task_for(source, *TINY_MASK_RCNN, "task.excess_objects=background")
    assert "2 objects past task.max_objects=4" in caplog.text
    assert "has 6 objects without a mask" in caplog.text
    with pytest.raises(DataError, match=r"Set task\.masks=null"):
        task_for(source_of(write_coco(tmp_path / "y.json", [[boxed]])), *TINY_MASK_RCNN)


@pytest.mark.parametrize(
    "settings",
    [TINY_RETINANET, pytest.param((*TINY_MASK_RCNN, "task.masks=null"), marks=pytest.mark.slow)],
    ids=["RetinaNet", "Faster R-CNN"],
)
def test_images_without_objects_train_as_background(settings, tmp_path):
    # Its only object lies outside every crop.
    write_coco(tmp_path / "train.json", [[outlined(0, 0, 0.01, 0.01)], [], [], []])
    settings += ("task.augment.scale=[8, 8]",)
    write_coco(tmp_path / "val.json", THREE)
    first, *_, last, scores = logged(
        seedbed.train(*settings, data=tmp_path, out=tmp_path / "run").path
    )
    assert (first["loss/box"], last["loss/box"], scores["ap"] < 0.1) == (0, 0, True)
    assert 0 < last["loss/class"] < first["loss/class"]


@pytest.mark.parametrize(
    ("settings", "background"),
    [
        pytest.param(TINY_RETINANET, "class", id="RetinaNet"),
        pytest.param(TINY_YOLO, "object", id="YOLO"),
        pytest.param(
            (*TINY_MASK_RCNN, "task.box_head.depth=0"),
            "class",
            id="Mask R-CNN",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_empty_cropped_and_bad_boxes_give_finite_gradients(settings, background, tmp_path):
    bad = [(5, 5, 0, 9), (20, 20, -5, 5), (50, 30, 20, 20), (70, 0, 5, 5)]
    images = [[], [outlined(0, 0, 3, 3)], [outlined(*x) for x in bad], THREE[1]]
    source = source_of(write_coco(tmp_path / "x.json", images))
    zoom = ("task.augment.scale=[4, 4]", "train.batch_size=2")
    zoom += ("task.augment.mosaic=null",) * (settings is TINY_YOLO)
    experiment = load_config(settings[0], [*settings[1:], *zoom])
    experiment = experiment.replace(task=experiment.task.for_data(source))
    task, (state, step) = experiment.task.build(), stepping(experiment)
    empty, cropped, mended, sound = (
        task.example(source.read, n, np.random.default_rng(0), training=n == 1) for n in range(4)
    )
    assert [x["classes"].any() for x in (empty, cropped, mended, sound)] == [0, 0, 1, 1]
    for pair in ((empty, cropped), (empty, sound), (mended, mended)):
        state, measured = step(state, jax.tree.map(lambda *x: np.stack(x), *pair), 0.01)
        terms = measured.terms
        assert np.isfinite([*terms.values(), *measured.gradient_squares]).all()
        assert (terms[background] > 0, measured.gradient_squares.sum() > 0) == (True, True)
        of_objects = sum(x for name, x in terms.items() if "box" in name or name == "mask")
        assert (of_objects == 0) == (pair[1] is cropped)


@pytest.fixture(scope="module")
def rectangles(tmp_path_factory):
    """A Mask R-CNN that has learnt to find a white rectangle, and its data."""
    folder, rng = tmp_path_factory.mktemp("rectangles"), np.random.default_rng(0)
    for name, count in {"train": 40, "val": 4}.items():
        places = np.concatenate(
            [rng.integers(1, 12, (count, 2)), rng.integers(18, 28, (count, 2))], 1
        )
        write_coco(folder / f"{name}.json", [[outlined(*x, 90)] for x in places.tolist()])
    return seedbed.train(
        *TINY_MASK_RCNN, "train.steps=300", data=folder, out=folder / "run"
    ), folder


@pytest.mark.slow
def test_predictions_are_coco_results_that_score_as_evaluation_does(rectangles, tmp_path):
    run, folder = rectangles
    files = sorted(folder.glob("val*.png"))
    found = run.predict(files[::-1], output=tmp_path, ids_from=folder / "val.json")
    assert [each["image_id"] for each in found] == [3, 2, 1, 0]
    best = found[0]["detections"][0]
    assert (best["label"], best["category_id"]) == ("yak", 90)
    red, _, blue = np.array(Image.open(found[0]["picture"]))[20, 16].astype(int)
    assert abs(red - blue) > 10, "the mask tints the white rectangle"

    truth = COCO(folder / "val.json")
    for each in truth.anns.values():
        each |= {"id": each["id"] + 1, "iscrowd": 0, "area": 1}  # What pycocotools insists on.
    truth.dataset["info"] = {}
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(str(tmp_path / "results.json")), "segm")
    for stage in (theirs.evaluate, theirs.accumulate, theirs.summarize):
        stage()
    scores = logged(run.path, "validation")[-1]
    assert scores["mask_ap50"] > 0.7
    assert scores["mask_ap"] == pytest.approx(theirs.stats[0])


@pytest.mark.slow
def test_what_predict_refuses(rectangles, trained, tmp_path):
    run, folder = rectangles
    for options, message in [
        ({"min_score": 2}, "from 0 to 1"),
        ({"ids_from": folder / "val.json"}, "Add -o"),
        ({"ids_from": folder / "train.json", "output": tmp_path}, "does not list .*val0.png"),
        ({"output": folder / "val.json"}, "is a file"),
    ]:
        with pytest.raises(InputError, match=message):
            run.predict(folder / "val0.png", **options)
    with pytest.raises(InputError, match="is no detector"):
        trained.predict(folder / "val0.png", output=tmp_path)


@pytest.mark.slow
def test_the_commands_print_classes_and_detections(rectangles, tmp_path):
    run, folder = rectangles
    assert "class  objects  ap" in run_cli("eval", run.path).stdout
    result = run_cli("predict", run.path, "val0.png", "val.json", "-o", tmp_path, cwd=folder)
    assert (result.returncode, result.stdout.split("\t")[:2]) == (2, ["val0.png", "yak"])
    assert {x["image_id"] for x in json.loads((tmp_path / "results.json").read_text())} == {1}


@pytest.mark.slow
def test_two_hosts_merge_their_detections(rectangles, tmp_path):
    run, folder = rectangles
    standing = (
        "train.steps=1",
        "schedule.learning_rate=1e-9",
        "optimizer.frozen=[.*/(mean|variance)]",
    )
    settings = (*TINY_MASK_RCNN, *standing, f"init.weights={run.path}", "eval.batch_size=2")
    run_cli("train", *settings, "--data", folder, "--out", tmp_path, "--processes", 2)
    expected = logged(run.path, "validation")[-1] | {"step": 1}
    assert logged(tmp_path, "validation") == approximately([expected], 1e-4)


@pytest.mark.slow
def test_a_run_starts_another_with_other_classes(rectangles, tmp_path, caplog):
    settings = (*TINY_MASK_RCNN, f"init.weights={rectangles[0].path}")
    assert len(seedbed.train(*settings, out=tmp_path, stop_at=1).labels) == 10
    assert "starting fresh: classes 0, 1, 2" in caplog.text
    assert "Left at random: per_class/boxes/bias" in caplog.text


@pytest.mark.parametrize(
    ("backbone", "adds_a_neck"), [("resnet", True), ("spinenet", False), ("spinenet_mobile", False)]
)
def test_a_classifiers_backbone_gets_a_neck_unless_it_is_a_spinenet(backbone, adds_a_neck):
    source = {"type": "classification", "backbone": {"type": backbone}}
    assert ("neck" in PyramidWarmStart().adoptable({"neck": None}, source, None)) == adds_a_neck
