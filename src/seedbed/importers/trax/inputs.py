"""`train.inputs`: the data set, and the size of a batch."""

import os
import re
from typing import Any

import jax

from seedbed.devices import runtime
from seedbed.importers.ledger import Ledger
from seedbed.importers.reasons import FULL_SHUFFLE
from seedbed.importers.trax.bindings import Call
from seedbed.importers.trax.model import model_of

_IMAGENET64, _ENWIK8, _CIFAR10 = "t2t_image_imagenet64_gen_flat_rev", "t2t_enwik8_l65k", "cifar10"
_FLATTEN, _LM1B, _PLAIN = (
    "cifar10_augmentation_flatten_preprocess",
    "lm1b_preprocess",
    "no_preprocess",
)
_FIXED_LENGTHS = {_IMAGENET64: 12_288, _ENWIK8: 65_536, _CIFAR10: 3073}
_BUCKETING = ("variable_shapes", "bucket_length", "buckets")
_SENTENCES = (
    "Upstream sorts sentences into batches whose size follows their length. Seedbed pads all to "
    "one length, and takes batches of the stated size."
)


def read_inputs(ledger: Ledger) -> None:
    train = Call(ledger, "train")
    known = ("batcher", "data_streams")  # The second was once called inputs, and made batches too.
    batcher = Call(ledger, "batcher", train.follow("inputs", "data", known, "batcher").scopes)
    streams = batcher.follow("data_streams", "data", ("data_streams",), "data_streams")
    name = streams.map("dataset_name", "data", str | None)
    length = _read_data_set(streams, name)

    pad_id = batcher.map("id_to_mask", "task.tokens.pad_id", int | None)
    if pad_id is not None and name in (_IMAGENET64, _CIFAR10):
        batcher.unsupported("id_to_mask", "Every pixel value counts, so none can be masked.")
    elif pad_id is not None:
        batcher.put("task.tokens.pad_id", pad_id, "id_to_mask")
    batcher.inert(FULL_SHUFFLE, "batch_shuffle_size")
    padding = ("max_eval_length", "strict_pad_on_len", "buckets_include_inputs_in_length")
    batcher.inert("It only bounds upstream's padding, which counts for nothing.", *padding)
    _read_batch_sizes(train, batcher, length)


def _read_data_set(streams: Call, name: str | None) -> int | None:
    """Returns the length, if all examples have the same."""
    streams.inert(FULL_SHUFFLE, "shuffle_buffer_size")
    streams.only("bare_preprocess_fn", None, lacking="such preprocessing")
    streams.only("eval_holdout_size", 0, lacking="such slice; data.holdout is like it")
    feature = "image" if name == _CIFAR10 else "targets"
    streams.only("input_name", None, feature)
    streams.only("target_name", None, feature)
    is_text = bool(re.fullmatch(r"t2t_languagemodel_\w+", name or ""))
    if name not in _FIXED_LENGTHS and not is_text:
        have = ", ".join([*_FIXED_LENGTHS, "t2t_languagemodel_*"])
        note = f"Seedbed does not know {name or 'this data'}. It has: {have}."
        streams.unsupported("dataset_name", note)
    steps = (_FLATTEN,) if name == _CIFAR10 else (_PLAIN, _LM1B) if is_text else (_PLAIN,)
    step = streams.follow("preprocess_fn", "task.tokens", steps, _PLAIN)
    folder = streams.map("data_dir", "data", str | None)

    tokens: dict[str, Any]
    if name == _CIFAR10:
        tokens = _labelled_pixels(step)
        for ours, theirs in {"train": "train", "validation": "test"}.items():
            source = {"type": "tfds", "name": name, "split": theirs, "data_dir": folder}
            streams.put(f"data.{ours}", source, "data_dir")
    elif name == _IMAGENET64:
        tokens, source = (
            {"type": "pixels", "size": 64},
            {"type": "image_records", "label_key": None},
        )
        _put_records(streams, source, folder or name, "image_imagenet64_gen", bool(folder))
    else:
        is_bytes = name == _ENWIK8
        tokens = {"type": "text", "offset": 2} if is_bytes else {"type": "ids"}
        tokens["length"] = _FIXED_LENGTHS[_ENWIK8] if is_bytes else _sentence_length(step)
        if name and (is_bytes or is_text):
            _put_records(streams, {"type": "token_records"}, folder or name, name[4:], bool(folder))
    streams.put("task.tokens", tokens, "dataset_name")
    return _FIXED_LENGTHS.get(name or "")


def _put_records(streams: Call, source: Any, folder: str, stem: str, is_stated: bool) -> None:
    folder = folder if is_stated else f"~/tensorflow_datasets/{folder}"
    for ours, theirs in {"train": "train", "validation": "dev"}.items():
        files = [os.path.join(folder, f"{stem}-{theirs}*")]
        streams.put(f"data.{ours}", source | {"files": files}, "data_dir")


def _labelled_pixels(step: Call) -> dict[str, Any]:
    weight = step.map("predict_image_train_weight", "task.tokens.pixel_weight", float, 0.01)
    augment = [{"type": "pad_and_crop", "pixels": 4}, "flip"]
    return {"type": "pixels", "size": 32, "label": True, "pixel_weight": weight, "augment": augment}


def _sentence_length(step: Call) -> int:
    longest: int = model_of(step.ledger).get("max_len", int, 2048)
    if step.name != _LM1B:
        return longest
    length: int = step.get("max_target_length", int, -1)
    note = "Upstream leaves longer sentences out. Seedbed cuts them at task.tokens.length."
    for name in ("max_target_length", "max_eval_target_length"):
        step.changed(name, note)
    return length if length > 0 else longest


def _read_batch_sizes(train: Call, batcher: Call, length: int | None) -> None:
    runtime.configure()
    devices = max(jax.device_count(), train.ledger.min_devices)
    target = f"train.batch_size, for {devices} device(s)"
    name = "batch_size" if batcher.get("batch_size", int | None) else "batch_size_per_device"
    batcher.inert("The other batch size counts.", "batch_size", "batch_size_per_device")
    stated = batcher.map(name, target, int, 32) * (1 if name == "batch_size" else devices)
    size, eval_size = stated, batcher.map("eval_batch_size", "eval.batch_size", int, 32)

    if length is None:
        for key in (name, *filter(batcher.stated, _BUCKETING)):
            batcher.changed(key, _SENTENCES)
    elif buckets := batcher.map("buckets", target, tuple[list[int], list[int]] | None):
        place = sum(length > boundary for boundary in buckets[0])
        size = eval_size = next(iter(buckets[1][place:]), 0)
        idle = (name, "eval_batch_size", "variable_shapes", "bucket_length")
        batcher.inert("The buckets state the batch size.", *idle)
    elif batcher.map("variable_shapes", target, bool, True):
        size, eval_size = _bucketed(batcher, name, stated, length, devices), devices
        note = "At this length, upstream evaluates one sequence on each device."
        batcher.inert(note, "eval_batch_size")
    else:
        batcher.inert("There are no buckets.", "bucket_length")
    batcher.put("train.batch_size", size, name)
    batcher.put("eval.batch_size", eval_size, "eval_batch_size")
    batches = train.map("eval_steps", "eval.max_examples", int, 10)
    train.put("eval.max_examples", batches * eval_size or None, "eval_steps")


def _bucketed(batcher: Call, name: str, stated: int, length: int, devices: int) -> int:
    """Upstream halves the batch each time that the length doubles, down to one a device."""
    unit = batcher.map("bucket_length", "train.batch_size", int, 32)
    doublings = next((n for n in range(-2, 5) if length <= unit * 2**n), None)
    if doublings is not None:
        return max(int(stated / 2**doublings) // devices, 1) * devices
    if stated == devices:
        return stated
    note = "At this length, upstream takes one sequence on each device, whatever is stated."
    if batcher.ledger.as_upstream:
        batcher.inert(note, name)
        return devices
    batcher.changed(name, f"{note} Seedbed applies it, as train.batch_size.")
    return stated
