"""`debug`, which explains why a run diverged."""

import logging

from seedbed.config.python_values import Override, override_texts
from seedbed.config.trust import trusting
from seedbed.data.python_data import Data, data_path
from seedbed.debugging.diagnose import diagnose
from seedbed.debugging.diagnosis import Diagnosis
from seedbed.debugging.replay import PastDivergence, Replay
from seedbed.devices import runtime
from seedbed.devices.hosts import ALONE
from seedbed.experiment.folder import RunFolder
from seedbed.experiment.stored_config import refuse_masked_credentials, with_all_types
from seedbed.logs import quiet_libraries
from seedbed.resolve.continuation import Continued
from seedbed.resolve.experiment import resolve
from seedbed.runs.overrides import refuse_unread_overrides
from seedbed.storage import Location
from seedbed.training.changes import changes_since
from seedbed.training.job import Job

logger = logging.getLogger(__name__)


@quiet_libraries()
def debug(
    run: str | Location,
    *overrides: Override,
    data: Data = None,
    trust_code: bool = False,
) -> Diagnosis:
    """Replays the step at which a run diverged, and finds the cause. It changes no file of the run.

    `data` is where the run's data has moved to. Overrides can make the step fit this machine, or
    try a fix.
    """
    folder, texts = RunFolder(run), override_texts(overrides)
    runtime.expect_training()
    with trusting(trust_code):
        stored = folder.read_config()
        past = PastDivergence.of(folder)
        continued = Continued(folder, stored, is_branch=False)
        config = with_all_types(folder.read_model_config())
        experiment, splits = resolve(config, texts, data_path(data), continued=continued)
    refuse_unread_overrides("debug", texts, experiment.task)
    refuse_masked_credentials(experiment.to_tree())
    job = Job(experiment, splits, ALONE)
    if past.checkpoint:
        for change in changes_since(past.checkpoint, stored, job).significant:
            logger.warning("Changed since the run: %s", change)
    return diagnose(Replay(job, past))
