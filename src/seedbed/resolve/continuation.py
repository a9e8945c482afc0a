"""What a run takes over from the one that it resumes, branches from or takes its weights from."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from seedbed.config.validation import validate
from seedbed.config.yaml_io import Document
from seedbed.data.membership import Membership
from seedbed.data.splits import Splits
from seedbed.errors import InputError
from seedbed.experiment.config import Experiment, TrainConfig
from seedbed.experiment.folder import Origin, RunFolder
from seedbed.experiment.stored_data import read_membership
from seedbed.pretrained import open_weights
from seedbed.task import HasAssets

KeyPath = tuple[str, ...]

_CHANGED_DEFAULTS = (
    *("checkpoint.best", "eval.every", "eval.max_examples", "log.every"),
    *("task.classes", "task.columns.time", "task.features"),
    *("task.max_objects", "task.rpn.eval_proposals", "task.augment.drop_thin"),
    *("task.category_ids", "task.num_classes", "task.excess_objects", "task.ap_min_score"),
    *("task.detections.count", "task.detections.candidates", "task.detections.min_score"),
)
"""Settings that defaults, recipes and `--data` filled in otherwise before runs stored a holdout."""


class Continued(NamedTuple):
    """The run whose checkpoint training goes on from."""

    folder: RunFolder
    config: Experiment
    is_branch: bool

    @classmethod
    def find(cls, out: RunFolder, origin: Origin | None) -> "Continued | None":
        """Returns the run in `out` if it has a checkpoint, or else the one that `--from` names."""
        if out.checkpoints.steps() and out.config_file.is_file():
            return cls(out, out.read_config(), is_branch=False)
        if origin:
            return cls(origin.folder, origin.folder.read_config(), is_branch=True)
        return None

    @property
    def is_converted(self) -> bool:
        """Whether the run began as another trainer's checkpoint."""
        return self.folder.read_conversion() is not None


class Inheritance(NamedTuple):
    """What the weights that a run starts from have met already."""

    membership: Membership
    continued: Continued | None

    @classmethod
    def of(cls, experiment: Experiment, continued: Continued | None) -> "Inheritance":
        """Reads it from the run that is continued, or else from the one in `init.weights`."""
        moved_to = [experiment.data.train]
        if continued:
            return cls(read_membership(continued.folder, continued.config, moved_to), continued)
        location = experiment.init.weights
        if location and (folder := open_weights(location).run_folder):
            with contextlib.suppress(InputError):  # Loading the weights reports a damaged run.
                theirs = read_membership(folder, folder.read_config(), moved_to)
                known = Membership(theirs.trained, theirs.held_out, by_record=theirs.by_record)
                return cls(known, None)
        return cls(Membership(), None)

    def splits(self, experiment: Experiment) -> Splits:
        """Opens the experiment's data so that nothing trained on before is ever held out."""
        is_resumed = self.continued and not self.continued.is_branch
        return experiment.splits(self.membership, "resume" if is_resumed else "start")

    def with_stored_settings(
        self, experiment: Experiment, is_stated: Callable[[KeyPath], bool]
    ) -> Experiment:
        """Fills in what the continued run has stored, and the same command would not give again."""
        if self.continued and isinstance(task := experiment.task, HasAssets):
            experiment = experiment.replace(task=task.with_assets_of(self.continued.config.task))
        return self._with_stored_defaults(experiment, is_stated)

    def with_values(
        self,
        experiment: Experiment,
        values: Mapping[str, Any],
        is_stated: Callable[[KeyPath], bool],
    ) -> Experiment:
        """Sets what a recipe has fitted to the data. A run that goes on keeps its own values."""
        tree, stored = experiment.to_tree(), self._stored_tree(experiment)
        lengths = [("train", name) for name in TrainConfig.alternatives]
        for name, value in values.items():
            key = tuple(name.split("."))
            if is_stated(key) or (key in lengths and any(map(is_stated, lengths))):
                continue
            if not stored:
                functools.reduce(dict.__getitem__, key[:-1], tree)[key[-1]] = value
                continue
            for each in lengths if key in lengths else [key]:
                _copy_setting(stored, tree, each)
        return validate(Document(tree, {(): "config"}), Experiment)

    def _with_stored_defaults(
        self, experiment: Experiment, is_stated: Callable[[KeyPath], bool]
    ) -> Experiment:
        """Lets the command that began a run resume or branch it, though defaults have changed."""
        if not (stored := self._stored_tree(experiment)):
            return experiment
        names: tuple[str, ...] = _CHANGED_DEFAULTS
        if not self.membership.is_migrated:
            # Features without a target are from before dates, lists and unique ids had roles.
            features = stored["task"].get("features")
            if not isinstance(features, dict) or features.get("target", True):
                return experiment
            names = ("task.features",)
        tree = experiment.to_tree()
        for key in (tuple(name.split(".")) for name in names):
            if not is_stated(key):
                _copy_setting(stored, tree, key)
        return validate(Document(tree, {(): "config"}), Experiment)

    def _stored_tree(self, experiment: Experiment) -> dict[str, Any] | None:
        """Returns the continued run's config, unless the task or a branch's data is another."""
        if not self.continued:
            return None
        config = self.continued.config
        if self.continued.is_branch and config.data.train != experiment.data.train:
            return None
        return config.to_tree() if config.task.type_name() == experiment.task.type_name() else None


def _copy_setting(source: Any, target: Any, key: KeyPath) -> None:
    if isinstance(source, dict) and isinstance(target, dict) and key[0] in source:
        if len(key) == 1:
            target[key[0]] = source[key[0]]
        else:
            _copy_setting(source[key[0]], target.get(key[0]), key[1:])
