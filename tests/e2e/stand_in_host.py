"""One of two CPU processes that behave as the hosts of a TPU pod or of a GPU cluster do.

python stand_in_host.py pod ARGUMENT...    runs Seedbed's command line
python stand_in_host.py gpus               joins, and prints its GPUs and whether it caches code
"""

import atexit
import json
import os
import sys
from unittest import mock

import jax
from jax._src import distributed

from seedbed.cli import main
from seedbed.devices import cluster
from seedbed.devices.hosts import join


def as_a_host_of_a_pod():
    """There the backend knows every host, while `jax.distributed` has never been started."""
    join()
    state = distributed.global_state
    atexit.register(vars(state).update, dict(vars(state)))  # So that JAX can shut it down.
    vars(state).clear()
    for name in (cluster.COORDINATOR, cluster.COUNT, cluster.INDEX):
        del os.environ[name]
    assert (jax.distributed.is_initialized(), state.process_id) == (False, 0)
    main()


def as_a_host_with_gpus():
    with mock.patch.object(jax, "default_backend", return_value="gpu"):
        join()
    names = ("jax_cuda_visible_devices", "jax_enable_compilation_cache")
    print(json.dumps([jax.config.values[name] for name in names]))


if __name__ == "__main__":
    {"pod": as_a_host_of_a_pod, "gpus": as_a_host_with_gpus}[sys.argv.pop(1)]()
