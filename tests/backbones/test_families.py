"""What every backbone must do, and how the published families serve other tasks."""

import jax
import numpy as np
import pytest
from support import HUB

from seedbed.backbones import BackboneConfig
from seedbed.backbones.vit import _resampled
from seedbed.errors import ConfigError
from seedbed.nn import Blueprint, Mode
from seedbed.resolve.experiment import load_config

EVERY_TYPE = {
    "resnet": {"depth": 18, "stem": "v1", "se_ratio": 0.25},
    "dilated_resnet": {"depth": 50, "output_stride": 8, "last_stage_repeats": 2},
    "resnet3d": {"depth": 18},
    "convnext": {"blocks": [1, 2, 11]},
    "efficientnet": {"depth_scale": 0.5},
    "mobilenet": {"model": "v4_small"},
    "mobiledet": {"model": "dsp"},
    "darknet": {"blocks": [1, 2], "csp": True},
    "darknet_tiny": {},
    "spinenet": {"depth": 49},
    "spinenet_mobile": {"levels": [3, 5]},
    "vit": {"size": "Ti", "registers": 1, "layer_scale": 1.0, "representation": 8},
}


def config_of(name):
    return BackboneConfig.model_validate({"type": name, **EVERY_TYPE[name]})


@pytest.mark.parametrize("name", BackboneConfig.types)
def test_every_parameter_is_in_exactly_one_layer(name):
    config = config_of(name)
    shape = (4, 64, 64, 3) if name == "resnet3d" else (64, 64, 3)
    paths = Blueprint(lambda rngs: config.build_for_classifier(shape, rngs)).param_shapes
    layers = config.layer_paths()
    depths = {path: [n for n, x in enumerate(layers) if path.startswith(x)] for path in paths}
    assert {len(found) for found in depths.values()} == {1}
    assert {depth for (depth,) in depths.values()} == set(range(len(layers)))
    assert all(depths[path] == [0] for path in paths if path.startswith(("stem", "embedding")))


@pytest.mark.parametrize("name", ["convnext", "efficientnet", "mobilenet", "mobiledet", "vit"])
def test_levels_have_their_strides_and_a_detector_has_no_top(name):
    config = config_of(name)
    if name == "vit":
        config = config.replace(patch=14, depth=1, levels=(2, 5), representation=None)
    blueprint = Blueprint(lambda rngs: config.build_for((64, 96, 3), rngs))
    channels = {}

    def levels(params, buffers):
        backbone = blueprint.assemble(params, buffers)
        channels.update(backbone.channels)
        return backbone(np.zeros((1, 64, 96, 3), np.float32), Mode(False, None, None))

    maps = jax.eval_shape(levels, blueprint.param_shapes, blueprint.buffer_shapes)
    expected = {level: (1, 64 >> level, 96 >> level, x) for level, x in channels.items()}
    assert {level: x.shape for level, x in maps.items()} == expected
    assert maps.keys() >= {2, 3, 4}
    assert not any(path.startswith("top/") for path in blueprint.param_shapes)


@pytest.mark.parametrize("stride", [4, 16, 32])
def test_a_vits_levels_keep_what_they_show_in_place(stride):
    patch_centres = (np.arange(16, dtype=np.float32) + 0.5) * 14
    grid = np.broadcast_to(patch_centres[:, None, None], (1, 16, 16, 1))
    found = _resampled(grid, (224, 224), 14, stride)[0, :, 0, 0]
    centres = (np.arange(224 // stride) + 0.5) * stride
    inside = (centres > 32) & (centres < 192)
    np.testing.assert_allclose(found[inside], centres[inside], atol=1)


@pytest.mark.parametrize("name", ["convnext", "efficientnet", "vit"])
def test_video_is_refused(name):
    with pytest.raises(ConfigError, match=f"{name} is for images"):
        config_of(name).build_for_classifier((4, 64, 64, 3), None)


def test_an_image_that_a_convnext_would_shrink_to_nothing_is_refused():
    with pytest.raises(ConfigError, match=r"task\.image\.size to 16 or more"):
        config_of("convnext").build_for_classifier((15, 64, 3), None)


def test_a_video_recipe_refuses_an_image_model_that_it_cannot_inflate():
    with pytest.raises(ConfigError, match=r"has a vit backbone, and .* only a resnet"):
        load_config("quick_video", [f"init.weights={HUB / 'vit'}"])
