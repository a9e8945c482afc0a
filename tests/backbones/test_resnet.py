import jax
import numpy as np
import pytest

from seedbed.backbones.resnet import ResNetConfig
from seedbed.nn import Blueprint, Mode


def blueprint(**settings):
    return Blueprint(lambda rngs: ResNetConfig(**settings).build(3, rngs))


@pytest.mark.parametrize(
    ("settings", "strides"),
    [
        ({"stem": "v0"}, [4, 8]),
        ({"stem": "v1", "stem_pool": "conv", "padding": "same"}, [4, 8]),
        ({"stem": "v1", "stem_pool": "none", "shortcut": "max_pool"}, [2, 4]),
        ({"stem": "small", "block": "bottleneck"}, [1, 2]),
    ],
)
def test_levels_and_channels_are_as_declared(settings, strides):
    plan = blueprint(blocks=(1, 1), width=4, **settings)
    model = plan.assemble(*plan.initial(0))
    mode = Mode(False, jax.random.key(0), np.arange(1))
    features = jax.eval_shape(lambda x: model(x, mode), np.zeros((1, 32, 32, 3), np.float32))
    assert [2**level for level in features] == strides
    for level, feature in features.items():
        assert feature.shape == (1, 32 >> level, 32 >> level, model.channels[level])


def test_stochastic_depth_rises_by_stage_as_upstreams_does():
    plan = blueprint(depth=10, width=2, stochastic_depth=0.5)
    model = plan.assemble(*plan.initial(0))
    rates = [getattr(model, f"stage{index}").block0.drop_rate for index in range(4)]
    assert rates == pytest.approx([0.2, 0.3, 0.4, 0.5])


def test_zero_init_zeroes_only_each_blocks_last_norm():
    params, _ = blueprint(blocks=(1,), block="bottleneck", zero_init_residual=True).initial(0)
    zeroed = [name for name, x in params.items() if name.endswith("scale") and not x.any()]
    assert zeroed == ["stage0/block0/norm3/scale"]
