"""Prints the report of `seedbed check`, and the plan that `--on` adds to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.filesize import decimal

from seedbed.cli.tables import print_table
from seedbed.plurals import counted
from seedbed.scores import to_json

if TYPE_CHECKING:
    from seedbed.training.check import CheckReport
    from seedbed.training.plan import Plan


def print_check(report: CheckReport, as_json: bool) -> None:
    """Prints the report of `seedbed check`."""
    if as_json:
        print(to_json(report.to_tree()))
        return
    tensors = [
        (name, _shape(each.shape), "frozen" if each.frozen else f"{each.weight_decay:g}")
        for name, each in report.tensors.items()
    ]
    print_table([("Parameter", "Shape", "Decay"), *tensors])
    length = counted(report.steps, "step") if report.steps else "unknown without the data"
    if report.steps_per_epoch:
        length += f", {report.steps_per_epoch:,} per epoch"
    rates, table_rates = (
        "; ".join(f"{rate:.6g} after {done:,}" for done, rate in each.items())
        for each in (report.learning_rate, report.embedding_learning_rate)
    )
    flops = f"{report.flops_per_step / 1e9:,.2f} GFLOPs" if report.flops_per_step else "unknown"
    rows = [("Parameters", f"{report.parameters:,}, of which {report.decayed_parameters:,} decay")]
    if report.frozen_parameters:
        rows.append(("Frozen", f"{report.frozen_parameters:,}"))
    rows += [
        ("Buffers", f"{report.buffers:,}"),
        ("Batch", ", ".join(f"{name} {_shape(shape)}" for name, shape in report.batch.items())),
        ("Length", length),
        ("Learning rate", rates or "unknown without the data"),
    ]
    if table_rates:
        rows.append(("For embeddings", table_rates))
    memory = ", ".join(f"{part} {decimal(size)}" for part, size in report.memory_bytes.items())
    print()
    print_table([*rows, ("One step", flops), ("Memory", memory)])
    if report.plan:
        _print_plan(report.plan, report.memory_bytes["total"])


def _print_plan(plan: Plan, needed: int) -> None:
    """Prints the plan of a step that needs `needed` bytes on each device."""
    mesh = " x ".join(f"{axis} {size}" for axis, size in plan.mesh.items())
    verdict = "yes" if plan.fits else "no"
    usable = decimal(plan.memory_limit_bytes)
    print()
    print_table(
        [
            ("Compiled for", f"{plan.devices} x {plan.chip}, as {mesh}; nothing was run"),
            (
                "Fits",
                f"{verdict}: about {decimal(needed)} of memory per device, of {usable} usable",
            ),
            ("With --fit", _fit(plan)),
            ("Communication", _communication(plan)),
            ("Longest loop", _loops(plan)),
            ("Step time", _step_time(plan)),
        ]
    )


def _fit(plan: Plan) -> str:
    if plan.fit is None:
        return "nothing fits; use more devices with mesh.fully_sharded=true, or a smaller model"
    return " ".join(f"{key}={to_json(value)}" for key, value in plan.fit.items()) or "no change"


def _communication(plan: Plan) -> str:
    kinds = [
        f"{total['count']:,} {kind} ({decimal(total['bytes'])})"
        for kind, total in plan.collectives.items()
    ]
    return f"{', '.join(kinds)}, per device and step" if kinds else "none"


def _loops(plan: Plan) -> str:
    known = counted(plan.longest_loop, "iteration") if plan.longest_loop else "none"
    if not plan.data_dependent_loops:
        return known
    return f"{known}, apart from {plan.data_dependent_loops} whose length depends on the data"


def _step_time(plan: Plan) -> str:
    times = {part: f"{1000 * x:,.4g} ms" for part, x in plan.estimated_seconds.items()}
    bound = times.pop("step")
    parts = ", ".join(f"{part} {time}" for part, time in times.items())
    return f"at least {bound}, a roofline estimate ({parts})"


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
