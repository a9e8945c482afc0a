import html
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from detectors import TINY_MASK_RCNN, outlined, write_coco
from faster_coco_eval import COCO, COCOeval_faster
from PIL import Image
from rankers import TINY_DLRM, write_shop
from sequences import TINY_REFORMER
from sklearn import calibration, metrics
from support import COLOURS, write_class_folders
from videos import TINY_VIDEO

import seedbed
from seedbed.data import Source
from seedbed.data.catalogue import Category
from seedbed.data.objects.annotations import Annotation, Objects
from seedbed.data.objects.coco import Coco
from seedbed.errors import DataError
from seedbed.reports import charts, curves, page
from seedbed.reports.markup import joined
from seedbed.reports.rendering import render
from seedbed.reports.table import RunLog
from seedbed.resolve.experiment import load_config
from seedbed.task import panels
from seedbed.tasks.classification import report as classifier
from seedbed.tasks.detection import report as detector
from seedbed.tasks.detection.scoring import Collected

HOSTILE = ('<img src="x.png" onerror=alert(1)>', "$a_{$ &amp;", "_猫 кошка " + "w" * 150)


def text_of(markup):
    """With a bar between the contents of any two elements."""
    return html.unescape(re.sub(r"(\s*<[^>]*>\s*)+", "|", re.sub("<svg.*?</svg>", "", markup)))


def tiles_of(markup):
    """Those of the last panel."""
    found = re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", markup.rpartition('"tiles"')[2])
    return {name: float(value) for name, value in found}


def html_of(parts):
    return joined(render(parts))


def close_to(scores, *names):
    return pytest.approx({name: scores[name] for name in names}, abs=6e-5)


@pytest.fixture
def page_of(tmp_path, monkeypatch):
    """Without the curves, which take longest to draw."""
    monkeypatch.setattr(page, "curves", lambda logs: ())

    def page_of(run, **options):
        seedbed.report(run, output=tmp_path / "page.html", **options)
        return (tmp_path / "page.html").read_text("utf-8")

    return page_of


class Greys(Source):
    def __len__(self):
        return 10**4

    def read(self, index):
        return {"image": np.zeros((4, 4, 3), np.uint8)}

    def key(self, index):
        return f"{index}\udcff\u202e.png"


def batches_of(labels, logits, probabilities):
    columns = (np.arange(len(labels)), labels, logits, np.float32(probabilities))
    return [
        classifier.LabelledBatch(*(x[half] for x in columns))
        for half in np.array_split(columns[0], 2)
    ]


def test_curves_are_by_split_for_one_run_and_by_run_for_several(write_run):
    rows = [
        {"step": n, "split": "train", "loss": x, "unreadable": 0} for n, x in ((1, 3), (5, None))
    ]
    scores = [{"mae": 0.5, "loss": 2.0}, {"mae": 0.25, "loss": 1.0}]
    logs = [RunLog.read(write_run(name, rows=rows, scores=scores)) for name in ("a", "_b")]
    one, both = curves.lines_by_title(logs[:1]), curves.lines_by_title(logs)
    assert (list(one), list(both)) == (["loss", "mae"], ["validation loss", "validation mae"])
    assert [line.name for line in one["loss"]] == ["train", "validation"]
    np.testing.assert_equal(one["loss"][0][2:], ([1, 5], [3, np.nan]))
    np.testing.assert_equal(both["validation mae"][1][2:], ([10, 20], [0.5, 0.25]))
    assert text_of(joined(curves.curves(logs))) == "|a|_b|validation loss|validation mae|"


def test_a_long_curve_keeps_its_spikes_and_an_explosion_is_cut_off():
    x, y = np.arange(100_000), np.ones(100_000)
    y[[7, 54_321]] = 0.5, 1e30
    across, up = charts.thinned(x, y)
    assert len(across) <= 600
    assert (across[up != 1].tolist(), across[0], across[-1]) == ([7, 54_321], 0, 99_999)
    assert "loss (cut off)" in charts.over_steps("loss", [charts.Line("a", "red", x, y)])


def test_reliability_is_scikit_learns():
    rng = np.random.default_rng(0)
    chances = rng.choice(rng.uniform(0.2, 1, 60), 500)  # With ties, and empty bins.
    clicked = rng.random(500) < chances**2
    bins = panels.CalibrationBins.of(chances, clicked)
    expected = calibration.calibration_curve(clicked, chances, n_bins=15)
    np.testing.assert_allclose((bins.accuracy, bins.confidence), expected)


@pytest.mark.parametrize("classes", [4, 1000])
def test_confusions_and_mistakes_are_scikit_learns(classes):
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(classes, size=300), rng.normal(size=(300, classes))
    logits[np.arange(300), labels] += 2.5
    labels[:5], logits[:5, 2] = 1, [11, 12, 20, 10, 9]
    chances, guesses = np.exp(logits) / np.exp(logits).sum(1, keepdims=True), logits.argmax(1)
    names = [f"c{n}" for n in range(classes)]
    made = html_of(
        classifier.single_label_panels(batches_of(labels, logits, chances), names, Greys())
    )
    f1 = metrics.f1_score(labels, guesses, labels=np.unique(labels), average="macro")
    expected = {"top1": np.mean(labels == guesses), "macro_f1": f1, "ece": tiles_of(made)["ece"]}
    assert tiles_of(made) == close_to(expected, *expected)
    text = text_of(made)
    assert f"|12 of {np.sum(labels != guesses)}, the most confident first" in text
    assert r"probabilities.|predicted|c2|1.00|actual|c1|0.00|2\udcff\u202e.png|" in text
    if classes == 4:
        rows = zip(names, metrics.confusion_matrix(labels, guesses), strict=True)
        assert "|".join(str(cell) for name, row in rows for cell in (name, *row)) in text
    else:
        assert "|times|c1|c2|5|" in text
        assert len(made) < 80_000


def test_several_labels_have_scikit_learns_average_precision():
    rng = np.random.default_rng(0)
    chances = (rng.integers(5, 195, (200, 3)) + 0.5) / 200  # The middles of the score's bins.
    labels = rng.random((200, 3)) < chances
    chances[17, 1], labels[17, 1] = 0.0025, True
    made = html_of(
        classifier.multi_label_panels(batches_of(labels, chances, chances), "abc", Greys())
    )
    for kind in ("micro", "macro"):
        ap = metrics.average_precision_score(labels, chances, average=kind)
        assert tiles_of(made)[f"{kind}_ap"] == pytest.approx(ap, abs=6e-5)
    ap = metrics.average_precision_score(labels[:, 1], chances[:, 1])
    (_, false), (missed, found) = metrics.confusion_matrix(labels[:, 1], chances[:, 1] > 0.5)
    for part in (
        f"|b, ap {ap:.4f}|",
        f"|b|{ap:.4f}|{found}|{missed}|{false}|",
        ".|missed|b|0.00|17",
    ):
        assert part in text_of(made)


def test_a_detectors_curve_is_cocos_and_its_boxes_lie_on_the_objects():
    boxes = [[10, 5, 20, 10], [40, 20, 10, 10]]
    truth = Objects.of([Annotation((y, x, y + h, x + w), Category(1, "a")) for x, y, w, h in boxes])
    guesses = zip([boxes[0], [0, 30, 5, 5], [41, 21, 10, 10]], (0.9, 0.8, 0.7), strict=True)
    found = [{"class_id": 0, "bbox": box, "score": score} for box, score in guesses]
    scorer = detector.CurveScorer(["a", "absent"], False, 100)
    scorer.add((40, 100), truth, [0, 0], found)
    scorer.scores()
    half = detector.mean_curve("a", 0, scorer.precision["Boxes"][:1])
    np.testing.assert_allclose(half.y, [1] * 51 + [2 / 3] * 50)

    ids = {"image_id": 1, "category_id": 1}
    entries = [{"id": n, "bbox": x, "area": 1, "iscrowd": 0, **ids} for n, x in enumerate(boxes, 1)]
    coco = COCO({"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": entries})
    (peer := COCOeval_faster(coco, coco.loadRes([x | ids for x in found]), "bbox")).run()
    whole = detector.mean_curve("all", 0, scorer.precision["Boxes"])
    assert whole.name == f"all, ap {peer.stats[0]:.4f}"

    record = {"image": np.zeros((40, 100, 3), np.uint8), "objects": truth}
    drawn = html_of([panels.Scenes([detector.scene(record, "a.png", found[:1], HOSTILE, {0: 0})])])
    assert drawn.count("left:10.00%;top:12.50%;width:20.00%;height:25.00%") == 2
    assert text_of(drawn) == f"|{HOSTILE[0]}|0.90|a.png|"


def test_a_classifiers_page_agrees_with_eval_within_its_bound(trained, tmp_path, page_of):
    data = write_class_folders(tmp_path / "other", 3, COLOURS | {"green": COLOURS["red"]})
    made = page_of(trained.path, data=data, max_examples=7)
    (scores,) = seedbed.evaluate(trained.path, "eval.max_examples=7", data=data)
    assert tiles_of(made) == close_to(scores, "top1", "macro_f1", "ece")
    assert "step 60, on other in " in made
    assert "a fixed random sample of 7 of 9 examples" in made
    mistakes = re.findall(
        r"predicted\|red\|[\d.]+\|actual\|green\|[\d.]+\|green/\d.png", text_of(made)
    )
    assert len(mistakes) == round(7 * (1 - scores["top1"])) > 0


def test_a_page_says_what_is_missing_and_why(trained, tmp_path, write_run, page_of):
    config = shutil.copytree(trained.path, tmp_path / "moved") / "config.yaml"
    config.write_text(load_config(config, [f"data.validation.path={tmp_path}/gone"]).to_yaml())
    write_run(
        "a",
        "task.num_classes=3",
        recipe="digits",
        state="failed",
        step=5,
        divergence={},
        reason="No good.\nMore",
    )
    for name in "bcd":
        write_run(name, "task.num_classes=3", recipe="digits", state="running", step=0)
    text = text_of(page_of(["moved", *"abcd"]))
    assert re.search(r"missing\. \S*gone: no such folder[^|]*--data PATH[^|]*\|Model of a\|", text)
    assert "|a diverged at step 5 of 20. No good.|b is still running, or was killed, at" in text
    assert "missing. a: has no checkpoint yet" in text
    assert "Only the first 4 models are run, and not those of d." in text
    with pytest.raises(DataError, match="nowhere"):
        page_of("moved", data="nowhere")


def test_a_rankers_page_agrees_with_eval(tmp_path, page_of):
    data = write_shop(tmp_path / "shop.csv")
    run = seedbed.train(*TINY_DLRM, data=data, out=tmp_path / "run")
    made, scores = page_of(run.path), run.metrics[-1]
    assert tiles_of(made) == close_to(scores, *tiles_of(made))
    assert f"|ROC curve|auc {scores['auc']:.4f}|" in text_of(made)
    assert f"observed rate, ece {scores['ece']:.4f}" in made


def test_a_detectors_panel_agrees_with_eval(tmp_path):
    """With made-up predictions, since Mask R-CNN takes long to compile and longer to learn."""
    objects = [[outlined(4 + n, 4, 24, 24, 7), outlined(35, 10, 20, 20)] for n in range(4)]
    file = write_coco(tmp_path / "val.json", objects)
    source = Coco(annotations=str(file), images=str(tmp_path)).open()
    config = load_config(TINY_MASK_RCNN[0], TINY_MASK_RCNN[1:])
    config = config.replace(task=config.task.for_data(source))
    task, rng = config.task.build(), np.random.default_rng(0)
    batch = {"id": np.arange(4), "valid": np.arange(4) < 3}
    found = {
        "boxes": rng.normal([[4, 5, 28, 29], [10, 35, 30, 55]], 2.5, (4, 2, 4)),
        "scores": rng.uniform(0.5, 1, (4, 2)),
        "classes": np.tile([1, 0], (4, 1)),
        "size": np.tile([40, 60], (4, 1)),
        "masks": rng.integers(90, 256, (4, 2, 8, 8), np.uint8),
    }
    split = SimpleNamespace(source=source, predictions=lambda: [(batch, found)], threshold="best")
    made = html_of(config.task.report_panels(split))
    scoring = task.scored_at("best")
    scores = scoring.scores_against({"detections": Collected((found | batch,))}, source)
    assert 0 < scores["mask_ap"] < scores["ap"] < scores["ap50"]
    assert tiles_of(made) == close_to(scores, *tiles_of(made))
    for kind, prefix in {"Boxes": "", "Masks": "mask_"}.items():
        legend = f"|{kind}: precision and recall|IoU 0.5, ap {scores[f'{prefix}ap50']:.4f}|"
        assert legend in text_of(made)
        assert f"|dog, ap {scores['per_class']['dog'][f'{prefix}ap50']:.4f}|" in text_of(made)
    assert (made.count('class="truth"'), made.count("<b>dog</b>")) == (6, 3)


@pytest.mark.slow
def test_a_video_mistake_shows_four_frames(tmp_path, page_of):
    run = seedbed.train(*TINY_VIDEO, "train.steps=1", "eval.max_examples=4", out=tmp_path / "run")
    made, scores = page_of(run.path), run.metrics[-1]
    assert tiles_of(made) == close_to(scores, "top1", "macro_f1", "ece")
    assert made.count("<img") == 4 * round(4 * (1 - scores["top1"])) > 0


@pytest.mark.slow
def test_the_samples_are_those_of_seedbed_sample(tmp_path, page_of):
    (book := tmp_path / "book.txt").write_text("<b>a & b</b> " * 99)
    settings = ("quick_reformer", *TINY_REFORMER[1:], "task.tokens.length=16", "train.steps=1")
    run = seedbed.train(*settings, data=book, out=tmp_path / "run")
    shown = re.search('<div class="texts">.*?</div>', page_of(run.path), re.DOTALL)[0]
    drawn = ["<pre>" + joined([x.content]) + "</pre>" for x in run.sample(count=4)]
    assert shown == f'<div class="texts">{"".join(drawn)}</div>'


@pytest.mark.slow
def test_in_a_browser_it_is_offline_and_narrow_and_names_stay_text(trained, tmp_path, write_run):
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI needs chromium"
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    file = '<script>alert(2)<\\script>"&lt;.png'
    for name, colour in zip(HOSTILE, COLOURS.values(), strict=True):
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("RGB", (90, 70), colour).save(tmp_path / "data" / name / "0.png")
        Image.new("RGB", (90, 70), COLOURS["red"]).save(tmp_path / "data" / name / file)
    config = shutil.copytree(trained.path, tmp_path / HOSTILE[0]) / "config.yaml"
    stored = load_config(config)
    config.write_text(stored.replace(task=stored.task.replace(classes=HOSTILE)).to_yaml())
    other = write_run(HOSTILE[2], scores=[{HOSTILE[1]: 1.0}, {HOSTILE[1]: 2.0}])
    seedbed.report([HOSTILE[0], other], output="page.html", data="data")

    quiet = ("background-networking", "component-update", "sync", "quic")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-{each}" for each in quiet]
        )
        # Without the page's own policy, so that it cannot hide a request or a script.
        tab = browser.new_page(viewport={"width": 375, "height": 667}, bypass_csp=True)
        events, address = [], Path("page.html").resolve().as_uri()
        tab.on("request", lambda request: events.append(request.url))
        tab.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        tab.goto(address)
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert [each for each in events if not each.startswith("data:")] == [address]
        assert tab.evaluate("document.documentElement.scrollWidth") == 375
        assert tab.evaluate("[...document.images].map(each => each.naturalWidth)") == [90, 90]
        assert tab.locator("script").count() == 0
        assert tab.locator(".matrix tbody th").all_inner_texts() == list(HOSTILE)
        assert tab.locator(".legend").first.inner_text() == f"{HOSTILE[0]}\n{HOSTILE[2]}"
        captions = tab.locator(".cards .note").all_inner_texts()
        assert sorted(captions) == sorted(f"{name}/{file}" for name in HOSTILE[:2])
        assert tab.locator("svg").first.bounding_box()["width"] > 300
