"""Keeps the work on an example on the device that holds it, where the compiler would not.

JAX records in an array's type the mesh that it is on, so a model passes none. The mesh's first axis
splits the batch.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec


def is_split(arrays: Any) -> bool:
    """Returns whether these traced arrays belong to a batch that is split over devices."""
    return _splitting_mesh(arrays) is not None


def per_example(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `jax.vmap(function)`, computed by each device for its own examples.

    Under a plain `vmap`, devices gather the batch for `top_k`, and agree on every iteration of a
    loop whose length depends on the data.
    """
    return on_own_examples(jax.vmap(function))


def on_own_examples(
    function: Callable[..., Any], heads_axis: int | None = None
) -> Callable[..., Any]:
    """Returns a form of a function of batches that each device applies to its own examples.

    If the function also treats the slices of `heads_axis` separately, devices may split those too.
    """

    def on_each_device(*batches: Any) -> Any:
        mesh = _splitting_mesh(batches)
        if mesh is None:
            return function(*batches)
        shape = jax.tree.leaves(batches)[0].shape
        axes = [mesh.axis_names[0]]
        if heads_axis and len(mesh.shape) > 1 and shape[heads_axis] % mesh.axis_sizes[1] == 0:
            axes += [*[None] * (heads_axis - 1), mesh.axis_names[1]]
        spec = PartitionSpec(*axes)
        mapped = jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        fill = functools.partial(_with_last_repeated, count=-shape[0] % mesh.axis_sizes[0])
        return jax.tree.map(lambda x: x[: shape[0]], mapped(*jax.tree.map(fill, batches)))

    return on_each_device


def _splitting_mesh(arrays: Any) -> Any:
    meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arrays))
    return next((mesh for mesh in meshes if mesh.size > 1 and not mesh.manual_axes), None)


def _with_last_repeated(x: Array, count: int) -> Array:
    return jnp.concatenate([x, *[x[-1:]] * count]) if count else x
