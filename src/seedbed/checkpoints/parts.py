"""One part of a checkpoint on a local disk: an Orbax checkpoint that one host wrote by itself.

Orbax's own protocol for several hosts would need each of them to reach the same folder through
Orbax, and leaves the others at a barrier when one fails. So the hosts' parts are independent.
"""

import asyncio
import contextlib
import functools
import re
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tensorstore as ts
from flax.traverse_util import unflatten_dict

from seedbed.checkpoints.regions import Index
from seedbed.logs import leaving_logging_unconfigured, quiet_libraries
from seedbed.storage import durable

with quiet_libraries(), leaving_logging_unconfigured():  # Orbax logs as it is imported.
    import orbax.checkpoint as ocp


@leaving_logging_unconfigured()
def write(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes arrays, by slash-joined name, into a new folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # If one write fails inside Orbax, its other writes print pages of tracebacks.
    durable.require_room(folder.parent, sum(x.nbytes + 2048 for x in arrays.values()) + 16384)
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        _signal_within_this_process()
    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = ocp.PyTreeCheckpointHandler(
        multiprocessing_options=alone,
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, _AnyHostsNumpyHandler()),
            (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),  # Or else Orbax warns.
        ),
        use_ocdbt=True,
        use_zarr3=False,
        use_compression=False,  # Weights hardly compress, and trying takes the cores from training.
    )
    with (
        _plainly_named(folder.parent) as parent,
        ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
    ):
        checkpointer.save(parent / folder.name, unflatten_dict(dict(arrays), sep="/"))


@functools.cache
def _signal_within_this_process() -> None:
    """Lets Orbax write on a TPU pod, whose hosts have no coordinator.

    Orbax refuses to pass signals between its threads in memory when there are several hosts,
    although no other host takes part in this write. It has no option for that.
    """
    from orbax.checkpoint._src.futures import signaling_client

    client = signaling_client.ThreadSafeKeyValueSignalingClient()
    signaling_client.get_signaling_client = functools.cache(lambda: client)


class PartReader:
    """Reads slices of a part's arrays with TensorStore, in which Orbax stores them.

    Orbax itself restores only whole NumPy arrays, and must be told which process it runs in.
    """

    def __init__(self, folder: Path) -> None:
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        files = {"driver": "file", "path": f"{stack.enter_context(_plainly_named(folder))}/"}
        # The cache keeps the index of the arrays, and none of their values.
        index_cache = {"total_bytes_limit": 2**24}
        spec = {"driver": "ocdbt", "base": files, "cache_pool": index_cache}
        self._store = ts.KvStore.open(spec).result()

    def read(self, name: str, index: Index) -> np.ndarray:
        """Returns `array[index]`. It raises ValueError if the files are gone."""
        spec = {"driver": "zarr", "fill_missing_data_reads": False}
        place = self._store / f"{name.replace('/', '.')}/"
        array = ts.open(spec, kvstore=place, read=True).result()
        return np.asarray(array[index].read().result())


class _AnyHostsNumpyHandler(ocp.type_handlers.NumpyHandler):  # type: ignore[misc]
    """Writes NumPy arrays on any host. Orbax's handler silently skips them on all but the first."""

    async def serialize(
        self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
    ) -> list[Any]:
        transaction = ts.Transaction()  # Otherwise the index is rewritten for every few arrays.

        async def add(value: np.ndarray, info: Any) -> None:
            spec = ocp.type_handlers.get_json_tspec_write(
                info,
                use_ocdbt=True,
                global_shape=value.shape,
                local_shape=value.shape,
                dtype=value.dtype,
                process_index=jax.process_index(),
            )
            array = await ts.open(
                spec, create=True, open=True, context=info.ts_context, transaction=transaction
            )
            await array.write(value, can_reference_source_data_indefinitely=True)

        await asyncio.gather(*map(add, values, infos))
        await transaction.commit_async()
        return []


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """Yields a path to the folder that has only plain characters.

    Orbax takes a name such as run[1] for a pattern, and TensorStore a backslash for a slash.
    """
    folder = folder.resolve()
    if re.fullmatch(r"[\w ./:-]+", folder.as_posix(), re.ASCII):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, "checkpoint")
        link.symlink_to(folder)
        yield link
