"""Makes the hosts of a run fail together, and checks that they share its folder."""

import contextlib
import uuid
from collections.abc import Iterator

from seedbed.checkpoints.layout import DamagedCheckpointError
from seedbed.devices.hosts import Hosts
from seedbed.errors import InputError, PeerLostError, RunError, SeedbedError, explained
from seedbed.storage import Location, write_text
from seedbed.storage.location import delete

# Damage comes last, since a run may skip a damaged checkpoint but must stop for the others.
_BY_PRECEDENCE = (InputError, RunError, DamagedCheckpointError)


@contextlib.contextmanager
def failing_together(hosts: Hosts) -> Iterator[None]:
    """Raises the same error on every host if the block fails on any. Every host must enter it."""
    if hosts.count == 1:
        yield
        return
    own = None
    try:
        yield
    except Exception as error:
        known = explained(error)
        if known is None or isinstance(known, PeerLostError):
            raise
        ranks = [rank for rank, kind in enumerate(_BY_PRECEDENCE) if isinstance(known, kind)]
        own = [max(ranks, default=1), str(known)]
    if failures := [failure for failure in hosts.share(own) if failure]:
        rank, message = min(failures)
        raise _on_all_hosts(_BY_PRECEDENCE[rank](message))


def require_shared(folder: Location, hosts: Hosts) -> None:
    """Refuses a folder in which some host does not see what the lead writes."""
    if hosts.count == 1:
        return
    probe = folder / hosts.from_lead(f".shared-{uuid.uuid4().hex}")
    try:
        with failing_together(hosts):
            if hosts.is_lead:
                write_text(probe, "")
        with failing_together(hosts):
            if not probe.exists():
                raise InputError(
                    f"{folder}: process {hosts.index} cannot see what process 0 writes there. "
                    "Every host saves its own shards, so put the run folder on a file system that "
                    "all hosts share, or in an object store."
                )
    finally:
        if hosts.is_lead:
            delete(folder, [probe.name])


def _on_all_hosts(error: SeedbedError) -> SeedbedError:
    error.on_all_hosts = True
    return error
