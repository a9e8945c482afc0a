"""Where a step of one speed case spends its time on a CPU, by kernel or by kind of operation.

python benchmarks/profile_step.py NAME [--shape N] [--top N]
"""

import argparse
import collections
import itertools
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
    "XLA's matmuls": "dot|conv(?!ert)",
    "sorts": "sort|top",
    "scatters and gathers": "scatter|gather",
    "reductions": "reduce",
    "copies": r"^(wrapped_|bitcast_)?(copy|transpose|concatenate)",
    "the host": "between steps",
    "elementwise": "",
}


def seconds_by_operation(take, operations) -> collections.Counter:
    """Gives each operation the time until the next begins, since it may go on in other threads."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(STEPS):
                take()
                with jax.profiler.TraceAnnotation("between steps"):
                    pass
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    events = [x for plane in trace.planes for line in plane.lines for x in line.events]
    names = {*operations, "between steps"}
    starts = sorted((x.start_ns, x.name) for x in events if x.name in names)
    found = collections.Counter()
    for (start, name), (end, _) in itertools.pairwise(starts):
        found[name] += (end - start) / 1e9 / STEPS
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
    found = seconds_by_operation(take, lines)
    by_kind, alike = collections.Counter(), collections.defaultdict(list)
    for name, spent in found.items():
        line = lines.get(name, "")
        source = "".join(re.findall(r'op_name="([^"]*)"', line))
        kernel = "".join(re.findall(r'kernel = \\?"(\w+)', line))
        label = source.rpartition("/")[2] if name.startswith("ynn") else name
        kinds = (kind for kind, pattern in KINDS.items() if re.search(pattern, label))
        by_kind[kernel or next(kinds)] += spent
        flops = int("".join(re.findall(r"flops = (\d+)", line)) or 0)
        operation = kernel or f"{name.partition('.')[0]} {source[-50:]}"
        alike[f"{operation} {line.partition('{')[0]}", flops].append(spent)
    print(", ".join(f"{kind} {x / by_kind.total():.0%}" for kind, x in by_kind.most_common()))
    for (label, flops), spent in sorted(alike.items(), key=lambda x: -sum(x[1]))[: options.top]:
        rate = f", {flops / statistics.mean(spent) / 1e9:.0f} GFLOP/s" if flops else ""
        print(f"{sum(spent) * 1e3:8.1f} ms  {len(spent):3} x {label}{rate}")


if __name__ == "__main__":
    main()
