import pytest

from seedbed.config.overrides import key_of
from seedbed.recipes import RECIPES
from seedbed.resolve.experiment import load_config
from seedbed.resolve.recipe_forms import takes_data_form

VIT = RECIPES["quick_vit"]
MIRRORED = (
    "task.augment=[{type: center_crop, fraction: 1.0}, "
    "{type: pad_and_crop, pixels: 2, fill: reflect}, flip]"
)


@pytest.mark.parametrize("began_with", [VIT.function, VIT.with_data])
@pytest.mark.parametrize(
    "overrides",
    [[], [MIRRORED], ["task.augment=[]"], ["task.augment.1.pixels=4"], ["train.epochs=60"]],
)
def test_the_same_command_resumes_a_run_in_the_form_that_it_began_with(began_with, overrides):
    stored = load_config(began_with, overrides)
    takes_it = takes_data_form(VIT, stored, False, [*map(key_of, overrides)])
    assert load_config(VIT.with_data if takes_it else VIT.function, overrides) == stored


def test_a_conversion_takes_the_form_for_data_only_where_it_is_the_same_model():
    assert {name for name, x in RECIPES.items() if takes_data_form(x, None, True, [])} == {
        *("quick_resnet", "finetune", "finetune_resnet18", "quick_vit"),
        *("quick_heteroscedastic", "quick_sngp", "quick_batchensemble"),
    }
