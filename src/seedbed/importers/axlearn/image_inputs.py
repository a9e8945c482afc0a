"""Reads a classifier's `input.*` and `evalers[...]`: the TFDS images and their preprocessing."""

from typing import Any

from seedbed.importers.augmentation import INCEPTION_CROP, operations_named
from seedbed.importers.axlearn.inputs import SHUFFLING, read_evalers, read_training_batches
from seedbed.importers.axlearn.sections import expect, items
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import FULL_SHUFFLE, NOT_AUGMENTED

_RAND_AUGMENT = ("randaug_num_layers", "randaug_magnitude", "randaug_exclude_ops")


def read_image_inputs(root: Section) -> None:
    """Translates the training input and every evaler."""
    train = root["input"]
    source, image = _read_input(train, "data.train")
    train.put("data.train", source, "source.dataset_name")
    train.put("task.image", image, "processor.image_size[0]")
    read_training_batches(train)
    for name in filter(train["source"].stated, SHUFFLING):
        train["source"].changed(name, FULL_SHUFFLE)
    train.put("task.augment", _augmentation(train["processor"]))
    train.inert("Only evaluation reads it.", "processor.eval_resize")

    def read_source(section: Section) -> dict[str, Any]:
        source, eval_image = _read_input(section, "data")
        processor = section["processor"]
        for key, setting in (("image_size", "size"), ("use_whitening", "std")):
            if eval_image.get(setting) != image.get(setting):
                note = "Seedbed evaluates with the same image format as in training."
                processor.unsupported(key, note)
        processor.inert(NOT_AUGMENTED, "augment_name", *_RAND_AUGMENT, "erasing_probability")
        processor.require("eval_resize", None, feature="resizing before the centre crop")
        return source

    read_evalers(root, read_source)


def _read_input(section: Section, target: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the settings of an input's data source and of its image format."""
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


def _augmentation(processor: Section) -> list[Any]:
    steps: list[Any] = [INCEPTION_CROP, "flip"]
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
        processor.inert("RandAugment is off, because augment_name is not set.", *_RAND_AUGMENT)
    if probability := processor.map("erasing_probability", target, float | None):
        steps.append(
            {"type": "random_erasing", "probability": probability, "centred_on_corner": True}
        )
    return steps
