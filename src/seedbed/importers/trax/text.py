"""What `data_streams` and the pipelines of `make_inputs` share when they read text from TFDS."""

from typing import Any

from seedbed.importers.trax.bindings import Call

T5_VOCABULARY = "gs://t5-data/vocabs/cc_all.32000/sentencepiece.model"
WINDOWS = "Upstream drops longer texts. Seedbed cuts them into windows of task.tokens.length."

# Upstream evaluates on the test split of a data set that has no validation split.
_WITHOUT_VALIDATION = ("ag_news_subset", "imdb_reviews", "lm1b", "yelp_polarity_reviews")


def text_split(call: Call, name: str, split: str) -> dict[str, Any]:
    """Returns the source for one split of the TFDS data set `name`."""
    folder = call.map("data_dir", "data", str | None)
    return {"type": "tfds_text", "name": name, "split": split, "data_dir": folder}


def put_evaluated_split(call: Call, name: str) -> None:
    """Writes the split that upstream evaluates on, or the holdout that takes its place."""
    if share := call.map("eval_holdout_size", "data.holdout", float, 0):
        call.put("data.holdout", share, "eval_holdout_size")
        note = "Upstream holds out the last examples. Seedbed chooses them by their content."
        call.changed("eval_holdout_size", note)
        return
    family = name.replace(":", "/").partition("/")[0]
    split = "test" if family in _WITHOUT_VALIDATION else "validation"
    call.put(f"data.{split}", text_split(call, name, split), "dataset_name")


def put_text_splits(call: Call, name: str) -> None:
    """Writes the training split and the evaluated one."""
    call.put("data.train", text_split(call, name, "train"), "dataset_name")
    put_evaluated_split(call, name)
