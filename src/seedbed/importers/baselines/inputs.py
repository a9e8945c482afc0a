"""Reads the data set and its splits."""

from typing import Any

from seedbed.data.records.slices import parse_split
from seedbed.importers.baselines.methods import Method
from seedbed.importers.baselines.preprocessing import pipeline_of
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import FULL_SHUFFLE

_SPLITS = {"train_split": "train", "val_split": "validation", "test_split": "test"}
_PRIVATE = ("imagenet21k", "jft")
"""The data sets that only Google's own TFDS has."""
_IMAGENET21K_EXAMPLES = 14_197_122


def tfds_source(root: Section, name: str, split: str) -> dict[str, Any]:
    """Returns the settings of one split of a data set in the config's `data_dir`."""
    folder = root.get("data_dir", str | None)
    return {"type": "tfds", "name": name, "split": split, "data_dir": folder or None}


def read_data(root: Section, method: Method) -> None:
    """Translates the splits, unless the data can only come from `--data`."""
    if root.stated("shuffle_buffer_size"):
        root.changed("shuffle_buffer_size", FULL_SHUFFLE)
    root.map("data_dir", "data", str | None)
    name = root.map("dataset", "data", str)
    if not name:
        _leave_to_the_flag(root, "The data set is left blank for a sweep. Give it with --data.")
        return
    if name.partition(":")[0].partition("/")[0] in _PRIVATE:
        _leave_to_the_flag(root, "Only Google's own TFDS has this data set. Give one with --data.")
        if name == "imagenet21k":
            _count_examples(root)
        return
    pipeline = pipeline_of(root, "pp_train")
    label_key = pipeline.label_key if pipeline else "label"
    if label_key == "labels":
        root.unsupported("dataset", "Seedbed reads no lists of labels from TFDS. Use --data.")
    if not root.get("train_split", str):
        root.unsupported("train_split", f"It is blank. Name a split of {name}, such as train.")
    for key, ours in _SPLITS.items():
        if split := root.map(key, f"data.{ours}", str | None):
            source = tfds_source(root, name, split) | {"label_key": label_key}
            root.put(f"data.{ours}", source, key)
    if root.get("val_split") and root.get("test_split"):
        root.put("eval.sets", {"validation": {}, "test": {}}, "test_split")


def _leave_to_the_flag(root: Section, note: str) -> None:
    root.changed("dataset", note)
    root.inert("The splits come from --data.", *_SPLITS)


def _count_examples(root: Section) -> None:
    """States the size of ImageNet-21k's training split, so that `check` can count the steps."""
    written = root.map("train_split", "data.train_examples", str)
    try:
        parts = parse_split(written)
    except ValueError as error:
        root.unsupported("train_split", str(error))
        return
    count = sum(len(part.rows(_IMAGENET21K_EXAMPLES)) for part in parts)
    root.put("data.train_examples", count, "train_split")
