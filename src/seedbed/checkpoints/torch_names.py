"""The tensors of timm's and Transformers' models, under Seedbed's paths and in its layouts."""

import re
from collections.abc import Mapping

import numpy as np

# From a PyTorch module's name to its path in the backbone. \1 is the pattern's first group.
_BLOCK = r"stage\1/block\2"
_TIMM_BLOCK = r"layer(\d+)\.(\d+)\."
_TIMM = {
    r"conv1": "stem/conv1",
    r"bn1": "stem/norm1",
    _TIMM_BLOCK + r"conv(\d)": _BLOCK + r"/conv\3",
    _TIMM_BLOCK + r"bn(\d)": _BLOCK + r"/norm\3",
    _TIMM_BLOCK + r"downsample\.0": _BLOCK + "/shortcut/conv",
    _TIMM_BLOCK + r"downsample\.1": _BLOCK + "/shortcut/norm",
    _TIMM_BLOCK + r"se\.fc1": _BLOCK + "/gate/reduce",
    _TIMM_BLOCK + r"se\.fc2": _BLOCK + "/gate/expand",
}
_DEEP_STEM = {
    **{rf"conv1\.{3 * n}": f"stem/conv{n + 1}" for n in range(3)},
    **{rf"conv1\.{3 * n + 1}": f"stem/norm{n + 1}" for n in range(2)},
    r"bn1": "stem/norm3",
}
_POOLED_SHORTCUT = {
    _TIMM_BLOCK + r"downsample\.1": _BLOCK + "/shortcut/conv",
    _TIMM_BLOCK + r"downsample\.2": _BLOCK + "/shortcut/norm",
}
_RESNET_BLOCK, _VIT_BLOCK = r"encoder\.stages\.(\d+)\.layers\.(\d+)\.", r"encoder\.layer\.(\d+)\."
_TRANSFORMERS = {
    r"embedder\.embedder\.(conv|norm)\w+": r"stem/\g<1>1",
    **{
        _RESNET_BLOCK + rf"layer\.{n}\.(conv|norm)\w+": _BLOCK + rf"/\g<3>{n + 1}" for n in range(3)
    },
    _RESNET_BLOCK + r"shortcut\.(conv|norm)\w+": _BLOCK + r"/shortcut/\3",
    r"embeddings\.patch_embeddings\.projection": "embedding",
    _VIT_BLOCK + r"layernorm_before": r"block\1/norm1",
    _VIT_BLOCK + r"attention\.attention\.(query|key|value)": r"block\1/attention/\2",
    _VIT_BLOCK + r"attention\.output\.dense": r"block\1/attention/out",
    _VIT_BLOCK + r"layernorm_after": r"block\1/norm2",
    _VIT_BLOCK + r"intermediate\.dense": r"block\1/expand",
    _VIT_BLOCK + r"output\.dense": r"block\1/reduce",
    r"layernorm": "norm",
    r"pooler\.dense": "representation",
}
_HEADS = ("fc", "classifier", "classifier.1")
_LEAVES = {"weight": "scale", "running_mean": "mean", "running_var": "variance"}


def from_torch(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A name that no table has is kept, so that it is reported as having no place."""
    named = {re.sub(r"^(vit|resnet|timm_model)\.", "", name): x for name, x in tensors.items()}
    modules = _TIMM | _TRANSFORMERS | (_DEEP_STEM if "conv1.0.weight" in named else {})
    if any(".downsample.2." in name for name in named):
        modules |= _POOLED_SHORTCUT
    kept = {name: x for name, x in named.items() if not name.endswith(".num_batches_tracked")}
    return dict(_translated(name, x, modules) for name, x in kept.items())


def _translated(name: str, x: np.ndarray, modules: Mapping[str, str]) -> tuple[str, np.ndarray]:
    if name == "embeddings.cls_token":
        return "backbone/token", x.ravel()
    if name == "embeddings.position_embeddings" and x.ndim == 3 and len(x) == 1:
        return "backbone/positions", x[0]
    module, _, leaf = name.rpartition(".")
    if not (path := _path_of(module, modules)):
        return name if name.startswith(_HEADS) else f"backbone/{name}", x
    if leaf != "weight" or x.ndim < 2:
        return f"{path}/{_LEAVES.get(leaf, leaf)}", x
    kernel = x.transpose(*range(2, x.ndim), 1, 0)
    # The gate's 1x1 convolutions are dense layers here.
    return f"{path}/kernel", kernel[0, 0] if "/gate/" in path and x.ndim == 4 else kernel


def _path_of(module: str, modules: Mapping[str, str]) -> str | None:
    if module in _HEADS:
        return "head"
    # timm counts stages from 1.
    module = re.sub(r"^layer(\d{1,3})", lambda stage: f"layer{int(stage[1]) - 1}", module)
    for pattern, path in modules.items():
        if match := re.fullmatch(pattern, module):
            return f"backbone/{match.expand(path)}"
    return None
