"""How DLRM and DCN start from pretrained weights."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import pydantic

from seedbed.config.base import Tree
from seedbed.data import SourceConfig
from seedbed.data.delimited import column_key
from seedbed.data.tables.schema import Columns
from seedbed.data.tables.source import Table
from seedbed.data.tables.spelling import label_key
from seedbed.errors import DataError, InputError
from seedbed.task.warm_start import Axes, Axis, Block, WarmStart
from seedbed.tasks.ranking.encoder import Encoder
from seedbed.tasks.ranking.features import MAX_FREQUENT, Category, Features, Number, encode_codes
from seedbed.tasks.ranking.model import table_path
from seedbed.tasks.ranking.roles import shared_positive, with_roles
from seedbed.tasks.ranking.settings import RankingSettings

_MAX_OTHERS = 2**12
"""The most codes to remember, per column, that were seen but have no row."""
_BOTTOM = ("bottom",)


class RankingWarmStart(WarmStart):
    """Matches columns by name and categories by value, whatever their order in the table."""

    architecture = (
        *("columns", "numeric_inputs", "table_rows", "min_count", "scaling", "bins", "features"),
        "positive",
        *("embedding_width", "pooling", "bottom_mlp", "interaction", "bottom_to_top", "top_mlp"),
    )
    inputs = ()
    learned = ("features",)

    def adoptable(self, own: Tree, source: Tree, train: SourceConfig | None) -> Tree:
        """Columns keep their roles. The features are learned anew, and then carried over."""
        features = _features_in(source)
        adopted = {key: x for key, x in source.items() if key != "columns"}
        adopted |= {"features": None, "positive": None}
        if features and isinstance(train, Table):
            # Training reports a table that cannot be read, and validation a mistake in `columns`.
            with contextlib.suppress(DataError, pydantic.ValidationError):
                stated = Columns.model_validate(own.get("columns", {}))
                theirs = Columns.model_validate(source["columns"])
                columns = with_roles(stated, theirs, features, train)
                adopted["columns"] = columns.to_tree()
                adopted["positive"] = shared_positive(columns, features, train)
        return adopted

    def carry_over(self, task: RankingSettings, source: Tree, may_grow: bool) -> RankingSettings:
        """Each column that the source has keeps its scaling, bins, hashing and categories."""
        ours = task.features
        theirs = _features_in(source)
        if not ours or not theirs or ours.prepared != theirs.prepared:
            return task
        numbers = {column_key(each.name): each for each in theirs.numeric}
        numeric = [
            _number(each, numbers.get(column_key(each.name)), ours.bins == theirs.bins)
            for each in ours.numeric
        ]
        categorical = ours.categorical
        # The source's own sizes are in its order of columns. Any others are the user's choice.
        their_sizes = sorted(each.rows for each in theirs.categorical)
        is_sized = task.table_rows is not None and sorted(task.table_rows) != their_sizes
        if not is_sized and ours.min_count == theirs.min_count:
            known = {column_key(each.name): each for each in theirs.categorical}
            limit = MAX_FREQUENT // max(len(categorical), 1) if may_grow else 0
            may_extend = ours.prepared and task.table_rows is None
            categorical = tuple(
                _category(each, known.get(column_key(each.name)), limit, may_extend)
                for each in categorical
            )
        rows = None if task.table_rows is None else [each.rows for each in categorical]
        features = ours.replace(numeric=numeric, categorical=categorical)
        if (ours.label, ours.label_type) == (theirs.label, theirs.label_type):
            scale = {"label_mean": theirs.label_mean, "label_deviation": theirs.label_deviation}
            features = features.replace(**scale)
        return task.replace(features=features, table_rows=rows)

    def axes(self, task: Tree) -> Axes:
        """Names the rows of the embedding table, and of each layer whose inputs follow columns."""
        features = _features_in(task)
        if not features:
            return {}
        numbers = [Block(column_key(x.name), 1, "columns", x.name) for x in features.numeric]
        axes = {"bottom/0/kernel": {0: Axis(numbers, is_input=True)}}
        widths = [x.width for x in Encoder(features, "none", task["embedding_width"]).vectors]
        columns = list(zip(widths, _embedding_rows(features), strict=True))
        for width in set(widths):
            rows = [block for own, blocks in columns if own == width for block in blocks]
            axes[table_path(width, set(widths))] = {0: Axis(rows)}
        interaction = task["interaction"]
        bottom = task["bottom_mlp"][-1] if numbers else 0
        vectors = _vectors(features)
        if interaction["type"] == "dot":
            if bottom:
                vectors.append(Block(_BOTTOM))
            outputs = _products(vectors, interaction)
        elif interaction["type"] == "cross":
            pairs = zip(vectors, widths, strict=True)
            outputs = [each._replace(key=(each.key, width), size=width) for each, width in pairs]
            outputs.append(Block((_BOTTOM, bottom), bottom))
            axes |= _cross_layers(outputs, interaction)
        else:
            return axes
        shortcut = Block(("shortcut", bottom), bottom if task["bottom_to_top"] else 0)
        axes["top/0/kernel"] = {0: Axis([shortcut, *outputs], is_input=True)}
        last = f"top/{len(task['top_mlp']) - 1}"
        axes.setdefault(f"{last}/kernel", {})[1] = _outputs(features)
        return axes | {f"{last}/bias": {0: _outputs(features)}}

    def comparable(self, own: Tree, source: Tree) -> Tree:
        """Refuses to move columns under an interaction whose layout is not known."""
        ours, theirs = _features_in(own), _features_in(source)
        if ours and theirs and own["interaction"]["type"] not in ("dot", "cross"):
            old = [vector.key for vector in _vectors(theirs)]
            new = [vector.key for vector in _vectors(ours)]
            if old != new:
                raise InputError(
                    f"The weights of {own['interaction']['type']} cannot be matched to other "
                    "columns. Give the table the source's columns, in the source's order."
                )
        return source


def _features_in(task: Tree) -> Features | None:
    return Features.model_validate(task["features"]) if task.get("features") else None


def _outputs(features: Features) -> Axis:
    """Names the outputs of the last layer, so that it is kept only for the same kind of label."""
    target = features.as_schema().target
    if target.type == "classes":
        return Axis([Block(label_key(name), 1, "classes", name) for name in target.classes])
    return Axis([Block(target.type)])


def _number(ours: Number, theirs: Number | None, has_same_bins: bool) -> Number:
    if theirs is None:
        return ours
    edges = theirs.edges if has_same_bins else ours.edges
    return theirs.replace(name=ours.name, edges=edges, limits=ours.limits)


def _category(ours: Category, theirs: Category | None, limit: int, may_extend: bool) -> Category:
    """Adds new frequent values, up to `limit`. `may_extend` lets prepared ids get more rows."""
    if theirs is None or (ours.frequent is None) != (theirs.frequent is None):
        return ours
    carried = theirs.replace(name=ours.name)
    if ours.frequent is None:
        carried = carried.replace(rows=max(ours.rows, theirs.rows) if may_extend else theirs.rows)
    else:
        added = np.setdiff1d(ours.codes, theirs.codes)[: max(limit - len(theirs.codes), 0)]
        codes = np.union1d(theirs.codes, added)
        carried = carried.replace(rows=len(codes) + 1, frequent=encode_codes(codes))
    if not limit:
        return carried
    # A value that either run was trained on is not unseen.
    seen = np.concatenate([ours.codes, ours.other_codes, theirs.codes, theirs.other_codes])
    others = np.setdiff1d(seen, carried.codes)
    is_known = None not in (ours.others, theirs.others) and len(others) <= _MAX_OTHERS
    return carried.replace(others=encode_codes(others) if is_known else None)


def _embedding_rows(features: Features) -> Iterator[list[Block]]:
    """Yields the rows of each categorical column, and then of each number's bins."""
    for column in features.categorical:
        key = column_key(column.name)
        kind = f"categories of {column.name}"
        if column.frequent is not None:
            frequent = [Block((key, code), 1, kind) for code in column.codes.tolist()]
            yield [Block((key, "rare"), 1, "columns", column.name), *frequent]
        elif features.prepared:
            first = Block((key, "id 0"), 1, "columns", column.name)
            yield [first, Block((key, "ids"), column.rows - 1, kind)]
        else:  # A value's row is its remainder, so another size or spelling moves it.
            hashing = (key, column.rows, (features.formats or {}).get(column.name))
            yield [Block(hashing, column.rows, "columns", column.name)]
    if features.bins:
        for number in features.numeric:
            bins = (column_key(number.name), "bins", number.edges)
            yield [Block(bins, features.bins + 1, "columns", number.name)]


def _vectors(features: Features) -> list[Block]:
    """Returns one block for each embedding that a row of the table looks up."""
    columns: list[tuple[str, str]] = [("categories", x.name) for x in features.categorical]
    columns += [("bins", x.name) for x in features.numeric if features.bins]
    return [Block((kind, column_key(name)), 1, "columns", name) for kind, name in columns]


def _products(vectors: list[Block], dot: Tree) -> list[Block]:
    """Returns the outputs of the dot interaction. A pair means the same in either order."""
    blocks = []
    for (row, left), (column, right) in itertools.product(enumerate(vectors), repeat=2):
        is_kept = column < row or (column == row and dot["self_interaction"])
        if is_kept or dot["full_matrix"]:
            blocks.append(Block((frozenset((left.key, right.key)), is_kept)))
    return blocks


def _cross_layers(features: list[Block], cross: Tree) -> dict[str, dict[int, Axis]]:
    inputs = Axis(features, is_input=True)
    outputs = Axis(features)
    layer = {"kernel": {0: inputs, 1: outputs}, "bias": {0: outputs}}
    if cross["rank"]:
        layer |= {"down_kernel": {0: inputs}, "kernel": {1: outputs}}
    return {
        f"interaction/layers/{number}/{name}": axes
        for number in range(cross["layers"])
        for name, axes in layer.items()
    }
