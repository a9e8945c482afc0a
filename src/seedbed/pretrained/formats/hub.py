"""A model in the layout of the Hugging Face hub: hf:OWNER/NAME, or a folder with its files."""

import functools
import json
import os
import reprlib
from typing import Any, Self

import pydantic

from seedbed.config.base import Tree
from seedbed.config.stored import ImportPolicy, marked, stored_names
from seedbed.errors import InputError, UnsupportedError
from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.converter import HubConverter
from seedbed.pretrained.formats.repository import CONFIG, WEIGHTS, Repository
from seedbed.pretrained.formats.safetensors_file import read_tensors
from seedbed.pretrained.registry import hub_converters
from seedbed.pretrained.weights import Pretrained, Shapes, StoredWeights


class HubModel(StoredWeights):
    """A published model. Its `config.json` selects a converter, but can never name code to run."""

    is_published = True

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._repository = Repository(location)

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        if location.startswith(HUB_SCHEME) or os.path.isfile(os.path.join(location, CONFIG)):
            return cls(location)
        return None

    @property
    def task(self) -> Tree:
        return self._task

    @property
    def trusted_types(self) -> frozenset[str]:
        """The types of the converter's own package, which the user chose to install."""
        package = type(self._converter).__module__.partition(".")[0]
        if package == "seedbed":  # Built-in converters use short names.
            return frozenset()
        prefixes = (f"{package}.", f"{package}:")
        return frozenset(str(x) for x in stored_names(self.task) if x.startswith(prefixes))

    def read(self, shapes: Shapes, backbone_only: bool = False) -> Pretrained:
        task = self.task
        tensors, _ = read_tensors(self._repository.file(WEIGHTS))
        arrays = self._converter.convert(tensors)
        if "backbone" in task:
            hint = f"Set 'task.backbone={json.dumps(task['backbone'])}'.".replace('"', "")
        else:
            hint = "Leave the model's settings out of the config, so that the weights supply them."
        return Pretrained(arrays, task, hint, has_head=self._converter.has_head(arrays))

    @functools.cached_property
    def _task(self) -> Tree:
        # A converter may copy text from config.json, so its types need trust, like a stored run's.
        return dict(marked(self._converter.task(self._repository), ImportPolicy("required")))

    @functools.cached_property
    def _converter(self) -> HubConverter:
        config = self._repository.read(CONFIG, pydantic.RootModel[dict[str, Any]]).root
        converters = hub_converters()
        for converter in converters:
            if converter.recognises(config):
                return converter
        place = f"{self.location}/{CONFIG}"
        if "model_type" not in config:
            raise InputError(
                f"{place}: model_type is missing. Correct it, or fetch the file again."
            )
        known = ", ".join(repr(name) for each in converters for name in each.model_types)
        raise UnsupportedError(
            f"{place}: model_type is {reprlib.repr(config['model_type'])}, and Seedbed has only "
            f"{known}. Install a package that has a converter for it, or write one."
        )
