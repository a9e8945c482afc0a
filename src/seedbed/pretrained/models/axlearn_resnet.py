"""Converts AXLearn's ResNet classifier, whose arrays differ from Seedbed's mostly by name."""

import re

import numpy as np

from seedbed.nn import Arrays

UPSTREAM_WORDS = {
    "kernel": "weight",
    "shortcut": "downsample",
    "head": "classifier",
    "gate": "squeeze_excitation",
    "mean": "moving_mean",
    "variance": "moving_variance",
}
_OUR_WORDS = {upstream: ours for ours, upstream in UPSTREAM_WORDS.items()}
_V1_STEM = {"1": "1_a", "2": "1_b", "3": "1_c", "4": "1_d"}
_OUR_STEM = {upstream: ours for ours, upstream in _V1_STEM.items()}


def upstream_path(path: str, has_v1_stem: bool = False) -> str:
    """Returns AXLearn's name for the array at a Seedbed path."""
    if has_v1_stem:
        path = re.sub(r"(?<=stem/....)[1-4]", lambda match: _V1_STEM[match[0]], path)
    return "/".join(UPSTREAM_WORDS.get(word, word) for word in path.split("/"))


def convert(name: str, array: np.ndarray) -> Arrays:
    """Returns one of AXLearn's arrays under Seedbed's path."""
    name = re.sub(r"(?<=stem/....)1_[a-d]", lambda match: _OUR_STEM[match[0]], name)
    if "/squeeze_excitation/" in name and array.shape[:-2] == (1, 1):
        array = array[0, 0]  # AXLearn's dense layers there are 1x1 convolutions.
    return {"/".join(_OUR_WORDS.get(word, word) for word in name.split("/")): array}
