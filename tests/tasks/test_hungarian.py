"""The matcher against SciPy's."""

import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from support import visible_devices

from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.tasks.detection.hungarian import UNMATCHED, assign_batch

COSTS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "ties": lambda rng, shape: rng.integers(0, 3, shape),
    "all equal": lambda rng, shape: np.zeros(shape),
    "queries alike": lambda rng, shape: rng.normal(size=(*shape[:-1], 1)) + rng.random(shape) / 999,
    "objects alike": lambda rng, shape: rng.normal(size=shape[-1]) + rng.random(shape) / 999,
}
solve = jax.jit(assign_batch)


def problems(kind, objects, queries):
    """The padding is anywhere, and its costs are NaN. One image is empty and one is full."""
    rng = np.random.default_rng(0)
    is_real = rng.random((20, objects)) < np.linspace(0, 1, 20)[:, None]
    costs = COSTS[kind](rng, (20, 2, objects, queries))
    return np.where(is_real[:, None, :, None], costs, np.nan).astype(np.float32), is_real


def chosen_costs(costs, is_real):
    """Yields each problem's real rows, and the costs of the pairs that the solver chose."""
    for by_layer, real, found in zip(
        costs, is_real, np.asarray(solve(costs, is_real)), strict=True
    ):
        for matrix, owners in zip(np.float64(by_layer), found, strict=True):
            (queries,) = np.nonzero(owners != UNMATCHED)
            assert sorted(owners[queries]) == list(np.flatnonzero(real))
            yield matrix[real], matrix[owners[queries], queries]


@pytest.mark.parametrize("shape", [(1, 1), (9, 9), (30, 40)])
@pytest.mark.parametrize("kind", COSTS)
def test_the_total_cost_is_the_least(kind, shape):
    for matrix, chosen in chosen_costs(*problems(kind, *shape)):
        assert chosen.sum() == pytest.approx(matrix[linear_sum_assignment(matrix)].sum(), abs=1e-5)


@pytest.mark.parametrize("share", [0.3, 0.8, 1])
def test_costs_that_are_not_finite_are_avoided_as_far_as_possible(share):
    costs, is_real = problems("normal", 9, 9)
    rng = np.random.default_rng(1)
    faults = rng.choice(np.float32([np.nan, np.inf, -np.inf]), costs.shape)
    costs = np.where(rng.random(costs.shape) < share, faults, costs)
    for matrix, chosen in chosen_costs(costs, is_real):
        matrix, chosen = (np.where(np.isfinite(x), x, 1e6) for x in (matrix, chosen))
        assert chosen.sum() == pytest.approx(matrix[linear_sum_assignment(matrix)].sum(), abs=1e-3)


def test_the_largest_finite_costs_do_not_overflow():
    costs, is_real = problems("ties", 9, 9)
    for matrix, chosen in chosen_costs((costs - 1) * np.finfo(np.float32).max, is_real):
        best = matrix[linear_sum_assignment(matrix)]
        assert np.sign(chosen).sum() == np.sign(best).sum()


def test_devices_exchange_nothing_and_nothing_is_scattered():
    costs, is_real = problems("normal", 9, 9)
    with visible_devices(2):
        placed = jax.device_put((costs, is_real), Layout(MeshConfig()).rows)
    program = solve.lower(*placed).compile()
    assert not [x for x in ("all-reduce", "all-gather", " scatter(") if x in program.as_text()]
    np.testing.assert_array_equal(program(*placed), solve(costs, is_real))
