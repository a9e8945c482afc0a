"""A model in the layout of the Hugging Face hub: hf:OWNER/NAME, or a folder with its files."""

import difflib
import functools
import json
import os
from collections.abc import Sequence
from typing import Any, Self

import pydantic

from seedbed.config.base import Tree
from seedbed.config.stored import ImportPolicy, marked, stored_names
from seedbed.errors import InputError, UnsupportedError, some_of
from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.converter import HubConverter
from seedbed.pretrained.formats.repository import CONFIG, Repository
from seedbed.pretrained.formats.safetensors_file import read_tensors
from seedbed.pretrained.models.timm_classifier import timm_architecture
from seedbed.pretrained.registry import hub_converters
from seedbed.pretrained.weights import Pretrained, Shapes, StoredWeights

_MAX_NAME = 80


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
        arrays = self._converter.convert(self._tensors())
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
        key = "architecture" if timm_architecture(config) else "model_type"
        if key not in config:
            raise InputError(
                f"{place}: model_type is missing. Correct it, or fetch the file again."
            )
        name = str(config[key])[:_MAX_NAME]
        known = [each for converter in converters for each in converter.model_names()]
        raise UnsupportedError(
            f"{place}: {key} is {name!r}, which Seedbed does not read. The nearest model that it "
            f"reads is {_nearest(name, known)}. For this one, install a package that has a "
            "converter for it, or write one."
        )

    def _tensors(self) -> dict[str, Any]:
        tensors: dict[str, Any] = {}
        for file in self._repository.weight_files():
            shard, _ = read_tensors(file)
            if repeated := sorted(shard.keys() & tensors.keys()):
                raise InputError(
                    f"{self.location}: {file.name} repeats {some_of(repeated, 3)} from another "
                    "shard. Fetch the model again."
                )
            tensors |= shard
        return tensors


def _nearest(name: str, known: Sequence[str]) -> str:
    """Returns the model whose name is most like `name`, with extra weight on the family."""

    def likeness(model: str) -> float:
        own = model.rpartition(" ")[2]
        pairs = ((name, own), (name.partition("_")[0], own.partition("_")[0]))
        return sum(difflib.SequenceMatcher(None, ours, theirs).ratio() for ours, theirs in pairs)

    return max(known, key=likeness)
