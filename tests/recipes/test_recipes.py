import pydantic
import pytest
from support import TESTS, TINY

import seedbed
from seedbed.data.digits import Digits
from seedbed.data.transforms import Flip
from seedbed.recipes.classification import quick_resnet_on_photos, resnet50_imagenet
from seedbed.resolve.experiment import load_config, resolve


@pytest.mark.parametrize("name", seedbed.list_recipes())
def test_a_changed_default_shows_in_review(name, monkeypatch):
    """To accept a change: seedbed show NAME > tests/recipes/resolved/NAME.yaml"""
    monkeypatch.delattr(
        "seedbed.pretrained.formats.repository.Repository.file"
    )  # Showing a recipe downloads nothing.
    stored = TESTS / "recipes" / "resolved" / f"{name}.yaml"
    assert seedbed.show(name) == stored.read_text()
    assert load_config(stored) == load_config(name)
    assert "type: seedbed." not in stored.read_text()


@pytest.mark.parametrize("name", [x for x in seedbed.list_recipes() if x.endswith("_coco")])
def test_a_coco_recipe_knows_the_size_of_its_head_without_the_data(name):
    assert load_config(name).task.head_size in (80, 91, 92)


@pytest.mark.smoke
def test_two_builds_of_a_recipe_share_nothing_that_can_change():
    changed, other = resnet50_imagenet(), resnet50_imagenet()
    before = other.to_yaml()
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        changed.task.backbone.norm.momentum = 0.5
    changed.eval.sets.clear()
    changed.task.backbone.replace(width=8)
    assert other.to_yaml() == resnet50_imagenet().to_yaml() == before != changed.to_yaml()


def test_no_recipe_mirrors_the_digits_but_photos_are_mirrored(colours):
    for name in seedbed.list_recipes():
        experiment = load_config(name)
        if experiment.data.train == Digits():
            assert Flip() not in getattr(experiment.task, "augment", ()), name
    assert Flip() in resolve("quick_sngp", (), colours)[0].task.augment


def test_a_run_that_began_with_mirrored_digits_resumes_with_them(tmp_path):
    settings = (*TINY, "task.image.size=8", "task.backbone.stem=small", "checkpoint.best=null")
    seedbed.train(quick_resnet_on_photos(), *settings, out=tmp_path, stop_at=2)
    assert Flip() in seedbed.train("quick_resnet", *settings, out=tmp_path).config.task.augment
