import json
import shutil

import numpy as np
import onnxruntime
import pytest
from scipy import special, stats
from sklearn import metrics
from support import COLOURS, HUB, TINY, TINY_VIT, run_cli, write_class_folders

import seedbed
from seedbed.errors import ConfigError, DataError, InputError


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Its labels are wrong for one picture in four."""
    root = tmp_path_factory.mktemp("noisy")
    for split in ("val", "test"):
        write_class_folders(root / split, 4)
        for name, other in zip(COLOURS, np.roll(list(COLOURS), 1), strict=True):
            (root / split / name / "0.png").rename(root / split / other / f"{name}.png")
    return root


@pytest.fixture(scope="module")
def other(tmp_path_factory, colours):
    """Unlike `trained` in its backbone, its head and the size of its images."""
    settings = (TINY_VIT, "task.image.size=12", "task.heteroscedastic={samples: 8}")
    return seedbed.train(
        "digits", *TINY[2:], *settings, data=colours, out=tmp_path_factory.mktemp("vit")
    )


def answers(run, folder):
    """The probabilities by class id, and each file's true class."""
    found = run.predict(folder)
    by_id = [
        [x["score"] for x in sorted(each["top"], key=lambda x: x["class_id"])] for each in found
    ]
    return np.float32(by_id), [run.labels.index(each["file"].split("/")[-2]) for each in found]


def test_predict_gives_the_entropy_as_a_share(trained, colours):
    expected = stats.entropy(answers(trained, colours / "test")[0], base=3, axis=1)
    found = [each["uncertainty"] for each in trained.predict(colours / "test")]
    assert found == pytest.approx(expected, rel=1e-4)


def test_calibration_finds_the_least_nll_on_validation_and_scores_test_with_it(trained, noisy):
    probabilities, labels = answers(trained, noisy / "val")
    grid = np.geomspace(0.2, 10, 2000)
    losses = [
        -special.log_softmax(np.log(probabilities) / t, 1)[range(12), labels].mean() for t in grid
    ]
    validation, test = seedbed.evaluate(trained.path, data=noisy, calibrate=True)
    assert test["temperature"] == pytest.approx(grid[np.argmin(losses)], rel=2e-3)
    assert validation["nll"] == pytest.approx(min(losses), rel=1e-4)
    scaled = seedbed.load(trained.path, temperature=test["temperature"])
    probabilities, labels = answers(scaled, noisy / "test")
    assert test["nll"] == pytest.approx(metrics.log_loss(labels, probabilities), rel=1e-4)


def test_calibration_needs_held_out_mistakes(trained, noisy):
    with pytest.raises(DataError, match="right on all 9 examples of validation"):
        trained.calibrated(noisy / "test")  # It is never fitted on the test split.
    with pytest.raises(InputError, match="needs a validation split"):
        seedbed.load(trained.path, "data.validation=null").calibrated()
    with pytest.raises(InputError, match="above 0"):
        trained.with_temperature(float("nan"))


def test_unfamiliar_images_are_told_from_a_split(trained, colours, tmp_path, caplog):
    grey = write_class_folders(tmp_path, 5, {"red": (120, 110, 110), "blue": (30, 40, 200)})
    (grey / "broken.png").write_bytes(b"")
    scores = trained.evaluate(split="test", ood=grey)[0]
    found = [each for each in trained.predict([colours / "test", grey]) if "error" not in each]
    for name, measure in {
        "msp": lambda x: -x["score"],
        "entropy": lambda x: x["uncertainty"],
    }.items():
        expected = metrics.roc_auc_score([0] * 6 + [1] * 10, list(map(measure, found)))
        assert scores["ood"][name]["auroc"] == pytest.approx(expected)
    assert (scores["ood_examples"], scores["ood_auroc"]) == (10, scores["ood"]["msp"]["auroc"])
    assert "broken.png is empty" in caplog.text
    with pytest.raises(InputError, match="no such folder"):
        trained.evaluate(ood=tmp_path / "absent")


@pytest.mark.smoke
def test_an_ensemble_averages_its_members_probabilities(trained, other, noisy):
    ensemble = seedbed.load(trained.path, ensemble=[other.path])
    (first, labels), (second, _) = (answers(run, noisy / "test") for run in (trained, other))
    mean = (first + second) / 2
    np.testing.assert_allclose(answers(ensemble, noisy / "test")[0], mean, 1e-4)
    own, *members = (stats.entropy(x, base=3, axis=1) for x in (mean, first, second))
    found = [each["disagreement"] for each in ensemble.predict(noisy / "test")]
    assert found == pytest.approx(own - np.mean(members, 0), abs=1e-5)
    scores = ensemble.evaluate(noisy, "test")[0]
    assert scores["nll"] == pytest.approx(metrics.log_loss(labels, mean), rel=1e-4)
    assert scores["members"] == 2


def test_an_ensemble_exports_as_one_model(trained, colours, tmp_path):
    second = seedbed.train("digits", *TINY, "seed=1", data=colours, out=tmp_path / "second")
    ensemble = seedbed.load(trained.path, ensemble=[second.path])
    expected = ensemble.predict(colours / "test")
    for name in ("both.onnx", "both.safetensors"):
        result = run_cli("export", trained.path, "--with", second.path, "-o", tmp_path / name)
        assert result.returncode == 0, result.stderr
    assert seedbed.predict(tmp_path / "both.safetensors", colours / "test") == expected
    session = onnxruntime.InferenceSession(tmp_path / "both.onnx")
    inputs = {"image": trained.prepare(colours / "test")["image"]}
    for name in ("probabilities", "disagreement"):
        (found,) = session.run([name], inputs)
        np.testing.assert_allclose(found, [each[name] for each in expected], atol=1e-5)


def test_only_classifiers_of_the_same_classes_form_an_ensemble(trained, train):
    with pytest.raises(InputError, match="has other classes"):
        seedbed.load(trained.path, ensemble=[HUB / "vit"])
    with pytest.raises(InputError, match="cannot join an ensemble"):
        seedbed.load(trained.path, ensemble=[(ratings := train()).path])
    with pytest.raises(InputError, match="is no classifier, which --calibrate needs"):
        ratings.calibrated()


def test_the_flags_work_together(trained, other, noisy, colours):
    flags = ("--with", other.path, "--data", noisy, "--split", "test", "--ood", colours / "val")
    result = run_cli("eval", trained.path, *flags, "--calibrate")
    for word in ("temperature", "ood_auroc", "aurc", "coverage", "entropy"):
        assert word in result.stdout, result.stderr
    flags = ("--with", other.path, "--temperature", "99", "--json")
    result = run_cli("predict", trained.path, colours / "test/red/0.png", *flags)
    assert json.loads(result.stdout)["score"] == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("names", "others"),
    [(("hen", "owl"), []), (("crane", "owl"), [HUB / "resnet"]), (("1", "3"), [])],
)
def test_a_published_model_is_scored_on_any_spelling_of_its_classes(
    names, others, colours, tmp_path
):
    for name, colour in zip(names, ("red", "blue"), strict=True):
        shutil.copytree(colours / "test" / colour, tmp_path / name)
    scores = seedbed.evaluate(HUB / "vit", data=tmp_path, ensemble=others)[0]
    counts = [row["examples"] for row in scores["per_class"].values()]
    assert counts == ([2, 0, 0, 2] if "crane" in names else [0, 2, 0, 2])


def test_a_published_model_has_no_data_and_no_steps():
    with pytest.raises(InputError, match="Add --data PATH"):
        seedbed.evaluate(HUB / "vit")
    with pytest.raises(InputError, match="Leave out --step"):
        seedbed.load(HUB / "vit", step="best")


def test_label_indices_survive_other_data_and_are_checked(colours):
    settings = (*TINY, "task.num_classes=7", "task.label_indices=[6, 0, 3]")
    assert seedbed.check("digits", *settings, data=colours).tensors["head/bias"].shape == (7,)
    for override, message in {
        "task.label_indices=[6, 0]": "2 outputs for 3 classes",
        "task.label_indices=[7, 0, 1]": "names output 7",
        "task.label_indices=[1, 0, 1]": "an output twice",
        "task.label_offset=1": "Set label_offset to 0",
    }.items():
        with pytest.raises(ConfigError, match=message):
            seedbed.check("digits", *settings, override, data=colours)
