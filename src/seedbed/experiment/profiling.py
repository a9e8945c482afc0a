"""Profiler traces of chosen steps."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax
import pydantic

from seedbed.config import Config, setting
from seedbed.storage import Location
from seedbed.storage.location import files_in, upload

logger = logging.getLogger(__name__)


class ProfileConfig(Config):
    """Chooses the steps and processes that the profiler traces."""

    steps: tuple[pydantic.PositiveInt, ...] = setting(
        "The steps to trace into `RUN/profile`. The first step is 1.", default=()
    )
    processes: tuple[pydantic.NonNegativeInt, ...] = setting(
        "The processes that trace.", default=(0,), min_length=1
    )

    def inert_settings(self) -> dict[str, str]:
        return {} if self.steps else {"processes": "no steps are listed"}


@contextlib.contextmanager
def tracing(config: ProfileConfig, step: int, process: int, run: Location) -> Iterator[None]:
    """Traces the block into the run's folder, if the config names this step and process."""
    if step not in config.steps or process not in config.processes:
        yield
        return
    folder = run / "profile" / f"step-{step}" / f"process-{process}"
    with tempfile.TemporaryDirectory() as scratch:
        local = folder if isinstance(folder, Path) else Path(scratch)
        with jax.profiler.trace(str(local), create_perfetto_trace=True):
            yield
        if local is not folder:
            upload(local, folder, files_in(local))
    logger.info("Step %d is traced in %s.", step, folder)
