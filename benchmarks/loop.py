"""Measures how busy the training loop keeps an accelerator, with a stand-in for one.

python benchmarks/loop.py              # one host, then two on loopback

The stand-in takes 20 ms for a step and 10 ms to receive a batch, and it runs its queue in order, as
a GPU's stream does. Everything else is the real loop, with its loader, log and exchanges between
hosts. A loop that takes turns with the device reaches 0.67 of the bare step's rate at best.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import seedbed
from seedbed.devices.hosts import Hosts
from seedbed.devices.pending import Pending
from seedbed.training.dispatch import CompiledStep

STEP_SECONDS = 0.020
TRANSFER_SECONDS = 0.010
WARM_UP_STEPS = 20
# The real step only supplies plausible results, so it is as small as can be.
TINY_MODEL = ("task.backbone.blocks=[1]", "task.backbone.width=4", "train.batch_size=4")


class StandInDevice:
    """Repeats the first step's results, and delays every result until its turn in a queue."""

    def __init__(self):
        self.busy_until = 0.0
        self.metrics = None

    def wait(self, until=None):
        time.sleep(max((until or self.busy_until) - time.perf_counter(), 0))

    def installed(self):
        device = self
        place, launch, share = CompiledStep.place, CompiledStep.launch, Hosts.share
        create, result = Pending.__init__, Pending.result

        def slow_place(step, batch):
            time.sleep(TRANSFER_SECONDS)
            return place(step, batch)

        def queued_launch(step, state, placed, *others):
            start = max(device.busy_until, time.perf_counter())
            device.busy_until = start + STEP_SECONDS * len(placed)
            # The CPU would take the real step on this thread, so only the first is computed.
            if device.metrics is None:
                state, pending = launch(step, state, placed, *others)
                device.metrics = result(pending)
            return state, Pending(device.metrics)

        def queued_share(hosts, message):
            if hosts.count > 1:
                device.wait()  # An exchange runs on the device, behind the queued steps.
            return share(hosts, message)

        def queued_create(pending, arrays):
            create(pending, arrays)
            pending.ready_at = device.busy_until

        def delayed_result(pending):
            device.wait(pending.ready_at)
            return result(pending)

        return [
            mock.patch.multiple(CompiledStep, place=slow_place, launch=queued_launch),
            mock.patch.object(Hosts, "share", queued_share),
            mock.patch.multiple(
                Pending,
                __init__=queued_create,
                result=delayed_result,
                is_ready=lambda pending: time.perf_counter() >= pending.ready_at,
            ),
        ]


def share_of_the_bare_rate(folder, steps, log_every):
    """Trains in this process, which may be one host of several."""
    for patch in StandInDevice().installed():
        patch.start()
    ended = []
    settings = (f"train.steps={steps}", f"log.every={log_every}", "eval.every=null")
    seedbed.train(
        "digits",
        *TINY_MODEL,
        *settings,
        "checkpoint.every=null",
        out=folder,
        on_step=lambda _: ended.append(time.perf_counter()),
    )
    timed = ended[WARM_UP_STEPS:]
    return STEP_SECONDS * (len(timed) - 1) / (timed[-1] - timed[0]) if timed else None


def measure(hosts, steps, log_every):
    """Starts a process for each host, and returns the lead's result."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--host-of", str(Path(folder, "run"))]
        command += ["--steps", str(steps), "--log-every", str(log_every)]
        cluster = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{port}", "JAX_NUM_PROCESSES": str(hosts)}
        processes = [
            subprocess.Popen(
                command,
                env=os.environ | cluster | {"JAX_PROCESS_ID": str(index), "JAX_PLATFORMS": "cpu"},
                stdout=subprocess.PIPE,
            )
            for index in range(hosts)
        ]
        outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit("A host has failed.")
    return round(json.loads(outputs[0].splitlines()[-1]), 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--log-every", type=int, default=10)
    parser.add_argument("--host-of", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.host_of:
        print(json.dumps(share_of_the_bare_rate(options.host_of, options.steps, options.log_every)))
        return
    for hosts in (1, 2):
        share = measure(hosts, options.steps, options.log_every)
        print(json.dumps({"hosts": hosts, "share of the bare step's rate": share}))


if __name__ == "__main__":
    main()
