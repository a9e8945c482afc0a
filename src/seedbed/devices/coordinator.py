"""JAX's coordinator, through which the processes meet and talk before their devices start."""

import itertools
import json
import logging
import os
import threading
import time
from concurrent import futures
from typing import Any

import jax
from jax._src import distributed  # JAX has no public name for its key-value store.

from seedbed.devices.cluster import COORDINATOR, Membership
from seedbed.errors import RunError

logger = logging.getLogger(__name__)

SECONDS_TO_MEET = 300
SECONDS_BETWEEN_REMINDERS = 20
_HEARTBEAT_TIMEOUT_SECONDS = 60
_exchanges = itertools.count()


def connect(member: Membership) -> None:
    """Waits for all processes to arrive, and says so if that takes long."""
    # This service would intercept SIGTERM, and the loop already agrees on when to stop.
    jax.config.update("jax_enable_preemption_service", False)
    connected: futures.Future[None] = futures.Future()

    def initialize() -> None:
        try:
            jax.distributed.initialize(
                member.coordinator,
                member.processes,
                member.process,
                cluster_detection_method="deactivate",
                # At its own deadline JAX aborts the process, so ours comes first.
                initialization_timeout=SECONDS_TO_MEET + 60,
                coordinator_bind_address=member.coordinator if member.is_local else None,
                heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
            )
        except BaseException as error:
            connected.set_exception(error)
        else:
            connected.set_result(None)

    # JAX waits in native code, where neither a message nor Ctrl-C would get through.
    threading.Thread(target=initialize, name="seedbed-connect", daemon=True).start()
    who = f"Process {member.process} of {member.processes}"
    started = time.monotonic()
    while not futures.wait([connected], SECONDS_BETWEEN_REMINDERS).done:
        waited = time.monotonic() - started
        wait = f"{who} has waited {waited:.0f} s for the others at {member.coordinator}"
        if waited >= SECONDS_TO_MEET:
            raise RunError(f"{wait}, and gives up. {_advice()}")
        logger.warning("%s.", wait)
    connected.result()


def exchange(message: Any) -> list[Any]:
    """Returns every process's JSON-serialisable message. It compiles nothing and needs no device.

    The order is that of the coordinator's process ids. Every process must call it.
    """
    state, folder = distributed.global_state, f"seedbed/{next(_exchanges)}"
    assert state.client
    state.client.key_value_set(f"{folder}/{state.process_id:09}", json.dumps(message))
    state.client.wait_at_barrier(folder, 1000 * SECONDS_TO_MEET)
    return [json.loads(text) for _, text in sorted(state.client.key_value_dir_get(folder))]


def _advice() -> str:
    advice = (
        "Check that all of them have started and can reach that address, or set "
        f"{COORDINATOR} to another host:port of process 0's machine."
    )
    if "SLURM_PTY_PORT" in os.environ:
        advice += " For a shell from `srun --pty`, ask for one task, since only one has the shell."
    return advice
