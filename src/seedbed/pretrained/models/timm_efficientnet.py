"""Converts the EfficientNets of timm."""

from seedbed.config.base import Tree
from seedbed.pretrained.models.timm_inverted import FROM_PYTORCH, FROM_TENSORFLOW, TimmInverted

_SCALES = (
    (1.0, 1.0),
    (1.0, 1.1),
    (1.1, 1.2),
    (1.2, 1.4),
    (1.4, 1.8),
    (1.6, 2.2),
    (1.8, 2.6),
    (2.0, 3.1),
    (2.2, 3.6),
)
"""The scales of width and depth of B0 to B8, which the Lite and the small V2 models also use."""


def _scaled(model: str, width: float = 1.0, depth: float = 1.0) -> Tree:
    return {"type": "efficientnet", "model": model, "width_scale": width, "depth_scale": depth}


_IN_BOTH_FORMS = {
    **{f"efficientnet_b{n}": _scaled("b0", *scales) for n, scales in enumerate(_SCALES)},
    "efficientnet_l2": _scaled("b0", 4.3, 5.3),
    **{f"efficientnet_lite{n}": _scaled("lite0", *_SCALES[n]) for n in range(5)},
    **{f"efficientnetv2_{size}": _scaled(f"v2_{size}") for size in ("s", "m", "l", "xl")},
}
_ONLY_FROM_PYTORCH = {"efficientnetv2_rw_t": _scaled("v2_s", 0.8, 0.9)}
_ONLY_FROM_TENSORFLOW = {f"efficientnetv2_b{n}": _scaled("v2_b0", *_SCALES[n]) for n in range(4)}
_BACKBONES = {
    **{name: x | FROM_PYTORCH for name, x in (_IN_BOTH_FORMS | _ONLY_FROM_PYTORCH).items()},
    **{
        f"tf_{name}": x | FROM_TENSORFLOW
        for name, x in (_IN_BOTH_FORMS | _ONLY_FROM_TENSORFLOW).items()
    },
}


class TimmEfficientNet(TimmInverted):
    """Converts EfficientNet, EfficientNet-Lite and EfficientNetV2."""

    backbones = _BACKBONES
