import json

import pytest

from seedbed.errors import ConfigError, InputError, RunInterruptedError
from seedbed.experiment.folder import RunInUseError
from seedbed.launch import error_event, error_of


@pytest.mark.parametrize(
    ("raised", "kind", "code"),
    [
        (RunInUseError, InputError, 2),
        (ConfigError, ConfigError, 2),
        (RunInterruptedError, RunInterruptedError, 75),
    ],
)
def test_a_workers_error_keeps_its_exit_code(raised, kind, code):
    received = error_of(json.loads(json.dumps(error_event(raised("why")))))
    assert (type(received), received.exit_code, str(received)) == (kind, code, "why")
