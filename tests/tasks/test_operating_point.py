import collections
import json
import re
import shutil

import numpy as np
import pytest
from detectors import train_on_rectangles
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import seedbed
from seedbed.data.objects.annotations import Annotation, Category, Objects
from seedbed.reports.rendering import render
from seedbed.tasks.detection import mistakes
from seedbed.tasks.detection.operating_point import MatchedImage, OperatingCurve

NAMES = ("a", "b", "c")
FIELDS = ("best_threshold", "precision", "recall", "f1")

# On so coarse a grid, overlaps and scores often tie, and IoUs are often exactly 0.5.
boxes = st.tuples(*[st.integers(0, 2)] * 2, *[st.integers(2, 4)] * 2)
objects = st.lists(st.tuples(boxes, st.integers(0, 1), st.sampled_from([0, 0, 0, 1])), max_size=6)
guesses = st.lists(
    st.tuples(boxes, st.integers(0, 2), st.sampled_from([0.2, 0.5, 0.9])), max_size=8
)


def matched(truth, found):
    annotations = [
        Annotation((y, x, y + h, x + w), Category(n, str(n)), is_crowd=bool(is_crowd))
        for (x, y, w, h), n, is_crowd in truth
    ]
    detections = [{"bbox": list(box), "class_id": n, "score": score} for box, n, score in found]
    return MatchedImage(Objects.of(annotations), [n for _, n, _ in truth], detections)


def pycocotools_counts(images, threshold):
    """Counts by class, from a matching of only the detections that reach the threshold."""

    def data_set(entries):
        coco = COCO()
        coco.dataset = {
            "images": [{"id": n} for n in range(len(images))],
            "categories": [{"id": n} for n in range(100)],
            "annotations": [x | {"id": n, "area": 1} for n, x in enumerate(entries, 1)],
        }
        coco.createIndex()
        return coco

    truth, found = [], []
    for number, (labelled, detected) in enumerate(images):
        for box, n, is_crowd in labelled:
            truth.append(
                {"image_id": number, "bbox": [*box], "category_id": n, "iscrowd": is_crowd}
            )
        for box, n, score in detected:
            if score >= threshold:
                found.append({"image_id": number, "bbox": [*box], "category_id": n, "score": score})
    peer = COCOeval(data_set(truth), data_set(found), "bbox")
    peer.params.iouThrs, peer.params.areaRng = np.array([0.5]), [[0, 1e10]]
    peer.evaluate()
    counts = collections.defaultdict(lambda: np.zeros(3, int))
    for each in filter(None, peer.evalImgs):
        is_matched = each["dtMatches"][0][~each["dtIgnore"][0].astype(bool)] > 0
        is_missed = (each["gtMatches"][0] == 0) & (each["gtIgnore"] == 0)
        counts[each["category_id"]] += is_matched.sum(), (~is_matched).sum(), is_missed.sum()
    return counts


def ratios(correct, false, missed):
    return {
        "precision": correct / (correct + false) if correct + false else None,
        "recall": correct / (correct + missed) if correct + missed else None,
        "f1": 2 * correct / (2 * correct + false + missed) if correct + missed else None,
    }


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(objects, guesses), min_size=1, max_size=3))
def test_the_counts_at_any_threshold_are_those_of_pycocotools(scenes):
    images = [matched(*each) for each in scenes]
    curve, f1 = OperatingCurve(images, NAMES, 0.05), {}
    for threshold in (0.2, 0.5, 0.9):
        theirs, ours = pycocotools_counts(scenes, threshold), curve.scores(threshold)
        totals = sum(theirs.values(), np.zeros(3, int))
        by_class = {name: ratios(*theirs[n]) for n, name in enumerate(NAMES)}
        assert ours == {"best_threshold": threshold, **ratios(*totals), "per_class": by_class}
        assert [*sum(np.array([*map(len, x.at(threshold))]) for x in images)] == [*totals]
        f1[threshold] = ours["f1"] or 0

        matrix = np.zeros((4, 4), int)
        for pair in (pair for image in images for pair in image.confusions(threshold, 3)):
            matrix[pair] += 1
        correct = matrix.diagonal()
        margins = np.stack([correct, matrix.sum(0) - correct, matrix.sum(1) - correct], 1)
        assert (margins[:3].tolist(), correct[3]) == ([[*theirs[n]] for n in range(3)], 0)
    assert (curve.scores("best")["f1"] or 0) == max(f1.values())


def test_the_threshold_lies_midway_between_the_right_and_the_wrong_detections():
    box = (0, 0, 4, 4)
    image = matched([(box, 0, 0)], [(box, 0, 0.8), (box, 0, 0.4)])
    assert OperatingCurve([image], NAMES, 0.05).best_threshold() == 0.601
    alone = matched([(box, 0, 0)], [(box, 0, 0.8)])
    assert OperatingCurve([alone], NAMES, 0.7).best_threshold() == 0.75
    wrong = OperatingCurve([matched([(box, 0, 0)], [(box, 1, 0.8)])], NAMES, 0.05).scores("best")
    assert [wrong[name] for name in FIELDS] == [None] * 4


def test_the_page_marks_misses_and_false_alarms_and_pools_rare_classes():
    class Blank:
        def key(self, index):
            return f"{index}.png"

        def read(self, index):
            return {"image": np.zeros((10, 100, 3), np.uint8)}

    names = [f"<c{n}>" for n in range(17)]
    left, middle, right = ((x, 0, 10, 10) for x in (0, 40, 80))
    images = [matched([(left, n, 0)], [(left, n, 0.9)]) for n in (*range(17), *range(15))]
    truth, found = [(left, 0, 0), (middle, 16, 0)], [(left, 1, 0.9), (right, 2, 0.7)]
    images += [matched([(left, 3, 0)], [(left, 3, 0.3)]), matched(truth, found)]
    ((matrix, table),) = (row.figures for row in mistakes.confusion_panels(images[1:], names, 0.5))
    assert (len(matrix.names), matrix.names[-2:]) == (14, ["(others)", "(background)"])
    assert sorted(table.rows) == [
        *(("(background)", "<c2>", 1), ("<c0>", "<c1>", 1)),
        *(("<c16>", "(background)", 1), ("<c3>", "(background)", 1)),
    ]
    page = "".join(
        render(mistakes.worst_image_panels(Blank(), dict(enumerate(images)), names, 0.5))
    )
    assert re.findall(r"Missed: [^<]*|\d+\.png", re.sub("&[lg]t;", "", page)) == [
        *("Missed: c0 (1), c16 (1). False alarms: c2 (1), c1 (1). Correct: 0.", "33.png"),
        *("Missed: c3 (1). False alarms: none. Correct: 0.", "32.png"),
    ]
    assert re.search(r'left:40.00%[^>]*class="dashed"><span><b>&lt;c16&gt;</b></span>', page)
    assert re.search(r'left:80.00%[^>]*#e0475b"><span[^>]*><b>&lt;c2&gt;</b> 0.70', page)


@pytest.fixture(scope="module")
def folder(made_once):
    return made_once("rectangle finder", train_on_rectangles)


def test_validation_chooses_the_threshold_and_predict_reproduces_its_counts(folder, tmp_path):
    # With a third of the labels, the test split would choose another threshold for itself.
    data = shutil.copytree(folder / "data", tmp_path / "data")
    labels = json.loads((data / "test.json").read_text())
    del labels["annotations"][3:]
    (data / "test.json").write_text(json.dumps(labels))
    run = seedbed.load(folder / "run", "task.detections.min_score=0.99")
    validation, test = run.evaluate(data)
    threshold = validation["best_threshold"]
    assert (test["best_threshold"], validation["f1"] > 0.5) == (threshold, True)
    assert run.evaluate(data / "test.json", "validation")[0]["best_threshold"] != threshold
    assert run.evaluate(data / "test.json") == [test]
    assert run.evaluator("test", data).scores().items() <= test.items()

    scenes = [([], []) for _ in labels["images"]]
    for each in labels["annotations"]:
        scenes[each["image_id"]][0].append((each["bbox"], each["category_id"], 0))
    results = run.predict(sorted(data.glob("test*.png")), min_score=threshold)
    for (_, found), result in zip(scenes, results, strict=True):
        found += [(x["bbox"], x["category_id"], x["score"]) for x in result["detections"]]
    expected = ratios(*sum(pycocotools_counts(scenes, 0).values()))
    assert {name: test[name] for name in expected} == expected


def test_without_a_validation_split_no_other_set_chooses_the_threshold(folder, tmp_path, caplog):
    gone = f"data.validation.annotations={tmp_path}/gone.json"
    (scores,) = seedbed.evaluate(folder / "run", gone, split="test")
    assert ([scores[name] for name in FIELDS], scores["ap50"] > 0) == ([None] * 4, True)
    assert "There are no scores at a threshold" in caplog.text
