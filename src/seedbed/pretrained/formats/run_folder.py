"""A checkpoint of a Seedbed run, written as RUN or RUN:STEP."""

import os
from pathlib import Path
from typing import Self

from seedbed.checkpoints.reading import in_memory
from seedbed.checkpoints.state import weights_in
from seedbed.config.base import Tree
from seedbed.experiment.folder import Origin
from seedbed.experiment.init import HUB_SCHEME
from seedbed.pretrained.formats.stored_task import task_in
from seedbed.pretrained.weights import Pretrained, Shapes, StoredWeights


class RunCheckpoint(StoredWeights):
    """The weights of one step of a run. They are the averaged ones if the run has those."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._folder, self._step = Origin.parse(location)
        self.run_folder = self._folder

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        if location.startswith(HUB_SCHEME):
            return None
        run = cls(location)
        has_checkpoints = os.path.isdir(str(run._folder.checkpoints.folder))
        return run if has_checkpoints and os.path.isfile(str(run._folder.config_file)) else None

    @property
    def task(self) -> Tree:
        return task_in(self._folder.read_config_text(), Path(str(self._folder.path)))

    def read(self, shapes: Shapes, backbone_only: bool = False) -> Pretrained:
        checkpoint = self._folder.read_checkpoint(self._step)
        arrays = in_memory(weights_in(checkpoint.arrays, averaged=True))
        hint = f"Use the model that {self._folder.config_file} describes."
        return Pretrained(arrays, self.task, hint, is_own=True)
