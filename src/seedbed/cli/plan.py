"""Prints what `seedbed check --on` adds to the report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.filesize import decimal

from seedbed.cli.tables import print_table
from seedbed.scores import to_json

if TYPE_CHECKING:
    from seedbed.training.plan import Plan


def print_plan(plan: Plan, needed: int) -> None:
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
    known = f"{plan.longest_loop:,} iterations" if plan.longest_loop else "none"
    if not plan.data_dependent_loops:
        return known
    return f"{known}, apart from {plan.data_dependent_loops} whose length depends on the data"


def _step_time(plan: Plan) -> str:
    times = {part: f"{1000 * x:,.4g} ms" for part, x in plan.estimated_seconds.items()}
    bound = times.pop("step")
    parts = ", ".join(f"{part} {time}" for part, time in times.items())
    return f"at least {bound}, a roofline estimate ({parts})"
