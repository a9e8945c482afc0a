"""The processes of one run, and the messages that they exchange outside the train step."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import socket
import sys
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from seedbed.devices import runtime
from seedbed.devices.cluster import membership
from seedbed.devices.pending import Pending
from seedbed.errors import SeedbedError

_HEARTBEAT_TIMEOUT_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Hosts:
    """This process among those of a run. Every host must make the same calls in the same order."""

    index: int = 0
    count: int = 1
    on_same_cores: int = dataclasses.field(default=1, compare=False)
    """The number of hosts that have the same machine and cores as this one, itself included."""

    @property
    def is_lead(self) -> bool:
        """Whether this is the lead host, which alone writes to the run folder."""
        return self.index == 0

    def share(self, message: Any) -> list[Any]:
        """Sends a JSON-serialisable message to all hosts, and returns every host's message.

        When all the messages are None, this costs one small exchange.
        """
        if self.count == 1:
            return [message]
        text = b"" if message is None else json.dumps(message).encode()
        longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
        if not longest:
            return [None] * self.count
        # Each new length needs a compilation, so lengths are rounded up to a power of two.
        padded = text.ljust(max(1 << longest.bit_length(), 1024))
        texts = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
        return [json.loads(each.tobytes().strip() or b"null") for each in texts]

    def poll(self, flag: bool) -> Pending[Any]:
        """Starts to find out whether any host's `flag` is set, and does not wait for the answer.

        The exchange is queued on the devices behind their current work.
        """
        return Pending(_any(_flag_on_own_devices(flag)))

    def from_lead(self, message: Any) -> Any:
        """Returns the lead's `message` on every host."""
        return self.share(message if self.is_lead else None)[0]

    @contextlib.contextmanager
    def leaving_together(self) -> Iterator[None]:
        """Makes each host wait for the others at the end of the block.

        A host that exits takes the others down, so none may leave until the lead has written
        everything.
        """
        try:
            yield
        except SeedbedError as error:
            if error.on_all_hosts:
                self.share(None)
            raise
        self.share(None)


ALONE = Hosts()

_any = jax.jit(jnp.max)


@functools.cache
def _flag_on_own_devices(flag: bool) -> jax.Array:
    """Returns an array with an element on every device, of which this host's hold `flag`."""
    sharding = NamedSharding(Mesh(jax.devices(), ("devices",)), PartitionSpec("devices"))
    return jax.make_array_from_callback(
        (jax.device_count(),), sharding, lambda _: np.array([flag], np.int32)
    )


def join() -> Hosts:
    """Joins the cluster that the environment names, if any. Call before JAX finds its devices."""
    if not jax.distributed.is_initialized() and (member := membership(os.environ)):
        # This service would intercept SIGTERM, and the loop already agrees on when to stop.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(
            member.coordinator,
            member.processes,
            member.process,
            local_device_ids=member.device,
            cluster_detection_method="deactivate",
            coordinator_bind_address=member.coordinator if member.is_local else None,
            heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_SECONDS,
        )
    runtime.configure()
    hosts = Hosts(jax.process_index(), jax.process_count())
    if hosts.count > 1:
        if jax.default_backend() == "cpu":
            # Loaded from the cache, a CPU program may start the exchanges inside its loops in
            # another order than the other hosts' do, and then all of them wait for ever.
            jax.config.update("jax_enable_compilation_cache", False)
        with _without_standard_output():  # Gloo announces its connections there.
            # Connecting has a short timeout, so it is done while the hosts are still in sync.
            places = hosts.share(_place())
        hosts = dataclasses.replace(hosts, on_same_cores=places.count(places[hosts.index]))
    if not hosts.is_lead:
        logging.getLogger("seedbed").setLevel(logging.ERROR)  # Only the lead logs progress.
    return hosts


def _place() -> str:
    """Names this process's machine and the cores that it may use."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return f"{socket.gethostname()} {cores}"


@contextlib.contextmanager
def _without_standard_output() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
