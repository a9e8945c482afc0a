"""Stores a frame or a Hugging Face data set as a Parquet file of a snapshot."""

import sys
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seedbed.data import snapshots
from seedbed.data.delimited import column_key
from seedbed.data.in_memory import is_hub_dataset
from seedbed.data.packed.parquet import has_images
from seedbed.data.snapshots import Part
from seedbed.data.tables.in_memory import as_arrow, visible_columns
from seedbed.data.tables.inference import USUAL_LABELS
from seedbed.errors import DataError

_IMAGES_PER_GROUP = 100
_ROWS_PER_GROUP = 2**16


def store_table(values: Any, labels: Any, name: str) -> Part:
    """Stores the rows, with any `labels` as the column label. Raises TypeError for no table."""
    try:
        if is_hub_dataset(values) and labels is None:
            path = snapshots.store(".parquet", lambda file: _write_dataset(file, values))
        else:
            table = as_arrow(values)
            table = table if labels is None else _with_labels(table, labels, name)
            path = snapshots.store(".parquet", lambda file: pq.write_table(table, file))
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise TypeError("; ".join(map(str, error.args))[:300].rstrip(".")) from None
    return Part(path, "a set of labelled images" if has_images(Path(path)) else "a table")


def _with_labels(table: pa.Table, labels: Any, name: str) -> pa.Table:
    column = np.asarray(labels)
    if column.size != len(column):
        raise DataError(f"{name}: its labels have the shape {column.shape}. Give one per row.")
    for each in table.column_names:
        if each == getattr(labels, "name", None) or column_key(each) in USUAL_LABELS:
            raise DataError(
                f"{name}: its features have a column {each}, which looks like the label. Drop it, "
                "or rename it if it is a feature."
            )
    return table.append_column("label", pa.array(column.ravel(), from_pandas=True))


def _write_dataset(file: IO[bytes], dataset: Any) -> None:
    """Writes a data set in parts, since it may be mapped from a disk and larger than memory."""
    datasets = sys.modules["datasets"]
    dataset = visible_columns(dataset)
    embeds = any(isinstance(each, datasets.Image) for each in dataset.features.values())
    schema = dataset.features.arrow_schema  # It names the classes.
    # Uncompressed images are read in place.
    with pq.ParquetWriter(file, schema, compression="none" if embeds else "snappy") as writer:
        for rows in dataset.iter(_IMAGES_PER_GROUP if embeds else _ROWS_PER_GROUP):
            # An image folder's rows hold only paths.
            writer.write_table(datasets.table.embed_table_storage(rows) if embeds else rows)
