"""A published model, used as a finished run is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seedbed.checkpoints.hub import HubModel
from seedbed.checkpoints.hub.labels import spelt_as
from seedbed.checkpoints.pretrained import refuse_misfits
from seedbed.config.validation import validate
from seedbed.config.yaml_io import Document
from seedbed.data import Source, SourceConfig
from seedbed.data.membership import Membership
from seedbed.devices import runtime
from seedbed.errors import InputError
from seedbed.runs.run import Run, Weights
from seedbed.scores import Scores
from seedbed.task import TaskConfig
from seedbed.tasks.classification.classes import names_used
from seedbed.training.experiment import Experiment
from seedbed.training.folder import Step

_NO_TRAINING = {
    "train": {"steps": 1, "batch_size": 16},
    "schedule": {"type": "constant", "learning_rate": 0},
}


class LoneWeights(Run):
    """One set of weights, without a run folder."""

    def __init__(self, path: Path, step: int, weights: Weights) -> None:
        runtime.configure()
        self.path, self.step, self.weights = path, step, weights

    @property
    def metrics(self) -> list[Scores]:
        return []

    @property
    def status(self) -> dict[str, Any]:
        return {"state": "finished"}

    def _membership(self, moved_to: Sequence[SourceConfig | None]) -> Membership:
        data = self._stored_config.data
        return Membership(share=data.holdout, group_by=data.group_by)

    def _read(self, step: Step, weights: Weights | None = None) -> None:
        if step not in ("last", self.step) or weights not in (None, self.weights):
            raise InputError(
                f"{self.path}: has one set of weights. Leave out --step and --weights."
            )


class PublishedModel(LoneWeights):
    """`location` is hf:OWNER/NAME, or a folder with such a model's files."""

    def __init__(
        self,
        location: str,
        overrides: Sequence[str] = (),
        step: Step = "last",
        weights: Weights | None = None,
    ) -> None:
        super().__init__(Path(location), 0, "raw")
        self._read(step, weights)
        model = HubModel(location)
        published = model.weights()._replace(cure="Leave out the overrides of the model.")
        if "head/kernel" not in published.arrays:
            raise InputError(
                f"{location}: has no head, so it cannot predict. Train one, with "
                f"init.weights={location} init.part=backbone."
            )
        document = Document({"task": model.task, **_NO_TRAINING}, {(): location})
        self._configure(validate(document, Experiment), overrides)
        blueprint = self.network.blueprint
        shapes = blueprint.param_shapes | blueprint.buffer_shapes
        refuse_misfits(location, published, {path: x.shape for path, x in shapes.items()})
        self._hold({path: x.astype(shapes[path].dtype) for path, x in published.arrays.items()})

    def _task_for(self, source: Source) -> TaskConfig:
        """Data sets spell ImageNet's classes in many ways."""
        if source.labels is None:
            return self.config.task
        classes, numbered = spelt_as(names_used(source), self.labels), list(source.classes or ())
        if len(numbered) == len(classes) and set(numbered) != set(classes):
            classes = numbered
        return self.config.task.replace(classes=classes)
