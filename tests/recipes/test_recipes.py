import pydantic
import pytest
from support import TESTS

import seedbed
from seedbed.recipes.classification import resnet50_imagenet
from seedbed.resolve.experiment import load_config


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


@pytest.mark.smoke
def test_two_builds_of_a_recipe_share_nothing_that_can_change():
    changed, other = resnet50_imagenet(), resnet50_imagenet()
    before = other.to_yaml()
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        changed.task.backbone.norm.momentum = 0.5
    changed.eval.sets.clear()
    changed.task.backbone.replace(width=8)
    assert other.to_yaml() == resnet50_imagenet().to_yaml() == before != changed.to_yaml()
