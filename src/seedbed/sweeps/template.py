"""The part of a sweep's command that every trial shares, from which their jobs are made."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence

from seedbed.api.preparing import imported_for_training
from seedbed.api.training import TrainRequest, prepare_job
from seedbed.config.trust import trusting
from seedbed.devices.hosts import ALONE
from seedbed.errors import ConfigError
from seedbed.experiment.config import Experiment
from seedbed.experiment.folder import RunFolder
from seedbed.importers.translate import ImportOptions
from seedbed.resolve.experiment import load_config, resolve
from seedbed.resolve.reading import ConfigLike
from seedbed.sweeps.axes import as_overrides
from seedbed.training.job import Job


@dataclasses.dataclass(frozen=True)
class Template:
    """A `train` command that lacks only the swept values."""

    config: ConfigLike
    overrides: Sequence[str]
    data: str | None
    options: ImportOptions
    fit: bool
    rescale: bool
    trust_code: bool

    def job(self, values: Mapping[str, str], folder: RunFolder, previous: Job | None) -> Job:
        """Prepares a run exactly as `train` would, with the compiled code of `previous`."""
        with quietly():
            config, overrides = self.imported(values)
        request = TrainRequest(
            overrides,
            str(folder.path),
            self.data,
            fit=self.fit,
            rescale=self.rescale,
            trust_code=self.trust_code,
        )
        return prepare_job(config, request, folder, ALONE, previous)

    def check(self, values: Mapping[str, str]) -> Experiment:
        """Returns the config with these values, or raises a `ConfigError`."""
        with quietly(), trusting(self.trust_code):
            config, overrides = self.imported(values)
            try:
                return load_config(config, overrides)
            except ConfigError:
                if self.data is None:
                    raise
                return resolve(config, overrides, self.data)[0]  # The data may mend it.

    def imported(self, values: Mapping[str, str]) -> tuple[ConfigLike, Sequence[str]]:
        """Returns the config and all the overrides in Seedbed's own terms."""
        given = [*self.overrides, *as_overrides(values)]
        with trusting(self.trust_code):
            return imported_for_training(self.config, given, self.options, self.rescale)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drops the messages of work that is repeated for each trial."""
    logger = logging.getLogger("seedbed")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
