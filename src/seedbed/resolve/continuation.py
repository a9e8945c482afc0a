"""What a run takes over from the one that it resumes, branches from or takes its weights from."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from seedbed.config.validation import validate
from seedbed.config.yaml_io import Document
from seedbed.data.membership import Membership
from seedbed.data.splits import Splits
from seedbed.errors import InputError
from seedbed.experiment.config import Experiment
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

    def _with_stored_defaults(
        self, experiment: Experiment, is_stated: Callable[[KeyPath], bool]
    ) -> Experiment:
        """Lets the command that began a run resume or branch it, though defaults have changed."""
        if not self.continued or not self.membership.is_migrated:
            return experiment
        if self.continued.is_branch and self.continued.config.data.train != experiment.data.train:
            return experiment
        stored, tree = self.continued.config.to_tree(), experiment.to_tree()
        if stored["task"]["type"] != tree["task"]["type"]:
            return experiment
        for key in (tuple(name.split(".")) for name in _CHANGED_DEFAULTS):
            if not is_stated(key):
                _copy_setting(stored, tree, key)
        return validate(Document(tree, {(): "config"}), Experiment)


def _copy_setting(source: Any, target: Any, key: KeyPath) -> None:
    if isinstance(source, dict) and isinstance(target, dict) and key[0] in source:
        if len(key) == 1:
            target[key[0]] = source[key[0]]
        else:
            _copy_setting(source[key[0]], target.get(key[0]), key[1:])
