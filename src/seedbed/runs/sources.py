"""The places that a `Run` can get its config and weights from."""

import abc
import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from seedbed.checkpoints.reading import in_memory
from seedbed.checkpoints.state import weights_in
from seedbed.config import assets
from seedbed.config.inspection import differences
from seedbed.config.user_code import changed_types, code_hashes
from seedbed.config.validation import overridden, validate
from seedbed.config.yaml_io import Document
from seedbed.data import Source, SourceConfig
from seedbed.data.membership import Membership, union
from seedbed.errors import ConfigError, InputError
from seedbed.experiment.config import Experiment
from seedbed.experiment.conversion import with_classes_of
from seedbed.experiment.folder import RunFolder, Step
from seedbed.experiment.history import read_rows
from seedbed.experiment.stored_config import config_for_model
from seedbed.experiment.stored_data import holdout_by_name, read_membership, recognise_membership
from seedbed.nn import Arrays
from seedbed.pretrained import open_weights
from seedbed.pretrained.backbones import resized_positions
from seedbed.pretrained.formats.safetensors_file import SafetensorsFile, read_tensors
from seedbed.pretrained.misfits import refuse_misfits
from seedbed.pretrained.upstream import UpstreamCheckpoint
from seedbed.pretrained.weights import StoredWeights
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.task import TaskConfig

Weights = Literal["ema", "raw"]

_TRAINING_ONLY = (
    *("train.steps", "train.epochs", "train.scaled_epochs", "train.remat"),
    "train.steps_per_dispatch",
    *("train.loss_scale", "train.initial_loss_scale", "train.loss_scale_growth"),
    *("optimizer", "schedule", "embeddings", "ema", "recovery", "checkpoint", "log"),
    *("callbacks", "profile", "init", "imported", "eval.every", "data.train_examples"),
)


class Snapshot(NamedTuple):
    """One set of weights, with what is known about it."""

    step: int
    weights: Weights
    arrays: Arrays
    description: str
    """A sentence that tells the user which weights these are."""

    provenance: Mapping[str, Any] = {}
    """Fingerprints of the training data and of the user's code, which an export passes on."""

    changed_code: Sequence[str] = ()
    """The user's types whose source is no longer what these weights were trained as."""


class ModelSource(abc.ABC):
    """Something that holds a model. The defaults suit one that has no history of training."""

    path: Location
    has_head = True
    """False for a published backbone, which gives only embeddings."""

    def __init__(self, path: Location, stored: Experiment, overrides: Sequence[str]) -> None:
        self.path = path
        self.overrides = overrides
        self._stored = stored
        self.config = overridden(stored, overrides)
        _refuse_training_overrides(stored, self.config)

    @abc.abstractmethod
    def read(self, step: Step, weights: Weights | None, shapes: Mapping[str, Any]) -> Snapshot:
        """Reads the weights of one step. `shapes` has the model's arrays by path."""

    def metrics(self) -> list[Scores]:
        """Returns the log of the training."""
        return []

    def status(self) -> dict[str, Any]:
        """Returns the state of the training."""
        return {"state": "finished"}

    def membership(self, moved_to: Sequence[SourceConfig | None]) -> Membership:
        """Returns the examples that were trained on and held out, as far as they are known."""
        data = self._stored.data
        return Membership(share=data.held_out_share, fold=data.fold, group_by=data.group_by)

    def task_for(self, task: TaskConfig, split: Source) -> TaskConfig:
        """Returns the task with which a split is scored."""
        return task

    def refuse_without_a_head(self) -> None:
        """Raises an error if the model can only embed."""
        if not self.has_head:
            raise InputError(
                f"{self.path}: has no head, so it cannot predict. Train one, with "
                f"init.weights={self.path}, or get its features with `predict --embeddings`."
            )

    def about(self) -> Scores:
        """Returns the fields that it adds to every score."""
        return {}

    def _refuse_another_choice(
        self, step: Step, weights: Weights | None, own_step: int, own_weights: Weights
    ) -> None:
        """Raises an error if the user asks for other weights than the only ones there are."""
        if step not in ("last", own_step) or weights not in (None, own_weights):
            raise InputError(
                f"{self.path}: has one set of weights. Leave out --step and --weights."
            )

    def _snapshot(
        self, step: int, weights: Weights, arrays: Arrays, provenance: Mapping[str, Any]
    ) -> Snapshot:
        kind = "averaged (ema)" if weights == "ema" else "raw"
        description = f"Using the {kind} weights of {self.path} at step {step}."
        changed = changed_types(provenance.get("code"), code_hashes(self.config.task))
        known = {name: value for name, value in provenance.items() if value}
        return Snapshot(step, weights, arrays, description, known, changed)


class FolderSource(ModelSource):
    """The folder that `seedbed train` wrote."""

    def __init__(self, path: str | Location, overrides: Sequence[str] = ()) -> None:
        self._folder = RunFolder(path)
        super().__init__(self._folder.path, self._folder.read_model_config(), overrides)
        self._stated_task = self.config.task
        if self._folder.read_conversion():  # Its config may never have met any data.
            self.config = self.config.replace(task=self._stated_task.for_fake_data())

    def read(self, step: Step, weights: Weights | None, shapes: Mapping[str, Any]) -> Snapshot:
        checkpoint = self._folder.read_checkpoint(step)
        has_average = any(name.startswith("ema/") for name in checkpoint.arrays)
        if weights == "ema" and not has_average:
            raise InputError(
                f"{self.path}: step {checkpoint.step} has no averaged weights. Use --weights raw, "
                "or train with ema.decay set."
            )
        weights = weights or ("ema" if has_average else "raw")
        notes = checkpoint.notes
        provenance = {
            "training_data": {key: notes[key] for key in ("records", "content") if key in notes},
            "code": notes.get("code"),
        }
        arrays = in_memory(weights_in(checkpoint.arrays, averaged=weights == "ema"))
        return self._snapshot(checkpoint.step, weights, arrays, provenance)

    def metrics(self) -> list[Scores]:
        return list(read_rows(self._folder.metrics_file))

    def status(self) -> dict[str, Any]:
        return self._folder.read_status()

    def membership(self, moved_to: Sequence[SourceConfig | None]) -> Membership:
        return read_membership(self._folder, self._stored, moved_to)

    def task_for(self, task: TaskConfig, split: Source) -> TaskConfig:
        """Gives a run that was converted without data the split's classes, in the split's order."""
        if self._stated_task == self.config.task:
            return task
        # `task` may differ from the config's, as by the temperature of a calibrated copy.
        changed = {name: value for name, value in task if value != getattr(self.config.task, name)}
        return with_classes_of(self._stated_task, split).replace(**changed)


class ExportSource(ModelSource):
    """A safetensors file that `seedbed export` wrote."""

    def __init__(self, file: str | Path, overrides: Sequence[str] = ()) -> None:
        self._arrays, self._metadata = read_tensors(Path(file))
        if "config" not in self._metadata or not self._metadata.get("step", "").isdecimal():
            raise InputError(
                f"{file}: was not written by `seedbed export`, so its model is not known. Train "
                f"from it, with init.weights={file}."
            )
        assets.keep_those_of_export(self._metadata)
        self._provenance: dict[str, dict[str, Any]] = {"training_data": {}, "code": {}}
        for name in self._provenance:
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                self._provenance[name] = dict(json.loads(self._metadata.get(name, "{}")))
        super().__init__(
            Path(file), config_for_model(self._metadata["config"], str(file)), overrides
        )

    def read(self, step: Step, weights: Weights | None, shapes: Mapping[str, Any]) -> Snapshot:
        own_step = int(self._metadata["step"])
        kind: Weights = "ema" if self._metadata.get("weights") == "ema" else "raw"
        self._refuse_another_choice(step, weights, own_step, kind)
        return self._snapshot(own_step, kind, self._arrays, self._provenance)

    def membership(self, moved_to: Sequence[SourceConfig | None]) -> Membership:
        """An export names no paths, but recognises its training data if that is unchanged."""
        if "records" in (fingerprints := self._provenance["training_data"]):
            return recognise_membership(fingerprints, self._stored, moved_to)
        if self._stored.data.train and self._stored.data.held_out_share:
            return holdout_by_name(self._stored, moved_to)
        return super().membership(moved_to)


class PublishedSource(ModelSource):
    """A model of another project: hf:OWNER/NAME, or a folder with such a model's files."""

    def __init__(self, model: StoredWeights, overrides: Sequence[str] = ()) -> None:
        location = model.location
        self._location = location
        self._published = model.read({})._replace(hint="Leave out the overrides of the model.")
        self.has_head = self._published.has_head
        # A backbone's embeddings come from a classifier whose head is never read.
        unread_head = {"num_classes": 2, "classes": ["0", "1"]}
        task = model.task if self.has_head else model.task | unread_head
        # `Run.config` is a whole experiment, so the two sections that have no default are filled.
        untrained = {
            "train": {"steps": 1, "batch_size": 1},
            "schedule": {"type": "constant", "learning_rate": 0},
        }
        stored = validate(Document({"task": task, **untrained}, {(): location}), Experiment)
        train = stored.train.replace(batch_size=stored.task.published_batch_size)
        stored = stored.replace(train=train)
        super().__init__(Path(location), stored, overrides)

    def read(self, step: Step, weights: Weights | None, shapes: Mapping[str, Any]) -> Snapshot:
        self._refuse_another_choice(step, weights, 0, "raw")
        published, wanted = self._published, {path: x.shape for path, x in shapes.items()}
        # DINOv2 stores its positions for larger images than its own preprocessing makes.
        added = resized_positions(published, wanted, self.config.task.to_tree(), "bicubic")
        if not self.has_head:
            added |= {path: np.zeros(x) for path, x in wanted.items() if path.startswith("head/")}
        published = published._replace(arrays=published.arrays | added)
        refuse_misfits(self._location, published, wanted)
        arrays = {
            path: x.astype(shapes[path].dtype, copy=False) for path, x in published.arrays.items()
        }
        return Snapshot(0, "raw", arrays, f"Using the published weights of {self._location}.")

    def task_for(self, task: TaskConfig, split: Source) -> TaskConfig:
        return task.with_labels_spelt_as(split)


class EnsembleSource(ModelSource):
    """Several models that answer as one. The data, precision and log are the first one's."""

    def __init__(self, members: Sequence[ModelSource]) -> None:
        self._members = members
        for member in members:
            member.refuse_without_a_head()
        first = members[0]
        task = TaskConfig.ensemble_of([(str(each.path), each.config.task) for each in members])
        super().__init__(first.path, first.config.replace(task=task), ())
        self.overrides = first.overrides

    def read(self, step: Step, weights: Weights | None, shapes: Mapping[str, Any]) -> Snapshot:
        snapshots = []
        arrays: Arrays = {}
        for number, member in enumerate(self._members):
            prefix = f"members/{number}/"
            own = {
                path.removeprefix(prefix): x
                for path, x in shapes.items()
                if path.startswith(prefix)
            }
            snapshots.append(member.read(step, weights, own))
            arrays |= {prefix + path: x for path, x in snapshots[-1].arrays.items()}
        return snapshots[0]._replace(
            arrays=arrays,
            description="\n".join(each.description for each in snapshots),
            # The first member's training data would not speak for the others.
            provenance={key: x for key, x in snapshots[0].provenance.items() if key == "code"},
            changed_code=sorted({name for each in snapshots for name in each.changed_code}),
        )

    def metrics(self) -> list[Scores]:
        return self._members[0].metrics()

    def status(self) -> dict[str, Any]:
        return self._members[0].status()

    def membership(self, moved_to: Sequence[SourceConfig | None]) -> Membership:
        """Returns the first member's holdout, less what any member was trained on."""
        first, *others = (each.membership(moved_to) for each in self._members)
        if first.trained is None:
            return first
        trained = union(first.trained, *(each.trained for each in others))
        return dataclasses.replace(first, trained=trained)

    def task_for(self, task: TaskConfig, split: Source) -> TaskConfig:
        return task.replace(
            members=[each.task_for(each.config.task, split) for each in self._members]
        )

    def about(self) -> Scores:
        return {"members": len(self._members)}


def open_source(location: str | Location, overrides: Sequence[str] = ()) -> ModelSource:
    """Opens a run folder, a safetensors export or a published model, whichever is there."""
    stored = open_weights(str(location))
    if stored.is_published:
        return PublishedSource(stored, overrides)
    if isinstance(stored, SafetensorsFile) and stored.location.endswith(".safetensors"):
        return ExportSource(stored.location, overrides)
    if isinstance(stored, UpstreamCheckpoint):
        raise stored.needs_a_config()
    # This also covers a run in a bucket, and explains a location that holds nothing.
    return FolderSource(location, overrides)


def _refuse_training_overrides(stored: Experiment, changed: Experiment) -> None:
    training_only = [*_TRAINING_ONLY, *(f"task.{key}" for key in stored.task.training_only)]
    training_only += [f"eval.sets.{name}.every" for name in changed.eval.sets or ()]
    keys = [each.key for each in differences(stored, changed) if each.is_under(*training_only)]
    if keys:
        raise ConfigError(f"{', '.join(keys)}: only training reads this. Leave the override out.")
