"""A published classifier: the task that it was trained in, and its tensors."""

import functools
import json
import os
from typing import Literal

import pydantic

from seedbed.checkpoints.hub import timm_resnet, transformers_models
from seedbed.checkpoints.hub.repository import CONFIG, SCHEME, WEIGHTS, Repository
from seedbed.checkpoints.pretrained import Pretrained
from seedbed.checkpoints.tensor_file import read_tensor_file
from seedbed.config.base import Tree


class _Kind(pydantic.BaseModel):
    architecture: str | None = None
    model_type: Literal["resnet", "vit", "timm_wrapper"] | None = None


def is_hub_model(location: str) -> bool:
    return location.startswith(SCHEME) or os.path.isfile(os.path.join(location, CONFIG))


class HubModel:
    """Nothing is fetched until it is asked for."""

    def __init__(self, location: str) -> None:
        self._repository = Repository(location)

    @functools.cached_property
    def task(self) -> Tree:
        """The settings of a classification task that computes what the model's own library does."""
        is_timms = self._repository.read(CONFIG, _Kind).architecture is not None
        task = (timm_resnet if is_timms else transformers_models).describe(self._repository)
        return {"type": "classification", **task}

    def weights(self) -> Pretrained:
        cure = f"Set 'task.backbone={json.dumps(self.task['backbone'])}'.".replace('"', "")
        return Pretrained(read_tensor_file(self._repository.file(WEIGHTS)).arrays, self.task, cure)
