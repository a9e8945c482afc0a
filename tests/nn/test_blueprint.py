import numpy as np
import pytest
from flax import nnx
from outside import StockNet

from seedbed.backbones.resnet import ResNetConfig
from seedbed.errors import ConfigError
from seedbed.nn import Blueprint, VarianceScaling


def initial(config, seed=0):
    return Blueprint(lambda rngs: config.build(3, rngs)).initial(seed)


def test_a_weight_depends_on_the_seed_and_its_name_alone():
    name = "stage0/block0/conv2/kernel"
    short, long = (ResNetConfig(blocks=blocks, width=4) for blocks in [(1,), (2, 1)])
    params = initial(short)[0]
    np.testing.assert_array_equal(params[name], initial(long)[0][name])
    assert (params[name] != initial(short, seed=1)[0][name]).all()
    assert (params[name] != params["stage0/block0/conv1/kernel"]).all()


@pytest.mark.smoke
def test_stock_flax_layers_get_flax_initialisers():
    params, buffers = initial(StockNet())
    assert set(buffers) == {"norm/mean", "norm/var"}
    assert np.std(params["layers/0/kernel"]) == pytest.approx(27**-0.5, rel=0.25)
    assert (params["layers/0/kernel"] != initial(StockNet(), 1)[0]["layers/0/kernel"]).all()


def test_a_module_may_not_store_randomness():
    with pytest.raises(ConfigError, match="Take keys from the Mode"):
        Blueprint(lambda rngs: nnx.Dropout(0.5, rngs=rngs))


@pytest.mark.parametrize("distribution", ["normal", "truncated_normal", "uniform"])
@pytest.mark.parametrize(("fan", "size"), [("in", 360), ("out", 720), ("average", 540)])
def test_variance_scaling(distribution, fan, size):
    init = VarianceScaling(scale=3, fan=fan, distribution=distribution)
    values = init(np.random.default_rng(0), (3, 3, 40, 80))
    assert values.dtype == np.float32
    assert values.var() == pytest.approx(3 / size, rel=0.03)
    widest = {"normal": (3.5, 6), "truncated_normal": (2.2, 2.31), "uniform": (1.7, 1.76)}
    assert widest[distribution][0] < np.abs(values).max() / values.std() < widest[distribution][1]
