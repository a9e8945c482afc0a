"""The weights that a new run starts from, in place of random ones."""

import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pydantic

from seedbed.checkpoints.darknet_weights import is_darknet_file, read_darknet
from seedbed.checkpoints.garden_darknet import is_garden_darknet, read_garden_darknet
from seedbed.checkpoints.garden_resnet import read_garden_resnet
from seedbed.checkpoints.hub import SCHEME, HubModel, is_hub_model
from seedbed.checkpoints.matching import Axes, listed, match
from seedbed.checkpoints.pretrained import (
    Inflation,
    Interpolation,
    Pretrained,
    Shapes,
    inflated,
    misfits_in,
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

_BACKBONE = "backbone/"


class Transfer(NamedTuple):
    """What the two tasks' settings say about how the source's tensors relate to the model's."""

    parts: tuple[str, ...] = ("",)
    """The prefixes of the paths that the source can supply."""
    source_axes: Axes = {}
    axes: Axes = {}
    fresh: Callable[[], Mapping[str, Any]] = dict
    """Gives the model's initial values, which new rows keep."""
    changed: Sequence[str] = ()
    """The settings that differ from the source's, and so explain tensors that do not fit."""


class InitConfig(Config):
    """Where a new run's weights come from."""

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
        "Start new classes, and layers that do not fit, at random. false makes them an error.",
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
            prefix = "" if self.part == "all" else _BACKBONE
            wanted = {path: x.shape for path, x in shapes.items() if path.startswith(prefix)}
            return read_darknet(location, wanted, whole=self.part == "all")
        return read_weights(location)

    def fit(
        self,
        weights: Pretrained,
        shapes: Mapping[str, Any],
        task: Tree,
        transfer: Transfer | None = None,
    ) -> dict[str, np.ndarray]:
        """The tensors to start from, by the model's paths. Reports all that starts fresh."""
        transfer = transfer or Transfer()
        prefixes = self._prefixes(weights, shapes, transfer)
        found = {path: x for path, x in weights.arrays.items() if path.startswith(prefixes)}
        wanted = {path: x.shape for path, x in shapes.items() if path.startswith(prefixes)}
        if not wanted and self.part == "backbone":
            raise InputError(f"{self.weights}: the model has no backbone. Set init.part=all.")
        if weights.is_partial:
            wanted = {path: shape for path, shape in wanted.items() if path in found}
        matched = match(found, transfer.source_axes, transfer.axes, wanted, transfer.fresh)
        found |= matched.arrays

        may_reset = self.reset_head or self.part != "all"
        resets = parts_to_reset(found, wanted) if may_reset else {}
        named = [path for path in matched.new if not path.startswith(tuple(resets))]
        new = listed(block for path in matched.new for block in matched.new[path])
        if new and not may_reset:
            raise InputError(
                f"{self.weights}: does not fit the model, which has the new {new}. Set "
                "init.reset_head=true to start them fresh, or set init.part=backbone."
            )
        skipped = {path for path in (*found, *wanted) if path.startswith(tuple(resets))}
        found, wanted = _without(skipped | set(matched.unrelated), found, wanted)

        found |= resized_positions(weights, wanted, task, self.resize_positions)
        if kernels := inflated(found, wanted, self.inflate):
            logger.info("%d kernels are inflated for video.", len(kernels))
            found |= kernels
            wanted = {path: x for path, x in wanted.items() if "/self_gate/" not in path}
        misfits = _tolerable_misfits(found, wanted) if transfer.changed and may_reset else {}
        found, wanted = _without(misfits, found, wanted)
        refuse_misfits(str(self.weights), weights._replace(arrays=found), wanted)

        if resets:
            part, reason = next(iter(resets.items()))
            subject = "The head's noise" if part == "noise/" else "The head"
            logger.warning("%s is reset: %s.", subject, reason)
        if misfits:
            logger.warning(
                "The weights were trained with another %s, so these are not loaded: %s.",
                some_of([f"task.{key}" for key in transfer.changed]),
                some_of([f"{path} {fault}" for path, fault in sorted(misfits.items())], 4, "; "),
            )
        if new:
            logger.warning("New, and starting fresh: %s.", new)
        if dropped := listed((x for path in named for x in matched.dropped[path]), max_names=5):
            logger.info("Only in the weights, and left out: %s.", dropped)
        fresh = [path for path in shapes if path not in found]
        fresh += [
            f"the new rows of {path}" for path in named if matched.new[path] and path in found
        ]
        logger.info(
            "Loaded %d tensors from %s. Left at random: %s.",
            *(len(found), self.weights, some_of(fresh) or "none"),
        )
        return {path: x.astype(shapes[path].dtype) for path, x in found.items()}

    def inert_settings(self) -> dict[str, str]:
        if self.weights:
            return {} if self.part == "all" else {"reset_head": "the head is not loaded"}
        keys = ("part", "reset_head", "resize_positions", "inflate")
        return dict.fromkeys(keys, "there are no weights")

    def _prefixes(
        self, weights: Pretrained, shapes: Mapping[str, Any], transfer: Transfer
    ) -> tuple[str, ...]:
        """The parts of the model that are loaded."""
        common = [path for path in shapes if path in weights.arrays]
        shares_only_the_backbone = common and all(path.startswith(_BACKBONE) for path in common)
        if self.part == "backbone" or (self.reset_head and shares_only_the_backbone):
            return (_BACKBONE,)
        return transfer.parts

    @pydantic.field_validator("weights")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        if not path or "://" in path or path.startswith(SCHEME):
            return path
        return os.path.abspath(os.path.expanduser(path))


def _without(
    paths: Collection[str], found: Mapping[str, Any], wanted: Shapes
) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
    return (
        {path: x for path, x in found.items() if path not in paths},
        {path: shape for path, shape in wanted.items() if path not in paths},
    )


def _tolerable_misfits(found: Mapping[str, Any], wanted: Shapes) -> dict[str, str]:
    """All misfits, or none if the source is so unlike the model that naming it was a mistake."""
    misfits = misfits_in(found, wanted)
    common = [path for path in wanted if path in found]
    misshapen = [path for path in common if path in misfits]
    if any(path.startswith(_BACKBONE) for path in misshapen) or 2 * len(misshapen) >= len(common):
        return {}
    backbone = [path for path in wanted if path.startswith(_BACKBONE)]
    return {} if backbone and not any(path in found for path in backbone) else misfits


def read_weights(location: str) -> Pretrained:
    """Opens any weights but a run's and Darknet's."""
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
