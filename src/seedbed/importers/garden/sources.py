"""What `task.train_data` and `task.validation_data` have for any task: files and batches."""

from typing import Any

from seedbed.importers.garden.parse import selected
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ANY_ORDER, FULL_SHUFFLE, NO_DOWNLOADS

SAME_PIXELS = "It only sets how records are decoded, and the pixels are the same."
_PLUMBING = {
    "It only sets how fast, or in what order, input is read.": "cache cycle_length block_length "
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
    """The settings for `target`, which the caller completes and puts there."""
    data.inert_by_table(_PLUMBING)
    data.only("weights", None, lacking="weighted mixture of inputs")
    _read_dtype(data)
    if name := data.get("tfds_name", str | None):
        source = {"type": tfds_type, "name": data.map("tfds_name", target, str)}
        source["split"] = data.map("tfds_split", target, str)
        source["data_dir"] = data.map("tfds_data_dir", target, str | None) or None
        data.inert("The data comes from TFDS.", "input_path", "file_type")
        if data.stated("input_path") and data.get("input_path"):
            data.changed(
                "input_path", f"Upstream refuses it beside tfds_name. Seedbed reads {name}."
            )
        return source
    data.map("tfds_name", target)
    data.inert("There is no tfds_name.", "tfds_split", "tfds_data_dir")
    data.inert("Seedbed tells a compressed file by its content.", "file_type")
    if data.get("input_path") and data.get("file_type") not in ("tfrecord", "tfrecord_compressed"):
        data.unsupported("file_type", "Seedbed reads only TFRecord files from an input_path.")
    if any(key != data.key("input_path") for key in data.stated("input_path")):
        data.unsupported("input_path", "Seedbed has no weighted mixture of inputs.")
        return None
    return {"type": files_type, "files": files_at(data, target)}


def read_simple_decoder(data: Section, target: str) -> Section:
    """Of a detector's records. The caller reads the rest of it."""
    selected(data["decoder"], target, ("simple_decoder",), "label_map_decoder")
    decoder = data["decoder.simple_decoder"]
    decoder.inert("Seedbed knows an image by its place in the files.", "regenerate_source_id")
    return decoder


def files_at(data: Section, target: str) -> list[str]:
    written = data.map("input_path", target, str | list[str])
    files = [
        x.strip()
        for each in ([written] if isinstance(written, str) else written)
        for x in each.split(",")
    ]
    return list(filter(None, files))


def read_batches(root: Section) -> None:
    train = root["task.train_data"]
    _read_training(train)
    _read_validation(root["task.validation_data"], train, root["trainer"])


def _read_dtype(data: Section) -> None:
    precision = data.ledger.draft.tree.get("train", {}).get("precision")
    if data.get("dtype", str) in (precision, "float32"):
        data.inert("The model casts its input to its own precision.", "dtype")
    else:
        data.changed("dtype", f"Seedbed does not round pixels below the model's {precision}.")


def _read_training(data: Section) -> None:
    data.copy("global_batch_size", "train.batch_size", int)
    data.put("seed", data.map("seed", "seed", int | None) or 0, "seed")
    data.only("is_training", True)
    data.changed("shuffle_buffer_size", FULL_SHUFFLE)
    data.inert("Training repeats without end, so no batch is partial.", "drop_remainder")


def _read_validation(data: Section, train: Section, trainer: Section) -> None:
    size = data.map("global_batch_size", "eval.batch_size", int)
    data.put("eval.batch_size", size or None, "global_batch_size")
    data.inert(ANY_ORDER, "shuffle_buffer_size", "seed")
    data.inert("Every example counts, also in the last batch.", "drop_remainder")
    if data.get("drop_remainder", bool):
        data.changed("drop_remainder", "Upstream drops the last partial batch. Seedbed scores it.")
    read_validation_steps(trainer, size or train.get("global_batch_size", int))


def read_validation_steps(trainer: Section, batch_size: int) -> None:
    trainer.map("validation_steps", "eval.max_examples")
    if (steps := trainer.get("validation_steps", int)) > 0:
        count = steps * batch_size
        trainer.put("eval.max_examples", count or None, "validation_steps")
        note = (
            f"Seedbed scores at most {count:,} examples, each once: all, or a fixed random sample."
        )
        trainer.changed("validation_steps", note)
