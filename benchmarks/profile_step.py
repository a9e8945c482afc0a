"""Where a step of one speed case spends its time on a CPU, by the kind of compiled operation.

python benchmarks/profile_step.py NAME [--shape N] [--top N]

Run it under `taskset -c 0`: with more cores, operations overlap and wait for each other.
"""

import argparse
import collections
import re
import statistics
import tempfile
import time
from pathlib import Path

import jax
from speed.cases import CASES
from speed.with_seedbed import stepper, train_step_for

from seedbed.training.dispatch import CompiledStep

STEPS = 3
KINDS = {
    "products": "dot|conv(?!ert)",
    "sorts": "sort|top",
    "scatters and gathers": "scatter|gather",
    "reductions": "reduce",
    "copies": r"^(wrapped_|bitcast_)?(copy|transpose|concatenate)",
    "elementwise": "",
}


def seconds_by_operation(take) -> collections.Counter:
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(STEPS):
                take()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    started, found = {}, collections.Counter()
    events = [x for plane in trace.planes for line in plane.lines for x in line.events]
    for event in sorted(events, key=lambda x: x.start_ns):
        # An operation may go on in other threads after its own event, until a second one.
        if event.name.startswith("end: "):
            name = event.name.removeprefix("end: ")
            found[name] += (event.start_ns - started.pop(name, event.start_ns)) / 1e9 / STEPS
        else:
            started[event.name] = event.start_ns
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("name", choices=[name for name, x in CASES.items() if x.ours == "step"])
    parser.add_argument("--shape", type=int, default=0, help="which of the case's shapes")
    parser.add_argument("--top", type=int, default=10, help="how many operations to list")
    options = parser.parse_args()

    train_step = train_step_for(**CASES[options.name].shapes[options.shape])
    compiled = CompiledStep(train_step)
    take, times = stepper(train_step, compiled), []
    for _ in range(2 + STEPS):
        started = time.perf_counter()
        take()
        times.append(time.perf_counter() - started)
    seconds, scratch = statistics.median(times[2:]), compiled.memory()["scratch"] >> 20
    print(
        f"{seconds:.3f} s, {compiled.flops / seconds / 1e9:.0f} GFLOP/s, {scratch} MiB of scratch"
    )

    lines = dict(re.findall(r"%(\S+) = (.*)", compiled._compiled.as_text()))
    found = seconds_by_operation(take)
    # Loops hold other operations, and a plain copy spends its time in a queue.
    found = {x: t for x, t in found.items() if not re.match(r"while|call|cond|copy(\.|$)", x)}
    by_kind = collections.Counter()
    for name, spent in found.items():
        source = "".join(re.findall(r'op_name="[^"]*?([^/"]*)"', lines.get(name, "")))
        label = source if name.startswith("ynn") else name
        by_kind[next(kind for kind, pattern in KINDS.items() if re.search(pattern, label))] += spent
    print(", ".join(f"{kind} {x / by_kind.total():.0%}" for kind, x in by_kind.most_common()))
    alike = collections.defaultdict(list)
    for name, spent in found.items():
        line = lines.get(name, "")
        source = "".join(re.findall(r'op_name="([^"]*)"', line))[-50:]
        alike[f"{name.partition('.')[0]} {line.partition('{')[0]} {source}"].append(spent)
    for label, spent in sorted(alike.items(), key=lambda x: -sum(x[1]))[: options.top]:
        print(f"{sum(spent) * 1e3:8.1f} ms  {len(spent):3} x {label}")


if __name__ == "__main__":
    main()
