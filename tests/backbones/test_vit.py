import jax
import jax.numpy as jnp
import numpy as np
import pytest

from seedbed.backbones.vit import VitConfig
from seedbed.errors import ConfigError
from seedbed.nn import Blueprint, Mode
from seedbed.nn.ops import attention

TINY = VitConfig(width=8, depth=2, heads=2, mlp_width=8, patch=4)
IMAGES = np.random.default_rng(0).normal(size=(8, 8, 13, 3)).astype(np.float32)


def features(config, training):
    blueprint = Blueprint(lambda rngs: config.build_for(IMAGES.shape[1:], rngs))
    mode = Mode(training, jax.random.key(0), jnp.arange(len(IMAGES)))
    return blueprint.assemble(*blueprint.initial(0))(IMAGES, mode)


def test_a_neck_gets_the_patches_as_a_map():
    assert {level: x.shape for level, x in features(TINY, False).items()} == {2: (8, 2, 3, 8)}


@pytest.mark.parametrize(
    "name",
    ["dropout", "hidden_dropout", "projection_dropout", "attention_dropout", "stochastic_depth"],
)
def test_each_kind_of_dropping_acts_in_training_alone(name):
    plain, config = features(TINY, True)[2], TINY.replace(**{name: 0.5})
    np.testing.assert_array_equal(features(config, False)[2], plain)
    assert np.abs(features(config, True)[2] - plain).max() > 0.1


def test_impossible_sizes_are_explained():
    with pytest.raises(ValueError, match="12 heads cannot share a width of 64"):
        VitConfig(width=64)
    with pytest.raises(ConfigError, match="hold 0 patches of 16 px"):
        VitConfig().build_for((8, 8, 3), None)


def test_attention_is_the_one_that_jax_fuses():
    heads = np.random.default_rng(0).normal(size=(3, 2, 5, 2, 8)).astype(np.float32)
    found = attention.attend_reference(*heads, 0, Mode(False, None, None))
    np.testing.assert_allclose(found, jax.nn.dot_product_attention(*heads), atol=1e-6)
