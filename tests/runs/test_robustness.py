"""What `eval` scores beyond a run's own splits."""

import json
import shutil

import numpy as np
import pytest
import yaml
from blends import CLASSES, blended_splits, blends, probabilities, write_pictures
from safetensors import safe_open
from sklearn import metrics
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from support import DOCS, HUB, TINY, run_cli

import seedbed
from seedbed.errors import DataError, InputError
from seedbed.resolve.experiment import load_config
from seedbed.runs.corrupted import _ALEXNET_ERRORS, summarised


@pytest.fixture(scope="module")
def blended(made_once):
    return blended_splits(made_once)


def stating(run, folder, *overrides):
    """A copy of the run whose stored config has these settings."""
    config = shutil.copytree(run.path, folder) / "config.yaml"
    config.write_text(load_config(config, overrides).to_yaml())
    return folder


def darkened(severity, seed=2):
    pictures, labels, _ = blends(40, seed)
    return pictures // severity**2, labels


def write_cifar_c(folder, *names):
    folder.mkdir()
    for seed, name in enumerate(names):
        stack = np.concatenate([np.roll(darkened(n)[0], seed, 3) for n in range(1, 6)])
        np.save(folder / f"{name}.npy", stack)
    np.save(folder / "labels.npy", np.tile(darkened(1)[1], 5).astype(np.uint8))
    return folder


def test_ood_sets_come_from_the_config_in_any_format(trained, blended, tmp_path):
    (packed := tmp_path / "other").mkdir()
    np.savez(packed / "other.npz", images=blends(40, 2)[0], labels=np.arange(40))
    shutil.copy(next(blended.glob("val/red/*")), packed / "preview.png")
    sets = f"eval.ood={{packed: {packed}, digits: {{type: digits, split: test}}}}"
    run = seedbed.load(stating(trained, tmp_path / "run", sets))
    by_set = run.evaluate(split="test")[0]["ood_sets"]
    (by_flag,) = run.evaluate(split="test", ood=blended / "test")
    assert list(by_set) == ["packed", "digits"]
    assert by_set["packed"]["ood"] == by_flag["ood"]
    with safe_open(run.export(tmp_path / "model.safetensors"), "np") as file:
        assert "packed" not in file.metadata()["config"]


def test_mahalanobis_distances_are_fitted_on_the_training_split(trained, blended, colours):
    measures = "eval.ood_measures=[relative_mahalanobis, mahalanobis]"
    (scores,) = seedbed.evaluate(trained.path, measures, split="test", ood=blended / "test")
    by_class = [trained.embed(colours / "train" / name).astype(float) for name in CLASSES]
    shared = EmpiricalCovariance().fit(np.concatenate([x - x.mean(0) for x in by_class]))
    both = trained.embed([colours / "test", blended / "test"]).astype(float)
    nearest = np.min([shared.mahalanobis(both - x.mean(0)) for x in by_class], 0)
    relative = nearest - EmpiricalCovariance().fit(np.concatenate(by_class)).mahalanobis(both)
    found = [each["auroc"] for each in scores["ood"].values()]
    expected = [metrics.roc_auc_score([0] * 6 + [1] * 40, x) for x in (relative, nearest)]
    assert found == pytest.approx(expected)


def test_disagreement_and_gp_variance_are_ood_measures(blended, colours, tmp_path):
    methods = ("task.gaussian_process={features: 16}", "task.dropout=0.3", "task.dropout_samples=3")
    run = seedbed.train("digits", *TINY, *methods, data=colours, out=tmp_path / "run")
    (scores,) = run.evaluate(split="test", ood=blended / "test")
    found = run.predict([colours / "test", blended / "test"])
    for name in ("disagreement", "gp_variance"):
        expected = metrics.roc_auc_score([0] * 6 + [1] * 40, [each[name] for each in found])
        assert scores["ood"][name]["auroc"] == pytest.approx(expected)


def test_a_measure_that_the_model_lacks_is_named(trained, blended, caplog):
    options = {"split": "test", "ood": blended / "test"}
    (scores,) = seedbed.evaluate(trained.path, "eval.ood_measures=[gp_variance, msp]", **options)
    assert (list(scores["ood"]), "has no gp_variance" in caplog.text) == (["msp"], True)
    with pytest.raises(InputError, match=r"has no disagreement. .* some of msp, entropy"):
        seedbed.evaluate(trained.path, "eval.ood_measures=[disagreement]", **options)
    with pytest.raises(InputError, match="Add --ood"):
        seedbed.evaluate(trained.path, "eval.ood_measures=[msp]")


def test_only_an_imported_config_may_name_absent_sets(trained, tmp_path, caplog):
    absent = f"eval.ood={{svhn: {{type: tfds, name: svhn, split: test, data_dir: {tmp_path}}}}}"
    with pytest.raises(DataError, match=r"eval\.ood\.svhn: .* is not in .*'eval\.ood={}'"):
        seedbed.evaluate(stating(trained, tmp_path / "own", absent))
    remote = "eval.few_shot.sets={birds: {train: 'unknown://bucket/a', test: /b}}"
    imported = stating(trained, tmp_path / "run", absent, remote, "imported={dialect: garden}")
    assert seedbed.evaluate(imported) == trained.evaluate()
    assert "eval.ood.svhn is left out" in caplog.text
    assert "opens no bucket that an imported config names" in caplog.text


def test_cifar_c_is_scored_by_severity(trained, tmp_path):
    folder = write_cifar_c(tmp_path / "CIFAR-10-C", "fog", "snow", "spatter")
    *_, scores = seedbed.evaluate(stating(trained, tmp_path / "run", f"eval.corrupted={folder}"))
    losses = np.zeros((2, 5))
    for row, column in np.ndindex(2, 5):
        pictures, labels = darkened(column + 1)
        losses[row, column] = metrics.log_loss(
            labels, probabilities(trained, np.roll(pictures, row, 3))
        )
    assert [x["nll"] for x in scores["by_corruption"]["snow"].values()] == pytest.approx(
        losses[1], 1e-4
    )
    assert [x["nll"] for x in scores["by_severity"].values()] == pytest.approx(losses.mean(0), 1e-4)
    assert scores["nll"] == pytest.approx(losses.mean(), 1e-4)
    assert (scores["examples"], scores["averaged"]) == (600, ["fog", "snow"])


@pytest.mark.parametrize("layout", ["fog/{}", "weather/fog/{}", "corrupted/fog_{}"])
def test_imagenet_c_is_scored_by_severity(trained, tmp_path, layout):
    expected = {}
    for severity in (1, 4):
        folder = write_pictures(tmp_path / layout.format(severity), *darkened(severity))
        expected[str(severity)] = trained.evaluate(folder)[0]["nll"]
    *_, scores = trained.evaluate(split="test", corrupted=tmp_path)
    assert {name: x["nll"] for name, x in scores["by_corruption"]["fog"].items()} == expected


def test_the_mean_corruption_error_is_relative_to_alexnet():
    """This model has AlexNet's errors, except that fog never misleads it."""
    errors = _ALEXNET_ERRORS | {"fog": 0, "spatter": 1}
    rows = {name: {str(n): {"top1": 1 - x} for n in range(1, 6)} for name, x in errors.items()}
    assert summarised(rows, is_imagenet=True)["mce"] == pytest.approx(14 / 15)
    assert "mce" not in summarised(rows, is_imagenet=False)
    del rows["fog"]["5"]
    assert "mce" not in summarised(rows, is_imagenet=True)


def test_corrupted_sets_that_cannot_be_told_apart_are_refused(trained, colours, tmp_path):
    with pytest.raises(DataError, match=r"holds no corrupted sets. Expected"):
        trained.evaluate(corrupted=colours)
    folder = write_cifar_c(tmp_path / "a", "fog")
    np.save(folder / "labels.npy", np.arange(200) % 3)
    with pytest.raises(DataError, match="not one list of labels 5 times over"):
        trained.evaluate(corrupted=folder)
    write_cifar_c(tmp_path / "b", "fog")
    with pytest.raises(DataError, match="holds fog, and so does"):
        trained.evaluate(corrupted=tmp_path)


def test_soft_labels_are_matched_to_their_images(trained, blended, tmp_path):
    pictures, labels, shares = blends(40, 2)
    counts = (10 * shares).round() * (np.arange(40) != 7)[:, None]
    np.save(file := tmp_path / "counts.npy", counts)
    _, scores = trained.evaluate(blended, soft_labels=file)
    found, voted = np.delete(probabilities(trained, pictures), 7, 0), np.delete(counts, 7, 0)
    voted /= voted.sum(1, keepdims=True)
    nll = metrics.log_loss(np.tile(range(3), 39), found.repeat(3, 0), sample_weight=voted.ravel())
    soft, at_top = scores["soft_labels"], voted[range(39), found.argmax(1)]
    assert (soft["examples"], soft["nll"]) == (39, pytest.approx(nll, 1e-4))
    assert [soft["top1"], soft["top1_any"]] == pytest.approx([at_top.mean(), (at_top > 0).mean()])

    np.savez(tmp_path / "test.npz", images=pictures, labels=np.array(CLASSES)[labels])
    stated = f"eval.soft_labels={{test: {file}}}"
    (packed,) = seedbed.evaluate(trained.path, stated, data=tmp_path / "test.npz")
    assert packed["soft_labels"] == pytest.approx(soft)
    with pytest.raises(DataError, match="another order of images or classes"):
        trained.evaluate(blended, "validation", soft_labels=file)
    with pytest.raises(InputError, match=r"there is no split tset. Did you mean test"):
        seedbed.evaluate(trained.path, f"eval.soft_labels={{tset: {file}}}")


def test_few_shot_classifiers_are_fitted_to_the_first_examples(trained, blended, colours):
    stated = f"{{a: {{train: {blended}, test: {blended}, ood: {colours}/val}}}}"
    settings = f"eval.few_shot={{sets: {stated}, shots: [1, 5], l2: [0.1, 1, 10], seed: null}}"
    *_, scores = seedbed.evaluate(trained.path, settings)
    train, test = ([trained.embed(blended / x / y) for y in CLASSES] for x in ("train", "test"))

    def stacked(by_class, rows):
        parts = [x[rows] for x in by_class]
        return np.concatenate(parts), np.repeat(range(3), list(map(len, parts)))

    for shots in (1, 5):
        x, y = stacked(train, slice(shots))
        scaled = StandardScaler().fit(x).transform
        peers = {l2: LogisticRegression(C=1 / l2).fit(scaled(x), y) for l2 in (0.1, 1, 10)}
        x, y = stacked(train, slice(shots, None))
        l2 = min(peers, key=lambda l2: metrics.log_loss(y, peers[l2].predict_proba(scaled(x))))
        x, y = stacked(test, slice(None))
        found, peer = scores["few_shot"][str(shots)], peers[l2].predict_proba(scaled(x))
        assert (found["l2"], found["fitted_on"]) == (l2, 3 * shots)
        assert found["top1"] == scores[f"top1_{shots}_shot"] == (peer.argmax(1) == y).mean()
        assert found["nll"] == pytest.approx(metrics.log_loss(y, peer), 1e-2)
        others = peers[l2].predict_proba(scaled(trained.embed(colours / "val")))
        auroc = metrics.roc_auc_score([0] * 40 + [1] * 9, -np.vstack([peer, others]).max(1))
        assert found["ood_auroc"] == pytest.approx(auroc, abs=0.01)


@pytest.mark.parametrize("chooser", ["spare", "other_sets"])
def test_a_set_s_test_labels_never_choose_its_penalty(trained, blended, tmp_path, chooser):
    shutil.copytree(blended / "train", tmp_path / "train")
    pictures, labels, _ = blends(40, 2)
    write_pictures(tmp_path / "test", pictures, (labels + 1) % 3)
    run = seedbed.load(trained.path, f"eval.few_shot={{shots: [2, 4], choose_l2_on: {chooser}}}")
    right, wrong = (
        run.evaluate(split="test", few_shot=[own, blended / "val"])[1]["few_shot"]
        for own in (blended, tmp_path)
    )
    assert [x["l2"] for x in right.values()] == [x["l2"] for x in wrong.values()]
    assert right["4"]["top1"] > 0.6 > 0.3 > wrong["4"]["top1"]


def test_an_ensemble_skips_the_few_shot_sets_of_its_members(trained, blended, tmp_path, caplog):
    run = stating(trained, tmp_path / "run", f"eval.few_shot.sets={{a: {blended}}}")
    assert [x["split"] for x in seedbed.evaluate(run, ensemble=[run])] == ["validation", "test"]
    assert "eval.few_shot is left out" in caplog.text
    with pytest.raises(InputError, match="has no embeddings"):
        seedbed.evaluate(run, ensemble=[run], few_shot=blended)


def test_the_config_in_the_manual_is_valid(trained):
    text = (DOCS / "evaluating-uncertainty.md").read_text()
    stated = yaml.safe_load(text.partition("```yaml")[2].partition("```")[0])["eval"]
    config = seedbed.load(trained.path, *(f"eval.{k}={x}" for k, x in stated.items())).config
    assert config.eval.few_shot.sets["birds"].ood == config.eval.ood["textures"]


def test_a_published_model_needs_no_data_for_few_shot(blended):
    flags = ("--few-shot", blended / "train", "eval.few_shot.shots=[30]", "--json")
    result = run_cli("eval", HUB / "vit", *flags)
    scores = json.loads(result.stdout)
    assert scores["examples"] + scores["few_shot"]["30"]["fitted_on"] == 40
    assert "a fifth of it is held out" in result.stderr
    assert "A class gives all that it has" in result.stderr


def test_all_the_flags_print_tables(trained, blended, colours, tmp_path):
    np.save(tmp_path / "probs.npy", blends(40, 2)[2])
    flags = ("--data", blended, "--coverage", 0.8, "--ood", colours / "val", "--few-shot", blended)
    flags += ("--corrupted", write_cifar_c(tmp_path / "c", "fog"))
    result = run_cli("eval", trained.path, *flags, "--soft-labels", tmp_path / "probs.npy")
    for word in (
        "set_size",
        "40 with leave-one-out",
        "max_logit",
        "top1_5_shot",
        "by_severity",
        "fog",
        "ged",
    ):
        assert word in result.stdout, result.stderr
    assert run_cli("eval", trained.path, "--watch", "--coverage", 0.9).returncode == 2
