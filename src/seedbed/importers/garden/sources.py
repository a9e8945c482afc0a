"""Reads the files and batch sizes, which every task's `train_data` and `validation_data` have."""

from typing import Any

from seedbed.importers.garden.parse import selected_type
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ANY_ORDER, FULL_SHUFFLE, NO_DOWNLOADS

SAME_PIXELS = "It only sets how records are decoded, and the pixels are the same."
_INERT_KEYS = {
    "It only affects the speed or order in which input is read.": "cache cycle_length block_length "
    "ram_budget deterministic sharding prefetch_buffer_size autotune_algorithm",
    "Seedbed has no tf.data service.": "enable_tf_data_service tf_data_service_address "
    "tf_data_service_job_name enable_shared_tf_data_service_between_parallel_trainers "
    "apply_tf_data_service_before_batching trainer_id",
    SAME_PIXELS: "tfds_as_supervised tfds_skip_decoding_feature",
    NO_DOWNLOADS: "tfds_download",
}


def read_source(
    data: Section, target: str, tfds_type: str, files_type: str
) -> dict[str, Any] | None:
    """Returns the settings of a TFDS or TFRecord source, or None for a mixture of inputs.

    The caller completes them and writes them to `target`.
    """
    data.inert_by_table(_INERT_KEYS)
    data.require("weights", None, feature="weighted mixture of inputs")
    _read_dtype(data)
    if name := data.get("tfds_name", str | None):
        source = {"type": tfds_type, "name": data.map("tfds_name", target, str)}
        source["split"] = data.map("tfds_split", target, str)
        source["data_dir"] = data.map("tfds_data_dir", target, str | None) or None
        data.inert("The data comes from TFDS.", "input_path", "file_type")
        if data.stated("input_path") and data.get("input_path"):
            data.changed(
                "input_path",
                f"Upstream rejects it when tfds_name is also set. Seedbed reads {name}.",
            )
        return source
    data.map("tfds_name", target)
    data.inert("There is no tfds_name.", "tfds_split", "tfds_data_dir")
    data.inert("Seedbed detects compression from a file's content.", "file_type")
    if data.get("input_path") and data.get("file_type") not in ("tfrecord", "tfrecord_compressed"):
        data.unsupported("file_type", "Seedbed reads only TFRecord files from an input_path.")
    if any(key != data.key("input_path") for key in data.stated("input_path")):
        data.unsupported("input_path", "Seedbed has no weighted mixture of inputs.")
        return None
    return {"type": files_type, "files": files_at(data, target)}


def read_simple_decoder(data: Section, target: str) -> Section:
    """Checks that a detector uses `simple_decoder`, and returns that section."""
    selected_type(data["decoder"], target, ("simple_decoder",), "label_map_decoder")
    decoder = data["decoder.simple_decoder"]
    decoder.inert(
        "Seedbed identifies an image by its position in the files.", "regenerate_source_id"
    )
    return decoder


def files_at(data: Section, target: str) -> list[str]:
    """Returns the file patterns in `input_path`, which may be a list or separated by commas."""
    written = data.map("input_path", target, str | list[str])
    joined = written if isinstance(written, str) else ",".join(written)
    patterns = [pattern.strip() for pattern in joined.split(",")]
    return [pattern for pattern in patterns if pattern]


def read_batches(root: Section) -> None:
    """Translates the batch sizes, the shuffling and the number of evaluation steps."""
    train = root["task.train_data"]
    _read_training(train)
    _read_validation(root["task.validation_data"], train, root["trainer"])


def _read_dtype(data: Section) -> None:
    precision = data.ledger.draft.tree.get("train", {}).get("precision")
    if data.get("dtype", str) in (precision, "float32"):
        data.inert("The model casts its input to its own precision.", "dtype")
    else:
        data.changed(
            "dtype",
            f"Seedbed does not cast pixels to a lower precision than the model's {precision}.",
        )


def _read_training(data: Section) -> None:
    data.copy("global_batch_size", "train.batch_size", int)
    data.put("seed", data.map("seed", "seed", int | None) or 0, "seed")
    data.require("is_training", True)
    data.changed("shuffle_buffer_size", FULL_SHUFFLE)
    data.inert("The training data repeats indefinitely, so no batch is partial.", "drop_remainder")


def _read_validation(data: Section, train: Section, trainer: Section) -> None:
    size = data.map("global_batch_size", "eval.batch_size", int)
    data.put("eval.batch_size", size or None, "global_batch_size")
    data.inert(ANY_ORDER, "shuffle_buffer_size", "seed")
    data.inert("Every example is scored, including those in the last batch.", "drop_remainder")
    if data.get("drop_remainder", bool):
        data.changed("drop_remainder", "Upstream drops the last partial batch. Seedbed scores it.")
    read_validation_steps(trainer, size or train.get("global_batch_size", int))


def read_validation_steps(trainer: Section, batch_size: int) -> None:
    """Translates `validation_steps` into a maximum number of evaluation examples."""
    trainer.map("validation_steps", "eval.max_examples")
    steps = trainer.get("validation_steps", int)
    if steps > 0:
        count = steps * batch_size
        trainer.put("eval.max_examples", count or None, "validation_steps")
        note = (
            f"Seedbed scores at most {count:,} examples, each once: all, or a fixed random sample."
        )
        trainer.changed("validation_steps", note)
