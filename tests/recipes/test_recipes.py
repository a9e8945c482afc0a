import pytest
from support import TESTS

import seedbed
from seedbed.resolve import load_config


@pytest.mark.parametrize("name", seedbed.list_recipes())
def test_a_changed_default_shows_in_review(name, monkeypatch):
    """To accept a change: seedbed show NAME > tests/recipes/resolved/NAME.yaml"""
    monkeypatch.delattr("seedbed.adoption.task_behind")  # Showing a recipe downloads nothing.
    stored = TESTS / "recipes" / "resolved" / f"{name}.yaml"
    assert seedbed.show(name) == stored.read_text()
    assert load_config(stored) == load_config(name)
    assert "type: seedbed." not in stored.read_text()
