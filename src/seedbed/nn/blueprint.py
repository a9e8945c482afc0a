"""Converts between Flax modules and flat dicts of named arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from flax import nnx

from seedbed.chunked import from_blocks
from seedbed.config.pattern import PathRule, first_match
from seedbed.errors import ConfigError
from seedbed.nn.gathering import Gather, defer
from seedbed.nn.norm import BatchNorm
from seedbed.seeding import generator, key_data

Arrays = dict[str, Any]
"""Arrays by slash-joined path, such as `backbone/stem/conv1/kernel`."""

_ROWS_PER_DRAW = 2**14


class Blueprint:
    """A model's structure, without its weights. Creating one allocates nothing.

    The rest of Seedbed handles two flat dicts: `params`, which are trained, and `buffers`, which
    the forward pass updates (batch-norm statistics). Arrays that match a `frozen` rule never
    change.
    """

    def __init__(
        self, build: Callable[[nnx.Rngs], nnx.Module], frozen: Sequence[PathRule] = ()
    ) -> None:
        self._build = build
        self._frozen = frozen
        self._frozen_by_the_model: set[str] = set()
        self.param_shapes: Arrays = {}
        self.buffer_shapes: Arrays = {}
        self.full_precision: set[str] = set()
        """The paths of the parameters that are never cast to a lower precision."""
        self.tables: dict[str, int] = {}
        """The number of rows of each embedding table."""
        self._initializers: dict[str, Any] = {}
        jax.eval_shape(lambda: self._record_structure(build(nnx.Rngs(0))))

    def is_frozen(self, path: str) -> bool:
        """Returns whether a `frozen` rule matches `path`, or the model itself freezes it."""
        return path in self._frozen_by_the_model or first_match(self._frozen, path) is not None

    def trainable(self, params: Mapping[str, Any]) -> Arrays:
        """Returns the entries of `params` that are not frozen."""
        return {path: x for path, x in params.items() if not self.is_frozen(path)}

    def initial(self, seed: int) -> tuple[Arrays, Arrays]:
        """Returns freshly initialised params and buffers.

        Each array is seeded by its path, so adding a layer does not change the others' values.
        """
        values = dict(self.draw(seed, self._names))
        params = {name: values[name] for name in self.param_shapes}
        return params, {name: values[name] for name in self.buffer_shapes}

    def draw(
        self, seed: int, paths: Sequence[str], shardings: Mapping[str, Any] | None = None
    ) -> Iterator[tuple[str, Any]]:
        """Yields the path and `initial` value of some arrays, drawing each only when it is reached.

        The variables of stock Flax layers are drawn on the devices, with `shardings` if given.
        """
        shapes = self.param_shapes | self.buffer_shapes
        stock = [path for path in paths if path not in self._initializers]
        yield from self._from_flax_initializers(seed, stock, shardings).items()
        for path in paths:
            if path in self.tables:
                yield path, self._initial_table(seed, path)
            elif path in self._initializers:
                rng = generator(seed, "init", path)
                yield path, self._initializers[path](rng, shapes[path].shape)

    def assemble(
        self,
        params: Mapping[str, Any],
        buffers: Mapping[str, Any],
        gathers: Mapping[str, Gather] | None = None,
    ) -> Any:
        """Returns the Flax module that holds these arrays.

        The parameters in `gathers` are in shards. Layers that can do so gather their own when they
        run, and the others are gathered now.
        """
        values = {**params, **buffers}
        state = jax.tree.unflatten(self._treedef, [values[name] for name in self._names])
        variables = _variables(state)
        for path, gather in (gathers or {}).items():
            if path.startswith(self._gathering_layers):
                defer(variables[path], gather)
            else:
                variables[path].set_value(gather(values[path]))
        return nnx.merge(self._graph, state)

    def buffers_of(self, model: nnx.Module) -> Arrays:
        """Returns the current buffers of an assembled model."""
        variables = _variables(nnx.state(model))
        return {name: variables[name].get_value() for name in self.buffer_shapes}

    def _record_structure(self, model: nnx.Module) -> None:
        parts = {"/".join(map(str, path)): part for path, part in nnx.iter_graph(model)}
        self.part_types = {type(part) for part in parts.values() if isinstance(part, nnx.Module)}
        self.has_segments = any(getattr(x, "rematerialises", False) for x in parts.values())
        self._gathering_layers = tuple(
            f"{path}/" for path, part in parts.items() if getattr(part, "gathers_weights", False)
        )
        self.has_batch_norm = any(isinstance(part, nnx.BatchStat) for part in parts.values())
        for path, part in parts.items():
            if isinstance(part, BatchNorm):
                part.is_frozen = self.is_frozen(f"{path}/mean")
        self._graph, state = nnx.split(model)
        self._treedef = jax.tree.structure(state)
        variables = _variables(state)
        self._names = list(variables)
        for name, variable in variables.items():
            if isinstance(variable, nnx.RngState) or not isinstance(variable, nnx.Variable):
                raise ConfigError(
                    f"The model stores a random key or a bare array at {name}. Take keys from "
                    "the Mode that it is called with, and wrap arrays in an nnx.Variable."
                )
            value = variable.get_value()
            shapes = self.param_shapes if isinstance(variable, nnx.Param) else self.buffer_shapes
            shapes[name] = jax.ShapeDtypeStruct(value.shape, value.dtype)
            metadata = variable.get_metadata()
            if "initializer" in metadata:
                self._initializers[name] = metadata["initializer"]
            if metadata.get("full_precision"):
                self.full_precision.add(name)
            if metadata.get("is_frozen"):
                self._frozen_by_the_model.add(name)
            if metadata.get("is_table"):
                self.tables[name] = value.shape[0]

    def _initial_table(self, seed: int, name: str) -> Any:
        """Returns a table whose blocks of rows are drawn on demand.

        Each block has its own random stream, so a host draws only its rows and all layouts agree.
        """
        rows, width = shape = self.param_shapes[name].shape

        def draw(block: int) -> np.ndarray:
            count = min(_ROWS_PER_DRAW, rows - block * _ROWS_PER_DRAW)
            values = self._initializers[name](generator(seed, "init", name, block), (count, width))
            return np.asarray(values, np.float32)

        def blocks(numbers: range) -> Iterator[np.ndarray]:
            with ThreadPoolExecutor() as pool:
                yield from pool.map(draw, numbers)

        return from_blocks(shape, np.float32, _ROWS_PER_DRAW, blocks).whole_if_small()

    def _from_flax_initializers(
        self, seed: int, names: Sequence[str], shardings: Mapping[str, Any] | None
    ) -> Arrays:
        """Initialises the variables of stock Flax layers, which need JAX's slower samplers."""

        def draw(key: jax.Array) -> Arrays:
            model = self._build(nnx.Rngs(jax.random.wrap_key_data(key, impl="threefry2x32")))
            variables = _variables(nnx.state(model))
            return {name: variables[name].get_value() for name in names}

        placed = shardings and {name: shardings[name] for name in names}
        return jax.jit(draw, out_shardings=placed)(key_data(seed, "init")) if names else {}


def _variables(state: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(state, is_leaf=lambda x: isinstance(x, nnx.Variable))
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
