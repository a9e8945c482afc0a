"""A published model, used as a finished run is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seedbed.checkpoints.hub import HubModel
from seedbed.checkpoints.hub.labels import spelt_as
from seedbed.checkpoints.pretrained import refuse_misfits
from seedbed.config.validation import validate
from seedbed.config.yaml_io import Document
from seedbed.data import Source
from seedbed.devices import runtime
from seedbed.errors import InputError
from seedbed.runs.run import Run, Weights
from seedbed.scores import Scores
from seedbed.tasks.classification.classes import names_used
from seedbed.training.experiment import Experiment
from seedbed.training.folder import Step
from seedbed.training.network import Network

_NO_TRAINING = {
    "train": {"steps": 1, "batch_size": 16},
    "schedule": {"type": "constant", "learning_rate": 0},
}


class PublishedModel(Run):
    """`location` is hf:OWNER/NAME, or a folder with such a model's files."""

    def __init__(
        self,
        location: str,
        overrides: Sequence[str] = (),
        step: Step = "last",
        weights: Weights | None = None,
    ) -> None:
        runtime.configure()
        if step not in ("last", 0) or weights not in (None, "raw"):
            raise InputError(f"{location}: has one set of weights. Leave out --step and --weights.")
        self.path, self.step, self.weights = Path(location), 0, "raw"
        model = HubModel(location)
        published = model.weights()._replace(cure="Leave out the overrides of the model.")
        if "head/kernel" not in published.arrays:
            raise InputError(
                f"{location}: has no head, so it cannot predict. Train one, with "
                f"init.weights={location} init.part=backbone."
            )
        document = Document({"task": model.task, **_NO_TRAINING}, {(): location})
        self._configure(validate(document, Experiment), overrides)
        blueprint = self._network.blueprint
        shapes = blueprint.param_shapes | blueprint.buffer_shapes
        refuse_misfits(location, published, {path: x.shape for path, x in shapes.items()})
        self._hold({path: x.astype(shapes[path].dtype) for path, x in published.arrays.items()})

    def at(self, step: Step) -> "PublishedModel":
        return PublishedModel(str(self.path), self._overrides, step)

    @property
    def metrics(self) -> list[Scores]:
        return []

    @property
    def status(self) -> dict[str, Any]:
        return {"state": "finished"}

    def _network_for(self, source: Source) -> Network:
        """Data sets spell ImageNet's classes in many ways."""
        if source.labels is None:
            return self._network
        is_numbered = len(source.classes or ()) == len(self.labels)
        classes = spelt_as(names_used(source), self.labels)
        if is_numbered and source.classes and not set(source.classes) <= set(classes):
            classes = list(source.classes)
        if tuple(classes) == self.labels:
            return self._network
        config = self.config.replace(task=self.config.task.replace(classes=classes))
        return Network(config, self._network.layout)
