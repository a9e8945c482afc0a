"""No limit or threshold makes a detector learn or score less than its data holds."""

import gc
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from detectors import TINY_RETINANET, TINY_YOLO, outlined, write_coco
from faster_coco_eval import COCOeval_faster
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import seedbed
from seedbed.data.catalogue import Category
from seedbed.data.objects.annotations import Annotation, Objects
from seedbed.data.objects.coco import Coco
from seedbed.errors import ConfigError
from seedbed.recipes import RECIPES
from seedbed.resolve.experiment import load_config
from seedbed.tasks.detection.scoring import Scorer

STORED = Path(__file__).parents[1] / "runs/stored"
QUICK = ["quick_retinanet", "quick_maskrcnn", "quick_yolo"]
ON_COCO = ["retinanet_resnetfpn_coco", "maskrcnn_spinenet_coco", "yolo_v4_tiny_coco"]
DENSE = 210


def grid_of(count):
    return [outlined(6 * (n % 16), 6 * (n // 16), 5, 5) for n in range(count)]


def write_grids(file, *counts):
    return write_coco(file, [grid_of(count) for count in counts], (96, 96), {1: "cell"})


def source_of(file):
    return Coco(annotations=str(file)).open()


def task_with_data(recipe, *overrides):
    """Returns the task that `--data` starts from, without looking up its pretrained weights."""
    function = RECIPES[recipe].with_data or RECIPES[recipe].function
    return load_config(function, ["init.weights=null", *overrides]).task


class Fetch:
    def __init__(self, source):
        self._source = source

    def __call__(self, index):
        return self._source.read(index)

    def __len__(self):
        return len(self._source)


def training_examples(config, source, count):
    task, fetch = config.build(), Fetch(source)
    return [task.example(fetch, 0, np.random.default_rng(n), True) for n in range(count)]


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return source_of(write_grids(tmp_path_factory.mktemp("dense") / "train.json", DENSE, 3))


@pytest.mark.parametrize("recipe", [*QUICK, *ON_COCO])
def test_every_object_is_a_target_and_can_be_detected(recipe, dense):
    config = task_with_data(recipe, "task.image.size=128").for_data(dense)
    example = config.build().example(dense.read, 0, None, training=False)
    assert np.count_nonzero(example["classes"]) == DENSE
    assert config.detections.count >= 2 * DENSE
    assert config.detections.min_score <= 0.05


def test_mask_rcnn_proposes_more_boxes_than_an_image_has_objects(dense):
    config = task_with_data("quick_maskrcnn", "task.image.size=128").for_data(dense)
    anchors = len(config.all_anchors())
    logits, codes = np.zeros((1, anchors), np.float32), np.zeros((1, anchors, 4), np.float32)
    assert config.build().propose(logits, codes, training=False).boxes.shape[1] >= 2 * DENSE


@pytest.mark.parametrize("recipe", QUICK)
def test_data_within_cocos_limit_keeps_its_100_detections(recipe, tmp_path):
    source = source_of(write_grids(tmp_path / "train.json", 100))
    assert task_with_data(recipe).for_data(source).detections.count == 100


@pytest.mark.parametrize("limit", [(), (f"task.max_objects={DENSE}",)], ids=["unset", "stated"])
def test_a_mosaic_leaves_no_object_out(limit, dense):
    zoomed_out = ("task.augment.mosaic={probability: 1, jitter: 0.4}", "task.image.size=128")
    config = task_with_data("quick_yolo", *zoomed_out, *limit).for_data(dense)
    examples = training_examples(config, dense, 30)
    assert [int(each["left_out"]) for each in examples] == [0] * 30
    fullest = max(np.count_nonzero(each["classes"]) for each in examples)
    assert (fullest > DENSE) == (not limit)


def test_yolo_learns_objects_that_are_thin_by_nature(tmp_path):
    wire = outlined(10, 47, 76, 2)
    source = source_of(write_coco(tmp_path / "train.json", [[wire]], (96, 96)))
    config = task_with_data("quick_yolo", "task.augment.mosaic=null").for_data(source)
    assert all(each["classes"].any() for each in training_examples(config, source, 5))


@pytest.mark.parametrize("recipe", QUICK)
def test_a_stated_limit_that_is_too_small_is_refused(recipe, dense):
    message = r"160 labelled objects would train as background.*train0\.png.*max_objects=null"
    with pytest.raises(ConfigError, match=message):
        task_with_data(recipe, "task.max_objects=50").for_data(dense)


def test_a_runs_limits_grow_when_other_data_replaces_its_own(dense, tmp_path):
    sparse = source_of(write_grids(tmp_path / "train.json", 2))
    stored = task_with_data("quick_retinanet").for_data(sparse)
    reused = stored.without_data(dense).for_data(dense)
    assert (reused.max_objects, reused.detections.count) == (DENSE, 500)


def test_a_stored_run_keeps_its_limits_and_its_threshold(dense, tmp_path, caplog):
    shutil.copy(STORED / "yolo/config.yaml", tmp_path)
    stored = load_config(tmp_path / "config.yaml").task
    scoring = stored.for_data(dense).for_scoring(dense)
    detections = scoring.detections
    assert (scoring.max_objects, detections.count, detections.min_score) == (4, 5, 0.01)
    assert type(stored).model_validate(stored.to_tree()) == stored


def without_limits(tiny):
    return [each for each in tiny if not each.startswith(("task.max_objects", "task.detections"))]


def test_a_split_that_is_denser_than_training_is_scored_whole(tmp_path, monkeypatch):
    write_grids(tmp_path / "train.json", 2, 3, 1, 2)
    write_grids(tmp_path / "val.json", 120)
    counts, add = [], Scorer.add
    monkeypatch.setattr(Scorer, "add", lambda *x: (counts.append(len(x[-1])), add(*x)))
    settings = ("train.steps=1", "task.image.size=64", "task.detections={min_score: 0, iou: 1}")
    run = seedbed.train(
        *without_limits(TINY_RETINANET), *settings, data=tmp_path, out=tmp_path / "run"
    )
    assert counts[0] > 120
    assert (run.config.task.max_objects, run.config.task.detections.count) == (3, 100)
    capped = seedbed.evaluate(run.path, "task.detections.count=20", split="validation")
    assert counts[-1] <= 20
    assert "task.detections.count=20 lowers AP, as an image has 120 objects" in str(capped)


def test_the_threshold_of_the_reported_boxes_does_not_lower_ap(tmp_path):
    for name in ("train", "val"):
        write_coco(tmp_path / f"{name}.json", [[outlined(10, 5, 22, 28)]] * 4)
    run = seedbed.train(
        *TINY_YOLO, "task.detections.min_score=0.99", data=tmp_path, out=tmp_path / "run"
    )
    assert run.predict(tmp_path / "val0.png")[0]["detections"] == []
    assert run.evaluate(split="validation")[0]["ap50"] > 0


@pytest.mark.parametrize("recipe", QUICK)
def test_the_recipes_for_own_data_keep_their_best_checkpoint_by_ap(recipe):
    experiment = load_config(RECIPES[recipe].with_data, ["init.weights=null"])
    clock = experiment.clock()
    assert experiment.checkpoint.best == "ap"
    assert clock.total_steps // clock.steps(experiment.eval.every) >= 10


def scattered(images, classes, seed=0):
    """Returns a scorer with three objects an image, and the same as pycocotools takes them."""
    rng, truth, results = np.random.default_rng(seed), [], []
    scorer = Scorer([str(n) for n in range(classes)], False, 100)
    for image in range(images):
        ids = rng.integers(classes, size=3).tolist()
        boxes = np.hstack([rng.uniform(0, 99, (3, 2)), rng.uniform(9, 150, (3, 2))]).tolist()
        objects, found = [], []
        for number, (x, y, width, height) in zip(ids, boxes, strict=True):
            is_crowd = rng.random() < 0.1
            objects.append(Annotation((y, x, y + height, x + width), Category(1, ""), is_crowd))
            entry = {"bbox": [x, y, width, height], "area": width * height, "iscrowd": is_crowd}
            truth.append(entry | {"id": len(truth) + 1, "image_id": image, "category_id": number})
            for guess in (number, int(rng.integers(classes))):
                bbox = (entry["bbox"] + rng.uniform(0, 8, 4)).tolist()
                # Few distinct scores, so that the order of ties matters.
                found.append({"class_id": guess, "bbox": bbox, "score": rng.integers(1, 9) / 9})
                results.append(found[-1] | {"image_id": image, "category_id": guess})
        scorer.add((300, 300), Objects.of(objects), ids, found)
    listed = {"images": range(images), "categories": range(classes)}
    data_set = {name: [{"id": n} for n in numbers] for name, numbers in listed.items()}
    return scorer, data_set | {"annotations": truth, "info": {}}, results


def test_ap_over_many_rare_classes_is_that_of_pycocotools():
    scorer, data_set, results = scattered(images=30, classes=40)
    truth = COCO()
    truth.dataset = data_set
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(results), "bbox")
    for stage in (theirs.evaluate, theirs.accumulate, theirs.summarize):
        stage()
    scores = scorer.scores()
    ours = [scores[x] for x in ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar")]
    assert ours == pytest.approx(theirs.stats[[0, 1, 2, 3, 4, 5, 8]], abs=1e-9)


def test_the_work_and_memory_of_ap_grow_with_the_boxes(monkeypatch):
    scorer, data_set, results = scattered(images=1000, classes=200)
    pairs, evaluate = [], COCOeval_faster.evaluate

    def counting(self):
        pairs.append(len(self.params.imgIds) * len(self.params.catIds))
        evaluate(self)

    monkeypatch.setattr(COCOeval_faster, "evaluate", counting)
    gc.collect()
    tracemalloc.start()
    try:
        scorer.scores()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(pairs) <= len(data_set["annotations"]) + len(results)
    assert peak < 25e6


def test_a_split_without_objects_has_no_ap_in_place_of_0():
    scorer = Scorer(["cat"], False, 100)
    scorer.add((40, 60), Objects.of([]), [], [])
    assert scorer.scores()["ap"] is None
