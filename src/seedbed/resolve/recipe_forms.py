"""Chooses between a recipe's two forms: for its built-in data, and for the user's own."""

from collections.abc import Sequence

from seedbed.config.inspection import differences
from seedbed.config.overrides import is_overridden, key_of
from seedbed.experiment.config import Experiment
from seedbed.pretrained.settings import value_at
from seedbed.recipes import Recipe
from seedbed.resolve.reading import call_function


def takes_data_form(
    recipe: Recipe,
    stored: Experiment | None,
    converts: bool,
    override_keys: Sequence[tuple[str, ...]],
) -> bool:
    """Returns whether a command without `--data` takes the recipe's form for the user's data.

    It can if both forms are one model, trained in two ways. A conversion then does, since another
    trainer's model goes on with the user's data. A run whose config is `stored` keeps the form
    that it began with, which shows in the settings that no override states.
    """
    if not recipe.with_data or (stored is None and not converts):
        return False
    built_in = call_function(recipe.function)
    changes = differences(built_in, call_function(recipe.with_data))
    training = ["train", *(f"task.{key}" for key in built_in.task.training_only)]
    if not all(change.is_under(*training) for change in changes):
        return False
    if stored is None:
        return True
    tree = stored.to_tree()
    unstated = [x for x in changes if not is_overridden(key_of(x.key), override_keys)]
    has_data_values = any(value_at(tree, x.key) == x.new for x in unstated)
    has_built_in_values = any(value_at(tree, x.key) == x.old for x in unstated)
    return has_data_values and not has_built_in_values
