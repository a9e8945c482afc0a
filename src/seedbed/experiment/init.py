"""The `init` section of an experiment. The loading itself is in `seedbed.pretrained`."""

import os
from typing import Literal

import pydantic

from seedbed.config import Config, setting

HUB_SCHEME = "hf:"

Interpolation = Literal["bicubic", "bilinear"]
Inflation = Literal["centre", "mean"]


class InitConfig(Config):
    """Where a new run's weights come from."""

    weights: str | None = setting(
        "The weights to start from: hf:OWNER/NAME or such a model's folder, a safetensors file, "
        "RUN[:STEP], a Darknet .weights file, or any checkpoint that `seedbed convert` takes.",
        default=None,
        min_length=1,
    )
    part: Literal["all", "backbone", "backbone_and_neck"] = setting(
        "Which part of the model is loaded. The rest is initialised at random.", default="all"
    )
    reset_head: bool = setting(
        "Initialise new classes, and layers that do not fit, at random. If false, they are an "
        "error.",
        default=True,
    )
    resize_positions: Interpolation = setting(
        "How a ViT's position embeddings are resized for a new image size: bicubic (as Hugging "
        "Face does), or bilinear with aligned corners.",
        default="bicubic",
    )
    inflate: Inflation = setting(
        "How an image model's kernels are extended over time. centre puts them in the middle "
        "frame, so each frame gets the image model's features. mean spreads them over all frames "
        "(I3D).",
        default="centre",
    )

    def inert_settings(self) -> dict[str, str]:
        if self.weights:
            return {} if self.part == "all" else {"reset_head": "the head is not loaded"}
        keys = ("part", "reset_head", "resize_positions", "inflate")
        return dict.fromkeys(keys, "there are no weights")

    @pydantic.field_validator("weights")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        if not path or "://" in path or path.startswith(HUB_SCHEME):
            return path
        return os.path.abspath(os.path.expanduser(path))
