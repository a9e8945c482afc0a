"""Converts the MobileNets of timm."""

from seedbed.config.base import Tree
from seedbed.pretrained.models.timm_inverted import FROM_PYTORCH, FROM_TENSORFLOW, TimmInverted


def _scaled(model: str, width: float = 1.0, depth: float = 1.0, scale_ends: bool = True) -> Tree:
    scales = {"width_scale": width, "depth_scale": depth, "scale_ends": scale_ends}
    return {"type": "mobilenet", "model": model, **scales}


_IN_BOTH_FORMS = {
    "mobilenetv3_small_075": _scaled("v3_small", 0.75),
    "mobilenetv3_small_100": _scaled("v3_small"),
    "mobilenetv3_large_075": _scaled("v3_large", 0.75),
    "mobilenetv3_large_100": _scaled("v3_large"),
}
_ONLY_FROM_PYTORCH = {
    **{f"mobilenetv2_{width:03}": _scaled("v2", width / 100) for width in (35, 50, 75, 100, 140)},
    "mobilenetv2_110d": _scaled("v2", 1.1, 1.2, scale_ends=False),
    "mobilenetv2_120d": _scaled("v2", 1.2, 1.4, scale_ends=False),
    "mobilenetv3_small_050": _scaled("v3_small", 0.5, scale_ends=False),
    "mobilenetv3_large_150d": _scaled("v3_large", 1.5, 1.2),
    "mobilenetv4_conv_small_035": _scaled("v4_small", 0.35, scale_ends=False),
    "mobilenetv4_conv_small_050": _scaled("v4_small", 0.5, scale_ends=False),
    **{f"mobilenetv4_conv_{size}": _scaled(f"v4_{size}") for size in ("small", "medium", "large")},
}
_ONLY_FROM_TENSORFLOW = {
    "mobilenetv3_small_minimal_100": _scaled("v3_small_minimal"),
    "mobilenetv3_large_minimal_100": _scaled("v3_large_minimal"),
}
_BACKBONES = {
    **{name: x | FROM_PYTORCH for name, x in (_IN_BOTH_FORMS | _ONLY_FROM_PYTORCH).items()},
    **{
        f"tf_{name}": x | FROM_TENSORFLOW
        for name, x in (_IN_BOTH_FORMS | _ONLY_FROM_TENSORFLOW).items()
    },
}


class TimmMobileNet(TimmInverted):
    """Converts MobileNetV2, MobileNetV3, and the convolutional models of MobileNetV4."""

    backbones = _BACKBONES
