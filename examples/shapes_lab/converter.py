"""A converter: opens a PlainNet classifier that was trained in PyTorch and saved for the hub.

The model's folder holds `model.safetensors` and a `config.json` such as
`{"model_type": "plainnet", "width": 16, "depth": 2, "image_size": 16, "labels": ["disc", "ring"]}`.
`pyproject.toml` lists the converter in the entry point group `seedbed.converters`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic

from seedbed.pretrained import HubConverter, Repository, convert_torch_tensors

# From the name of each PyTorch module to its path in Seedbed's model.
_MODULES = {
    r"features\.(\d+)\.conv": r"backbone/layers/\1/conv",
    r"features\.(\d+)\.bn": r"backbone/layers/\1/norm",
    r"classifier": "head",
}


class _Config(pydantic.BaseModel):
    width: int
    depth: int
    image_size: int
    labels: list[str]


class PlainNetConverter(HubConverter):
    """Lets `seedbed predict FOLDER` and `init.weights=FOLDER` open a published PlainNet."""

    model_types = ("plainnet",)

    def task(self, repository: Repository) -> dict[str, Any]:
        config = repository.read("config.json", _Config)
        return {
            "type": "classification",
            "backbone": {
                "type": "shapes_lab.backbone:PlainNet",
                "width": config.width,
                "depth": config.depth,
            },
            "image": {"size": [config.image_size] * 2, "mean": [0, 0, 0], "std": [1, 1, 1]},
            "eval_transforms": [],
            "classes": config.labels,
        }

    def convert(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return convert_torch_tensors(tensors, _MODULES)
