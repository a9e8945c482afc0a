"""The weights that a new run starts from, in place of random ones."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pydantic

from seedbed.checkpoints.darknet_weights import is_darknet_file, read_darknet
from seedbed.checkpoints.garden_darknet import is_garden_darknet, read_garden_darknet
from seedbed.checkpoints.garden_resnet import read_garden_resnet
from seedbed.checkpoints.hub import SCHEME, HubModel, is_hub_model
from seedbed.checkpoints.pretrained import (
    Inflation,
    Interpolation,
    Pretrained,
    Shapes,
    inflated,
    parts_to_reset,
    refuse_misfits,
    resized_positions,
)
from seedbed.checkpoints.tensor_bundle import TensorBundle, find_index
from seedbed.checkpoints.tensor_file import read_tensor_file
from seedbed.config import Config, setting
from seedbed.config.base import Tree
from seedbed.errors import InputError, some_of

logger = logging.getLogger(__name__)


class InitConfig(Config):
    weights: str | None = setting(
        "hf:OWNER/NAME or such a model's folder, a safetensors file, RUN[:STEP], Darknet's "
        ".weights, or a Model Garden checkpoint of a ResNet or a Darknet (its folder or prefix).",
        default=None,
        min_length=1,
    )
    part: Literal["all", "backbone"] = setting(
        "What is loaded. The rest starts at random.", default="all"
    )
    reset_head: bool = setting(
        "Start a head for other classes or of another kind at random. false makes it an error.",
        default=True,
    )
    resize_positions: Interpolation = setting(
        "How a ViT's position embeddings follow a new image size: bicubic (Hugging Face), or "
        "bilinear from corner to corner.",
        default="bicubic",
    )
    inflate: Inflation = setting(
        "How an image model's kernels come to span time: in the middle frame alone, which gives "
        "each frame the image model's features, or as a mean over all (I3D).",
        default="centre",
    )

    def load(self, shapes: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """`fit`, for weights that are not in a run folder."""
        return self.fit(self.read(shapes), shapes, {}) if self.weights else {}

    def read(self, shapes: Mapping[str, Any]) -> Pretrained:
        if is_darknet_file(location := str(self.weights)):
            return read_darknet(location, self._wanted(shapes), whole=self.part == "all")
        return read_weights(location)

    def fit(
        self, weights: Pretrained, shapes: Mapping[str, Any], task: Tree
    ) -> dict[str, np.ndarray]:
        """By the model's paths. Every tensor of the part must be there, and fit."""
        prefix, wanted = self._prefix, self._wanted(shapes)
        found = {path: x for path, x in weights.arrays.items() if path.startswith(prefix)}
        if weights.is_partial:
            wanted = {path: shape for path, shape in wanted.items() if path in found}
        resets = parts_to_reset(found, wanted) if self.reset_head or prefix else {}
        found = {path: x for path, x in found.items() if not path.startswith(tuple(resets))}
        wanted = {path: x for path, x in wanted.items() if not path.startswith(tuple(resets))}
        found |= resized_positions(weights, wanted, task, self.resize_positions)
        if kernels := inflated(found, wanted, self.inflate):
            logger.info("%d kernels are inflated for video.", len(kernels))
            found |= kernels
            wanted = {path: x for path, x in wanted.items() if "/self_gate/" not in path}
        refuse_misfits(str(self.weights), weights._replace(arrays=found), wanted)

        if resets:
            part, reason = next(iter(resets.items()))
            subject = "The head's noise" if part == "noise/" else "The head"
            logger.warning("%s is reset: %s.", subject, reason)
        fresh = some_of([path for path in shapes if path not in found]) or "none"
        logger.info(
            "Loaded %d tensors from %s. Left at random: %s.", len(found), self.weights, fresh
        )
        return {path: x.astype(shapes[path].dtype) for path, x in found.items()}

    def inert_settings(self) -> dict[str, str]:
        if self.weights:
            return {} if self.part == "all" else {"reset_head": "the head is not loaded"}
        keys = ("part", "reset_head", "resize_positions", "inflate")
        return dict.fromkeys(keys, "there are no weights")

    @property
    def _prefix(self) -> str:
        return "" if self.part == "all" else f"{self.part}/"

    def _wanted(self, shapes: Mapping[str, Any]) -> Shapes:
        return {path: x.shape for path, x in shapes.items() if path.startswith(self._prefix)}

    @pydantic.field_validator("weights")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        if not path or "://" in path or path.startswith(SCHEME):
            return path
        return os.path.abspath(os.path.expanduser(path))


def read_weights(location: str) -> Pretrained:
    if "://" in location:
        raise InputError(
            f"{location}: Seedbed opens no weights in a bucket. Copy them here and set "
            "init.weights=PATH, or start from random weights with init.weights=null."
        )
    if not location.startswith(SCHEME) and (index := find_index(Path(location))):
        bundle = TensorBundle(index)
        read = read_garden_darknet if is_garden_darknet(bundle) else read_garden_resnet
        return Pretrained(read(bundle))
    if is_hub_model(location):
        return HubModel(location).weights()
    if not os.path.isfile(location):
        raise InputError(
            f"{location}: holds no weights. Expected hf:OWNER/NAME or such a model's folder, a "
            "safetensors file, a run folder, Darknet's NAME.weights, or a TensorFlow checkpoint's "
            "PREFIX.index and PREFIX.data-*. Correct init.weights."
        )
    return read_tensor_file(Path(location))
