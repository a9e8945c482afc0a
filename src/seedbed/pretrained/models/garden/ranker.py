"""Names the layers of Model Garden's DLRM and DCN.

Upstream names its columns by number, and orders their embeddings as text: 0, 1, 10, 11, 2. Seedbed
keeps the columns' own order, so the layers that read all embeddings have their rows moved.
"""

import collections
import functools
import re
from collections.abc import Sequence

import numpy as np

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names, Rearranged, numbered
from seedbed.pretrained.weights import TargetModel

_TABLE = re.compile(r"_keras_embedding_layers/([0-9]+)/embeddings|.*embedding_table_([0-9]+)")


def ranker(saved: Node, model: TargetModel) -> Names:
    """Names the tables, the bottom MLP, any cross layers and the top MLP."""
    tables = _tables(saved["_embedding_layer"])
    bottom, top = (list(saved[f"_{name}_stack/_sublayers"]) for name in ("bottom", "top"))
    if not (tables and bottom and top):
        return
    yield from _joined(tables, model)
    yield from numbered("bottom/{}", bottom)

    widths = [table.shape[-1] for table in tables] + [bottom[-1]["kernel"].shape[-1]]
    cross = saved["_feature_interaction"].layers
    if cross:
        order = _value_order(widths)
        yield from _cross_layers(cross[0], order)
    else:
        order = _pair_order(len(tables))
    yield from numbered("top/{}", top)
    yield "top/0/kernel", _moved(top[0]["kernel"], order, axes=[0])


def _tables(layer: Node) -> list[Node]:
    """Small tables are Keras layers, and large ones are in a TPU's embedding layer."""
    by_column = {
        int(match[1] or match[2]): variable
        for path, variable in layer.variables()
        if (match := _TABLE.fullmatch(path))
    }
    return [by_column[column] for column in sorted(by_column)]


def _joined(tables: Sequence[Node], model: TargetModel) -> Names:
    """Seedbed keeps the columns of one width in one table."""
    by_width = collections.defaultdict(list)
    for table in tables:
        by_width[table.shape[-1]].append(table)
    # Their sum alone would fit, and give most ids another column's rows.
    stated = getattr(model.task, "table_rows", None)
    if stated and tuple(stated) != tuple(table.shape[0] for table in tables):
        yield from numbered("the table of column {}", tables)
        return
    for width, group in by_width.items():
        path = "embeddings" if len(by_width) == 1 else f"embeddings_by_width/{width}"
        yield path, Rearranged(group, lambda *arrays: np.concatenate(arrays))


def _cross_layers(cross: Node, order: np.ndarray) -> Names:
    def layer(number: int, dense: Node, kernel_axes: list[int]) -> Names:
        yield f"interaction/layers/{number}/kernel", _moved(dense["kernel"], order, kernel_axes)
        yield f"interaction/layers/{number}/bias", _moved(dense["bias"], order, [0])

    yield from layer(0, cross["_dense"], [0, 1])
    for number, down in enumerate(cross["_dense_u_kernels"]):
        yield f"interaction/layers/{number}/down_kernel", _moved(down["kernel"], order, [0])
        yield from layer(number, cross[f"_dense_v_kernels/{number}"], [1])


def _places(columns: int) -> np.ndarray:
    """Returns upstream's place of each column's vector, and last that of the bottom MLP's."""
    return np.argsort([*sorted(range(columns), key=str), columns])


def _value_order(widths: Sequence[int]) -> np.ndarray:
    """Returns upstream's place of each value of the concatenated vectors."""
    places = _places(len(widths) - 1)
    owners = np.repeat(np.argsort(places), np.array(widths)[np.argsort(places)])
    return np.argsort(owners, kind="stable")


def _pair_order(columns: int) -> np.ndarray:
    """Returns upstream's place of each dot product. Both use only the lower triangle."""
    places = _places(columns)
    high, low = np.maximum.outer(places, places), np.minimum.outer(places, places)
    count = len(places)
    return np.where(np.tri(count, dtype=bool), high * count + low, low * count + high).ravel()


def _moved(variable: Node, order: np.ndarray, axes: Sequence[int]) -> Rearranged:
    return Rearranged([variable], functools.partial(_reordered, order=order, axes=axes))


def _reordered(array: np.ndarray, order: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Reorders the end of each axis. Before it, the top MLP may read the bottom MLP's output."""
    for axis in axes:
        before = array.shape[axis] - len(order)
        if before < 0:
            raise ValueError("the axis is too short")
        array = array.take(np.concatenate([np.arange(before), before + order]), axis)
    return array
