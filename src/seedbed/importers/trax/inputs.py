"""Reads `train.inputs`: the data set and the batch size."""

import os
import re
from typing import Any

import jax

from seedbed.devices import runtime
from seedbed.importers.ledger import Ledger
from seedbed.importers.reasons import FULL_SHUFFLE
from seedbed.importers.trax.bindings import Call
from seedbed.importers.trax.model import model_of

_IMAGENET64 = "t2t_image_imagenet64_gen_flat_rev"
_ENWIK8 = "t2t_enwik8_l65k"
_CIFAR10 = "cifar10"
_FLATTEN = "cifar10_augmentation_flatten_preprocess"
_LM1B = "lm1b_preprocess"
_PLAIN = "no_preprocess"
_FIXED_LENGTHS = {_IMAGENET64: 12_288, _ENWIK8: 65_536, _CIFAR10: 3073}
_BUCKETING = ("variable_shapes", "bucket_length", "buckets")
_SENTENCES = (
    "Upstream buckets sentences by length, with a batch size per bucket. Seedbed pads them to "
    "one length, and takes batches of the stated size."
)


def read_inputs(ledger: Ledger) -> None:
    """Translates the data set, its preprocessing and the batch sizes."""
    train = Call(ledger, "train")
    known = ("batcher", "data_streams")  # The second was once called inputs, and made batches too.
    batcher = Call(ledger, "batcher", train.follow("inputs", "data", known, "batcher").scopes)
    streams = batcher.follow("data_streams", "data", ("data_streams",), "data_streams")
    name = streams.map("dataset_name", "data", str | None)
    length = _read_data_set(streams, name)

    pad_id = batcher.map("id_to_mask", "task.tokens.pad_id", int | None)
    if pad_id is not None and name in (_IMAGENET64, _CIFAR10):
        batcher.unsupported(
            "id_to_mask", "Every pixel value is a real token, so none can be masked."
        )
    elif pad_id is not None:
        batcher.put("task.tokens.pad_id", pad_id, "id_to_mask")
    batcher.inert(FULL_SHUFFLE, "batch_shuffle_size")
    padding = ("max_eval_length", "strict_pad_on_len", "buckets_include_inputs_in_length")
    batcher.inert("It only limits upstream's padding, which does not affect results.", *padding)
    _read_batch_sizes(train, batcher, length)


def _read_data_set(streams: Call, name: str | None) -> int | None:
    """Translates the data set, and returns its sequence length if that is fixed."""
    streams.inert(FULL_SHUFFLE, "shuffle_buffer_size")
    streams.require("bare_preprocess_fn", None, feature="custom preprocessing function")
    streams.require("eval_holdout_size", 0, feature="such slice; use data.holdout instead")
    feature = "image" if name == _CIFAR10 else "targets"
    streams.require("input_name", None, feature)
    streams.require("target_name", None, feature)
    is_text = bool(re.fullmatch(r"t2t_languagemodel_\w+", name or ""))
    if name not in _FIXED_LENGTHS and not is_text:
        supported = ", ".join([*_FIXED_LENGTHS, "t2t_languagemodel_*"])
        note = f"Seedbed does not know {name or 'this data'}. It supports: {supported}."
        streams.unsupported("dataset_name", note)
    if name == _CIFAR10:
        steps = [_FLATTEN]
    elif is_text:
        steps = [_PLAIN, _LM1B]
    else:
        steps = [_PLAIN]
    step = streams.follow("preprocess_fn", "task.tokens", steps, _PLAIN)
    folder = streams.map("data_dir", "data", str | None)

    tokens: dict[str, Any]
    if name == _CIFAR10:
        tokens = _labelled_pixels(step)
        for ours, theirs in {"train": "train", "validation": "test"}.items():
            source = {"type": "tfds", "name": name, "split": theirs, "data_dir": folder}
            streams.put(f"data.{ours}", source, "data_dir")
    elif name == _IMAGENET64:
        tokens = {"type": "pixels", "size": 64}
        source = {"type": "image_records", "label_key": None}
        _put_records(streams, source, folder, name, "image_imagenet64_gen")
    else:
        if name == _ENWIK8:
            tokens = {"type": "text", "offset": 2, "length": _FIXED_LENGTHS[_ENWIK8]}
        else:
            tokens = {"type": "ids", "length": _sentence_length(step)}
        if name and (name == _ENWIK8 or is_text):
            _put_records(
                streams, {"type": "token_records"}, folder, name, name.removeprefix("t2t_")
            )
    streams.put("task.tokens", tokens, "dataset_name")
    return _FIXED_LENGTHS.get(name or "")


def _put_records(streams: Call, source: Any, folder: str | None, name: str, stem: str) -> None:
    """Writes the training and validation sources for the tensor2tensor data set `name`."""
    folder = folder or f"~/tensorflow_datasets/{name}"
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
    note = "Upstream drops longer sentences. Seedbed truncates them to task.tokens.length."
    for name in ("max_target_length", "max_eval_target_length"):
        step.changed(name, note)
    return length if length > 0 else longest


def _read_batch_sizes(train: Call, batcher: Call, length: int | None) -> None:
    runtime.configure()
    devices = max(jax.device_count(), train.ledger.min_devices)
    target = f"train.batch_size, for {devices} device(s)"
    name = "batch_size" if batcher.get("batch_size", int | None) else "batch_size_per_device"
    batcher.inert(
        "The other batch size setting takes precedence.", "batch_size", "batch_size_per_device"
    )
    stated = batcher.map(name, target, int, 32)
    if name == "batch_size_per_device":
        stated *= devices
    size = stated
    eval_size = batcher.map("eval_batch_size", "eval.batch_size", int, 32)

    if length is None:
        for key in (name, *filter(batcher.stated, _BUCKETING)):
            batcher.changed(key, _SENTENCES)
    elif buckets := batcher.map("buckets", target, tuple[list[int], list[int]] | None):
        boundaries, sizes = buckets
        bucket = sum(length > boundary for boundary in boundaries)
        size = eval_size = sizes[bucket] if bucket < len(sizes) else 0
        unused = (name, "eval_batch_size", "variable_shapes", "bucket_length")
        batcher.inert("The buckets determine the batch size.", *unused)
    elif batcher.map("variable_shapes", target, bool, True):
        size = _bucketed_batch_size(batcher, name, stated, length, devices)
        eval_size = devices
        note = "At this length, upstream evaluates one sequence on each device."
        batcher.inert(note, "eval_batch_size")
    else:
        batcher.inert("There are no buckets.", "bucket_length")
    batcher.put("train.batch_size", size, name)
    batcher.put("eval.batch_size", eval_size, "eval_batch_size")
    batches = train.map("eval_steps", "eval.max_examples", int, 10)
    train.put("eval.max_examples", batches * eval_size or None, "eval_steps")


def _bucketed_batch_size(batcher: Call, name: str, stated: int, length: int, devices: int) -> int:
    """Returns the batch size that Trax's default length buckets give.

    Upstream halves the batch each time the length doubles, down to one sequence per device.
    """
    unit = batcher.map("bucket_length", "train.batch_size", int, 32)
    doublings = next((n for n in range(-2, 5) if length <= unit * 2**n), None)
    if doublings is not None:
        return max(int(stated / 2**doublings) // devices, 1) * devices
    if stated == devices:
        return stated
    note = "At this length, upstream takes one sequence per device, whatever the batch size."
    if batcher.ledger.as_upstream:
        batcher.inert(note, name)
        return devices
    batcher.changed(name, f"{note} Seedbed applies it as train.batch_size.")
    return stated
