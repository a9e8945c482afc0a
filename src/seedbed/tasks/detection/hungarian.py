"""Solves the linear assignment problem inside a compiled step, for padded sets of objects.

`optax.assignment` does not serve here: it searches for the padding too, scatters inside its loops,
and never returns if a cost is NaN. This solver adds one object at a time along a shortest
augmenting path (Crouse, 2016), and updates its vectors only by whole-array selections.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from seedbed.nn.ops.local import per_example

UNMATCHED = -1

_MAX_COST = 1e20
"""Costs are clipped to this magnitude, so that no sum along a path overflows float32."""


class _Search(NamedTuple):
    """The state of Dijkstra's search from a new object to the nearest free query."""

    distances: Array
    previous: Array
    """For each query, the one before it on its shortest path, or -1 if that path starts there."""
    is_settled: Array
    query: Array
    """The query that was settled last."""


def assign(
    costs: Float[Array, "objects queries"], is_real: Bool[Array, " objects"]
) -> Int[Array, " queries"]:
    """Gives each real object a query of its own, at the least total cost.

    Returns each query's object, or `UNMATCHED`. A pair whose cost is not finite is chosen only if
    there is no other way. The work depends on the real objects alone, and is at most one search
    step for each pair of them.
    """
    objects, queries = costs.shape
    if objects > queries:
        raise ValueError(f"{objects} objects cannot each have one of {queries} queries.")
    costs = _made_finite(lax.stop_gradient(costs).astype(jnp.float32), is_real)

    def add_object(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        is_waiting, owners, prices = state
        new = is_waiting.argmax()
        search = _nearest_free_query(costs, new, owners, prices)
        shortfall = search.distances - search.distances[search.query]
        prices += jnp.where(search.is_settled, shortfall, 0)
        is_waiting &= jnp.arange(objects) != new
        return is_waiting, _shifted_along_path(owners, new, search), prices

    start = (is_real, jnp.full(queries, UNMATCHED), jnp.zeros(queries))
    return lax.while_loop(lambda state: state[0].any(), add_object, start)[1]


def assign_batch(
    costs: Float[Array, "batch layers objects queries"], is_real: Bool[Array, "batch objects"]
) -> Int[Array, "batch layers queries"]:
    """Applies `assign` to each image and decoder layer. Each device solves only its own images."""
    return per_example(jax.vmap(assign, (0, None)))(costs, is_real)


def _made_finite(costs: Array, is_real: Array) -> Array:
    """Replaces what is not finite by a cost that outweighs any choice among the others.

    It is no larger than it must be, since it would round away the differences between them.
    """
    is_usable = jnp.isfinite(costs) & is_real[:, None]
    costs = jnp.where(is_usable, jnp.clip(costs, -_MAX_COST, _MAX_COST), 0)
    return jnp.where(is_usable, costs, 2 * is_real.sum() * jnp.abs(costs).max() + 1)


def _nearest_free_query(costs: Array, new: Array, owners: Array, prices: Array) -> _Search:
    """Searches by the costs less the queries' prices, which make every step's length positive."""

    def settle_nearest(distances: Array, previous: Array, is_settled: Array) -> _Search:
        # All distances are finite, so every call settles another query and the search must end.
        query = jnp.where(is_settled, jnp.inf, distances).argmin()
        return _Search(distances, previous, is_settled | (jnp.arange(len(owners)) == query), query)

    def displace_owner(search: _Search) -> _Search:
        reduced = costs[owners[search.query]] - prices
        detours = search.distances[search.query] + (reduced - reduced[search.query])
        is_shorter = (detours < search.distances) & ~search.is_settled
        return settle_nearest(
            jnp.where(is_shorter, detours, search.distances),
            jnp.where(is_shorter, search.query, search.previous),
            search.is_settled,
        )

    start = settle_nearest(
        costs[new] - prices, jnp.full_like(owners, -1), jnp.zeros_like(owners, bool)
    )
    # Under vmap, an image that is finished runs along with the others, and may have no free query.
    return lax.while_loop(
        lambda search: (owners[search.query] != UNMATCHED) & ~search.is_settled.all(),
        displace_owner,
        start,
    )


def _shifted_along_path(owners: Array, new: Array, search: _Search) -> Array:
    """Moves each object on the path one query on, and gives the first query to the new object."""

    def step_back(state: tuple[Array, Array]) -> tuple[Array, Array]:
        shifted, query = state
        previous = search.previous[query]
        owner = jnp.where(previous < 0, new, owners[previous])
        return jnp.where(jnp.arange(len(owners)) == query, owner, shifted), previous

    return lax.while_loop(lambda state: state[1] >= 0, step_back, (owners, search.query))[0]
