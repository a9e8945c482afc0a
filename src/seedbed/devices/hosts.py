"""The processes of one run, and the messages that they exchange outside the train step."""

import collections
import contextlib
import dataclasses
import functools
import json
import logging
import os
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from seedbed.devices import coordinator, runtime
from seedbed.devices.cluster import membership
from seedbed.devices.gpu_shares import GpuShare, GpuView, own_view, share_of
from seedbed.devices.pending import Pending
from seedbed.errors import InputError, SeedbedError
from seedbed.plurals import counted

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Hosts:
    """This process among those of a run. Every host must make the same calls in the same order."""

    index: int = 0
    count: int = 1
    on_same_cores: int = dataclasses.field(default=1, compare=False)
    """The number of hosts that have the same machine and cores as this one, itself included."""

    @property
    def is_lead(self) -> bool:
        """Whether this is the lead host, which alone writes the run's log and status."""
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
    """Joins the cluster that the environment names, if any. Call before JAX finds its devices.

    The hosts of a TPU pod need no coordinator, since the TPU runtime connects them.
    """
    gpu_share = None
    if not jax.distributed.is_initialized() and (member := membership(os.environ)):
        coordinator.connect(member)
        gpu_share = _take_own_gpus(member.process)
    runtime.configure()
    hosts = Hosts(jax.process_index(), jax.process_count())
    if gpu_share and jax.default_backend() == "gpu":
        _check_gpu_share(gpu_share)
    if hosts.count > 1:
        _require_equal_devices()
        _drop_an_unsafe_compilation_cache(hosts)
        with runtime.silencing(runtime.STANDARD_OUTPUT):  # Gloo announces its connections there.
            # Connecting has a short timeout, so it is done while the hosts are still in sync.
            places = hosts.share(_place())
        hosts = dataclasses.replace(hosts, on_same_cores=places.count(places[hosts.index]))
    if not hosts.is_lead:
        logging.getLogger("seedbed").setLevel(logging.ERROR)  # Only the lead logs progress.
    return hosts


def _take_own_gpus(process: int) -> GpuShare:
    """Limits JAX to this process's share of the GPUs that it sees."""
    views = [GpuView(*view) for view in coordinator.exchange(own_view(os.environ))]
    share = share_of(process, views)
    if share.devices:
        for option in ("jax_cuda_visible_devices", "jax_rocm_visible_devices"):
            jax.config.update(option, ",".join(map(str, share.devices)))
    return share


def _check_gpu_share(share: GpuShare) -> None:
    gpus = counted(share.gpus, "GPU")
    crowd = f"{share.processes} processes on {socket.gethostname()} share {gpus}"
    if 0 < share.gpus < share.processes:
        raise InputError(f"{crowd}, and each needs its own. Start fewer, or ask for more GPUs.")
    if share.devices and share.devices.start == 0 and (idle := share.gpus % share.processes):
        logger.warning("%s, so %d stay idle. Start a number that divides them.", crowd, idle)


def _require_equal_devices() -> None:
    counts = collections.Counter(device.process_index for device in jax.devices())
    for process, count in sorted(counts.items()):
        if count != counts[0]:
            error = InputError(
                f"Every process needs the same number of devices, but process 0 has {counts[0]} "
                f"and process {process} has {count}. Ask for as many on each machine, as with "
                "--gpus-per-node, or start one process for each GPU."
            )
            error.on_all_hosts = True
            raise error


def _drop_an_unsafe_compilation_cache(hosts: Hosts) -> None:
    """Turns the cache off where it could make the hosts wait for each other for ever.

    This must precede the first compilation, at which JAX decides whether to use a cache.
    """
    # Loaded from the cache, a CPU program may start the exchanges inside its loops in another
    # order than the other hosts' do.
    is_safe = jax.default_backend() != "cpu"
    if jax.default_backend() == "gpu" and jax.distributed.is_initialized():
        # Only process 0 writes the cache. If it alone found a step there, the others would wait
        # for its share of the autotuning.
        is_safe = _all_see_the_compilation_cache(hosts)
    if not is_safe:
        jax.config.update("jax_enable_compilation_cache", False)


def _all_see_the_compilation_cache(hosts: Hosts) -> bool:
    options = jax.config.values
    folder = options["jax_enable_compilation_cache"] and options["jax_compilation_cache_dir"]
    proposals = coordinator.exchange([str(folder or ""), f".shared-{uuid.uuid4().hex}"])
    folders = {name for name, _ in proposals}
    if folders == {""} or (len(folders) == 1 and "://" in str(folder)):
        return True
    probe = Path(folder or "", proposals[0][1])
    if folder and hosts.is_lead:
        with contextlib.suppress(OSError):
            probe.parent.mkdir(parents=True, exist_ok=True)
            probe.touch()
    coordinator.exchange(None)
    seen = coordinator.exchange(bool(folder) and os.path.exists(probe))
    if hosts.is_lead:
        with contextlib.suppress(OSError):
            probe.unlink()
        if not all(seen):
            logger.warning(
                "Compiled code is not cached, since process %d does not see what process 0 writes "
                "to the cache. Set JAX_COMPILATION_CACHE_DIR to a folder that all hosts share.",
                seen.index(False),
            )
    return all(seen)


def _place() -> str:
    """Names this process's machine and the cores that it may use."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return f"{socket.gethostname()} {cores}"
