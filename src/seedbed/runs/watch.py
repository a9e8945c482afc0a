"""Follows a run that is still training."""

import logging
import time
from collections.abc import Iterator, Sequence

from seedbed.checkpoints.layout import DamagedCheckpointError
from seedbed.errors import RunError
from seedbed.experiment.folder import RunFolder
from seedbed.runs.run import Run
from seedbed.runs.sources import Weights
from seedbed.storage import Location, is_remote

logger = logging.getLogger(__name__)


def follow(
    path: str | Location,
    overrides: Sequence[str],
    weights: Weights | None,
    timeout: float,
    trust_code: bool = False,
) -> Iterator[Run]:
    """Yields the run at each checkpoint, until it ends or none comes for `timeout` seconds."""
    folder, run = RunFolder(path), None
    seen: set[int] = set()
    deadline = time.monotonic() + timeout
    while True:
        # Read first, so that a last checkpoint cannot slip in between the two.
        is_finished = folder.read_status().get("state") == "finished"
        if fresh := [step for step in folder.checkpoints.steps() if step not in seen]:
            seen.add(step := fresh[0])
            try:
                if run:
                    run = run.at(step)
                else:
                    run = Run(path, overrides, step, weights, trust_code=trust_code)
            except Exception as error:
                if step not in folder.checkpoints.steps():
                    logger.info("Step %d was removed before it could be scored.", step)
                elif isinstance(error, DamagedCheckpointError):
                    logger.warning("%s. It is passed over.", error)
                else:
                    raise
            else:
                yield run
            deadline = time.monotonic() + timeout
        elif is_finished or time.monotonic() >= deadline:
            break
        else:
            time.sleep(min(5 if is_remote(folder.path) else 0.2, timeout))
    if run is None:
        raise RunError(f"{folder.path}: no checkpoint came. Check the path, or raise --timeout.")
    if not is_finished:
        logger.warning("No new checkpoint came in %g s, and the run is not finished.", timeout)
