import csv
import json
import shutil

import numpy as np
import pytest
from blends import CLASSES, blended_splits, blends, probabilities
from rankers import TINY_DLRM, write_shop
from support import TINY, run_cli

import seedbed
from seedbed.errors import DataError, InputError


@pytest.fixture(scope="module")
def blended(made_once):
    return blended_splits(made_once)


def threshold_of(run, rank):
    pictures, labels, _ = blends(40, 1)
    return np.sort(probabilities(run, pictures)[range(40), labels])[-rank]


@pytest.mark.parametrize("flags", ["", "--temperature 3", "--calibrate", "--with RUN"])
def test_sets_are_fitted_on_validation_and_scored_on_test(trained, blended, flags):
    words = flags.replace("RUN", str(trained.path)).split()
    printed = run_cli("eval", trained.path, "--data", blended, "--coverage", 0.9, "--json", *words)
    validation, test = map(json.loads, printed.stdout.splitlines())
    run = trained.with_temperature(test["temperature"]) if "temperature" in test else trained
    pictures, labels, _ = blends(40, 2)
    sets = probabilities(run, pictures) >= threshold_of(run, rank=37)  # 41 * 0.9, rounded up.
    assert test["coverage"] == sets[range(40), labels].mean()
    assert (test["set_size"], test["leave_one_out"]) == (sets.sum(1).mean(), 0)
    # With its own threshold, the validation split would have 37 of its 40 covered.
    assert (validation["coverage"], validation["leave_one_out"]) == (0.9, 40)


def test_validation_examples_are_recognised_under_another_name(trained, blended, tmp_path):
    copy = shutil.copytree(blended / "val", tmp_path / "test")
    (scores,) = trained.with_coverage(0.9, blended).evaluate(copy)
    assert (scores["coverage"], scores["leave_one_out"]) == (0.9, 40)


def test_predict_gives_each_image_its_set(trained, blended):
    flags = ("--coverage", 0.9, "--data", blended / "val")
    printed = run_cli("predict", trained.path, blended / "test", *flags, "--json").stdout
    results, threshold = list(map(json.loads, printed.splitlines())), threshold_of(trained, 37)
    for each in results:
        inside = [x["label"] for x in each["top"] if x["score"] >= threshold]
        assert (each["labels"], each["set_size"]) == (inside, len(inside))
    widest = max(results, key=lambda each: each["set_size"])
    assert widest["set_size"] > 1
    line = run_cli("predict", trained.path, widest["file"], *flags).stdout
    assert line.endswith("\t{" + ", ".join(widest["labels"]) + "}\n")


def test_a_copy_with_other_logits_is_fitted_again(trained, blended):
    late = trained.with_coverage(0.8, blended).with_temperature(0.2).at("last")
    early = trained.with_temperature(0.2).with_coverage(0.8, blended)
    assert late.predict(blended / "test") == early.predict(blended / "test")


def test_trained_examples_are_not_fitted_on(trained, blended, colours, tmp_path, caplog):
    leaky = shutil.copytree(blended, tmp_path / "data")
    for name in CLASSES:
        shutil.copy(colours / "train" / name / "0.png", leaky / "val" / name)
    found, clean = (trained.with_coverage(0.8, x).evaluate(x, "test") for x in (leaky, blended))
    assert found == clean
    assert "3 validation examples are also in training" in caplog.text
    assert "fitted on 43" not in caplog.text


def test_what_coverage_refuses(trained, train, blended):
    with pytest.raises(DataError, match=r"has 9 usable .* fewer than 19 .* 0\.9 at most"):
        trained.with_coverage(0.95)
    for coverage in (0, 1, 90, float("nan")):
        with pytest.raises(InputError, match="between 0 and 1"):
            trained.with_coverage(coverage)
    with pytest.raises(InputError, match="needs a validation split"):
        seedbed.load(trained.path, "data.validation=null").with_coverage(0.5, blended / "test")
    with pytest.raises(InputError, match="is no classifier, which --coverage needs"):
        train().with_coverage(0.9)
    with pytest.raises(InputError, match="--data is what --coverage is fitted on"):
        seedbed.predict(trained.path, blended / "test", data=blended)


def test_a_set_holds_all_of_several_labels(blended, tmp_path):
    rows = ["file,labels,split"]
    for seed, split in enumerate(("train", "val", "test")):
        _, labels, shares = blends(40, seed)
        for number, (label, row) in enumerate(zip(labels, shares, strict=True)):
            names = str(np.array(CLASSES)[row > 0.25].tolist())
            file = blended / split / CLASSES[label] / f"test_{number:05}.png"
            rows.append(f'{file},"{names}",{split}')
    (data := tmp_path / "list.csv").write_text("\n".join(rows))
    run = seedbed.train("digits", *TINY, data=data, out=tmp_path / "run").with_coverage(0.8)
    for seed, split in ((1, "validation"), (2, "test")):
        pictures, _, shares = blends(40, seed)
        sets = [set(each["labels"]) for each in run.predict(pictures)]
        true = [set(np.array(CLASSES)[row > 0.25]) for row in shares]
        covered = sum(map(set.issubset, true, sets))
        expected = 33 if split == "validation" else 40 * run.evaluate(split=split)[0]["coverage"]
        assert covered == pytest.approx(expected)
    pair = seedbed.load(run.path, ensemble=[run.path]).with_coverage(0.8)
    assert [set(each["labels"]) for each in pair.predict(pictures)] == sets


def test_the_rows_of_a_table_get_sets(tmp_path):
    for seed, split in enumerate(("train", "val", "test")):
        (tmp_path / "shop").mkdir(exist_ok=True)
        write_shop(tmp_path / "shop" / f"{split}.csv", seed=seed)
    run = seedbed.train(*TINY_DLRM, data=tmp_path / "shop", out=tmp_path / "run")
    test, output = tmp_path / "shop/test.csv", tmp_path / "sets.csv"
    run_cli("predict", run.path, test, "--coverage", 0.95, "-o", output, "--keep", "clicked")
    rows = list(csv.DictReader(output.read_text("utf-8-sig").splitlines()))
    (scores,) = seedbed.evaluate(run.path, split="test", coverage=0.95)
    covered = [row["clicked"] in row["labels"].split("|") for row in rows]
    assert scores["coverage"] == np.mean(covered) == pytest.approx(0.95, abs=0.06)
    assert scores["set_size"] == np.mean([int(row["set_size"]) for row in rows])
