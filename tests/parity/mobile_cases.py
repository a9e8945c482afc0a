"""The small Model Garden backbones whose outputs are stored, and the weights that they get."""

import math
import zlib
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    kind: str
    settings: dict
    size: int = 64
    gain: float = 4
    """Scales the kernels' variance, so that the images neither fade nor explode."""


def _mobilenet(name, scale=0.3, **settings):
    settings |= {"model_id": name, "filter_size_scale": scale, "stochastic_depth_drop_rate": 0.2}
    return Case("mobilenet", settings)


_RAMPED = {"flat_stochastic_depth_drop_rate": False}
CASES = {
    case.settings["model_id"]: case
    for case in (
        _mobilenet("MobileNetV1"),
        _mobilenet("MobileNetV2", 0.35, **_RAMPED),
        _mobilenet("MobileNetV3Large", **_RAMPED),
        _mobilenet("MobileNetV3Small", 1.1),
        _mobilenet("MobileNetV3EdgeTPU"),
        _mobilenet("MobileNetV3SmallReducedFilters", 0.75),
        *(_mobilenet(f"MobileNetMulti{x}", 0.6) for x in ("MAX", "AVG", "MAXSeg", "AVGSeg")),
        *(_mobilenet(f"MobileNetV4Conv{x}") for x in ("Small", "Medium", "Large", "MediumSeg")),
        *(_mobilenet(f"MobileNetV4Hybrid{x}", **_RAMPED) for x in ("Medium", "Large")),
        Case("mobiledet", {"model_id": "MobileDetCPU", "filter_size_scale": 0.1}, gain=5.5),
        *(
            Case("mobiledet", {"model_id": f"MobileDet{x}", "filter_size_scale": 0.7})
            for x in ("DSP", "EdgeTPU", "GPU")
        ),
        Case(
            "efficientnet", {"model_id": "b2", "se_ratio": 0.2, "stochastic_depth_drop_rate": 0.1}
        ),
        Case("spinenet_mobile", {"model_id": "49S", "stochastic_depth_drop_rate": 0.2}, 128),
        Case("spinenet_mobile", {"model_id": "49XS", "max_level": 5, "expand_ratio": 2}),
    )
}
CASES["dilated"] = Case(
    "dilated_resnet",
    {
        "output_stride": 8,
        "stem_type": "v1",
        "multigrid": [1, 2, 1],
        "last_stage_repeats": 2,
        "resnetd_shortcut": True,
        "se_ratio": 0.02,
        "stochastic_depth_drop_rate": 0.2,
    },
    size=72,
    gain=5.5,
)
OPTIMIZERS = {
    "sgd_experimental": {"momentum": 0.5, "nesterov": True},
    "adam_experimental": {"epsilon": 0.1},
    "adamw_experimental": {"epsilon": 0.1, "weight_decay": 0.2},
}


def keyed_weights(key, shape, gain):
    """No two tensors are equal and none is constant, so that any mix-up changes the outputs."""
    values = 2 * np.random.default_rng(zlib.crc32(key.encode())).random(shape, np.float32) - 1
    if len(shape) > 1:
        fan = math.prod(shape[:2] if key.endswith("depthwise_kernel") else shape[:-1])
        return values * np.float32(math.sqrt(gain / fan))
    if key.endswith("_se_expand/bias"):
        return values + 1.5  # Half-closed gates would fade the image out within a few blocks.
    if key.endswith("_gamma"):
        return 0.5 + 0.2 * values
    return key.endswith(("gamma", "variance")) + 0.2 * values


def images(size):
    return np.random.default_rng(0).normal(size=(2, size, size, 3)).astype(np.float32)
