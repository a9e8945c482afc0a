"""Reads `input.*` and `evalers[...]`: the TFDS images, their preprocessing and the evaluations."""

import re
from typing import Any

from seedbed.importers.augmentation import operations_named
from seedbed.importers.axlearn.parse import expect, items
from seedbed.importers.axlearn.trainer import PRECISIONS, read_interval
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ANY_ORDER, FULL_SHUFFLE, NO_DOWNLOADS, NOT_AUGMENTED, SHARDING

_CROP = {
    "type": "random_resized_crop",
    "aspect": [0.75, 1.33],
    "uniform_in": "height",
    "attempts": 100,
}
_SHUFFLING = (
    "train_shuffle_buffer_size",
    "train_shuffle_files",
    "shuffle_buffer_size",
    "shuffle_files",
)
_AUGMENTING = ("augment_name", "randaug_num_layers", "randaug_magnitude", "randaug_exclude_ops")
_INERT_KEYS = {
    "It only affects how fast input is read.": "processor.num_parallel_calls source.read_config "
    "batcher.prefetch_buffer_size",
    NO_DOWNLOADS: "source.download",
    "Whether an input is used for training follows from where it appears "
    "in the config.": "is_training source.is_training processor.is_training batcher.is_training",
    "Seedbed masks the padding of the last batch itself.": "batcher.pad_example_fn",
    SHARDING: "partition_spec input_dispatcher.klass input_dispatcher.partition_spec",
}


def read_inputs(root: Section) -> None:
    """Translates the training input and every evaler."""
    train = root["input"]
    source, image = _read_input(train, "data.train")
    train.put("data.train", source, "source.dataset_name")
    train.put("task.image", image, "processor.image_size[0]")
    train.copy(_batch_size_key(train), "train.batch_size", int)
    for name in filter(train["source"].stated, _SHUFFLING):
        train["source"].changed(name, FULL_SHUFFLE)
    train.put("task.augment", _augmentation(train["processor"]))
    train.inert("Only evaluation reads it.", "processor.eval_resize")

    prefixes = (re.match(r"evalers\['([^']*)'\]", key) for key in root.ledger.entries)
    evalers = {match[1]: root[match[0]] for match in prefixes if match}
    sets = {}
    data = root.ledger.draft.tree["data"]
    for name, evaler in evalers.items():
        source, eval_image = _read_input(evaler["input"], "data")
        for key, setting in (("image_size", "size"), ("use_whitening", "std")):
            if eval_image.get(setting) != image.get(setting):
                evaler.unsupported(
                    f"input.processor.{key}",
                    "Seedbed evaluates with the same image format as in training.",
                )
        if source["split"] in ("validation", "test") and source["split"] not in data:
            name = source["split"]
            evaler.put(f"data.{name}", source)
        else:
            name = f"eval_{name}" if name in ("train", "validation", "test") else name
            data.setdefault("extra", {})[name] = source
        sets[name] = _read_evaler(evaler)
    _put_sets(root, sets, list(evalers.values()))


def _read_input(section: Section, target: str) -> tuple[dict[str, Any], ...]:
    """Returns the settings of an input's data source and of its image format."""
    expect(section, "ImagenetInput", "Input")
    expect(section["batcher"], "batch", "per_feed_batch")
    section.inert_by_table(_INERT_KEYS)
    source, processor = section["source"], section["processor"]
    expect(source, "tfds_dataset", target=target)
    expect(processor, "_process_example")
    processor.require("mask_window_size", None, feature="masked-image training")
    settings = {
        "type": "tfds",
        "name": source.map("dataset_name", target, str),
        "split": source.map("split", target, str),
        "data_dir": source.map("data_dir", target, str | None),
        "image_key": processor.map("input_key", target, str, "image"),
    }
    size = [processor.map(f"image_size[{axis}]", "task.image.size", int, 224) for axis in (0, 1)]
    image: dict[str, Any] = {"size": size}
    if not processor.map("use_whitening", "task.image.std", bool, True):
        image |= {"mean": [0] * 3, "std": [1 / 255] * 3}
    return settings, image


def _batch_size_key(section: Section) -> str:
    newer = "input_dispatcher.global_logical_batch_size"
    return newer if section.stated(newer) else "batcher.global_batch_size"


def _augmentation(processor: Section) -> list[Any]:
    steps: list[Any] = [_CROP, "flip"]
    target = "task.augment"
    if processor.choose("augment_name", target, {None: False, "randaugment": True}):
        excluded = items(processor, "randaug_exclude_ops")
        steps.append(
            {
                "type": "rand_augment",
                "layers": processor.map("randaug_num_layers", target, int, 2),
                "magnitude": processor.map("randaug_magnitude", target, float, 10),
                "fill": "reflect",
                "exclude": operations_named(
                    [processor.map(item, target, str) for item in excluded]
                ),
            }
        )
        note = (
            "Upstream's Contrast blends towards the pixel count / 256, and Seedbed's "
            "towards the mean."
        )
        processor.changed("augment_name", note)
    else:
        processor.inert("RandAugment is off, because augment_name is not set.", *_AUGMENTING[1:])
    if probability := processor.map("erasing_probability", target, float | None):
        steps.append(
            {"type": "random_erasing", "probability": probability, "centred_on_corner": True}
        )
    return steps


def _read_evaler(evaler: Section) -> dict[str, Any]:
    expect(evaler, "SpmdEvaler")
    expect(evaler["metric_calculator"], "ModelSummaryAccumulator")
    expect(evaler["metric_calculator.metric_accumulator"], "MetricAccumulator")
    evaler["metric_calculator"].require("model_method", "forward")
    evaler.inert("Every evaluation is logged.", "summary_writer")
    evaler.inert("It only affects profiling.", "trace_at_iters")
    source, processor = evaler["input.source"], evaler["input.processor"]
    source.inert(ANY_ORDER, *_SHUFFLING)
    processor.inert(NOT_AUGMENTED, *_AUGMENTING, "erasing_probability")
    processor.require("eval_resize", None, feature="resizing before the centre crop")
    size = evaler["input"].map(_batch_size_key(evaler["input"]), "eval.batch_size", int)
    return {"every": read_interval(evaler["eval_policy"], "eval.every"), "batch_size": size}


def _put_sets(root: Section, sets: dict[str, dict[str, Any]], evalers: list[Section]) -> None:
    """Writes the evaluation sets.

    Settings that all of them share are written once, so that one override changes them.
    """
    for setting in ("every", "batch_size"):
        values = {each[setting] for each in sets.values()}
        if len(values) == 1:
            root.put(f"eval.{setting}", values.pop())
            for each in sets.values():
                del each[setting]
    root.put("eval.sets", sets)
    precisions = [each.choose("eval_dtype", "eval.precision", PRECISIONS) for each in evalers]
    for evaler, precision in zip(evalers, precisions, strict=True):
        root.put("eval.precision", precisions[0])
        if precision != precisions[0]:
            evaler.unsupported("eval_dtype", "Seedbed evaluates all sets in one precision.")
