import tarfile

import pytest

import seedbed

pytestmark = pytest.mark.optimised


def test_the_demo_reads_held_out_digits(tmp_path):
    scores = seedbed.train("digits", out=tmp_path).evaluate()
    assert [each["split"] for each in scores] == ["validation", "test"]
    assert min(each["top1"] for each in scores) >= 0.97


@pytest.mark.slow
def test_quick_resnet_starts_to_learn_real_photos(shared_data, tmp_path):
    with tarfile.open(shared_data / "cifar10" / "cifar10.tar.gz") as archive:
        archive.extractall(tmp_path / "cifar", filter="data")
    short = ("train.epochs=1", "eval.every=null", "data.holdout=0.05")
    run = seedbed.train("quick_resnet", *short, data=tmp_path / "cifar", out=tmp_path / "run")
    assert run.labels[:2] == ("airplane", "automobile")
    assert (run.metrics[-1]["examples"], run.metrics[-1]["split"]) == (500, "validation")
    assert run.metrics[-1]["top1"] > 0.3


@pytest.mark.slow
def test_the_resnet50_recipe_takes_full_size_photos(shared_data, tmp_path):
    small = (
        "task.backbone.depth=10",
        "task.backbone.width=8",
        "train.batch_size=8",
        "train.steps=2",
    )
    photos = shared_data / "imagenet_sample" / "images"
    run = seedbed.train("resnet50_imagenet", *small, data=photos, out=tmp_path)
    scores = run.metrics[-1]
    assert (scores["split"], scores["examples"], scores["unreadable"]) == ("eval_train", 200, 0)
    assert len(run.labels) == 200


@pytest.mark.slow
@pytest.mark.optimised
def test_quick_dcn_ranks_real_clicks(shared_data, tmp_path):
    data = shared_data / "criteo/train.tsv.gz"
    run = seedbed.train(
        "quick_dcn", "data.holdout=0.25", "eval.every=null", data=data, out=tmp_path
    )
    assert run.metrics[-1]["auc"] > 0.73
