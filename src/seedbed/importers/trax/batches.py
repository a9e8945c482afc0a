"""Reads the sizes of batches, which Trax's `batcher` derives from the sequences' length."""

from typing import NamedTuple

import jax
import pydantic

from seedbed.devices import runtime
from seedbed.importers.reasons import FULL_SHUFFLE
from seedbed.importers.trax.bindings import Call
from seedbed.importers.trax.trainer import read_evaluated_batches
from seedbed.plurals import counted

BY_LENGTH = (
    "Upstream sorts sequences into batches by length, with a size for each length. Seedbed pads "
    "them to one length, scores no padding, and takes batches of one size."
)

_BUCKETING = ("variable_shapes", "bucket_length", "buckets", "max_eval_length", "strict_pad_on_len")
_TOKENS_PER_DEVICE = 2**14


class Sequences(NamedTuple):
    """What a batcher needs to know about a data set's sequences."""

    length: int
    is_fixed: bool
    """Whether all have that length. Otherwise it is the longest."""
    are_pixels: bool = False


def read_batcher(batcher: Call, sequences: Sequences) -> None:
    """Translates the batch sizes, and the id that the loss leaves out."""
    _read_padding(batcher, sequences.are_pixels)
    name, size = _stated_size(batcher, 32)
    eval_size = batcher.map("eval_batch_size", "eval.batch_size", int, 32)
    buckets = batcher.map("buckets", "train.batch_size", tuple[list[int], list[int]] | None)
    length = sequences.length
    if buckets and (sequences.is_fixed or length <= min(buckets[0], default=0)):
        size = eval_size = _size_of_bucket(batcher, buckets[0], buckets[1], length)
        unused = (name, "eval_batch_size", "variable_shapes", "bucket_length", "max_eval_length")
        batcher.inert("The buckets determine the batch size.", *unused)
    elif not sequences.is_fixed:
        _report_bucketing(batcher, name)
    elif batcher.map("variable_shapes", "train.batch_size", bool, True):
        size, eval_size = _sizes_by_default_buckets(batcher, name, size, eval_size, length)
    else:
        note = "There are no buckets."
        batcher.inert(note, "bucket_length", "max_eval_length", "strict_pad_on_len")
    put_batch_sizes(batcher, name, size, eval_size)


def read_batches_without_data(batcher: Call, length: int) -> None:
    """Translates a batcher that no data set feeds. Long sequences get small batches by default."""
    _read_padding(batcher, are_pixels=False)
    name, size = _stated_size(batcher, min(max(_TOKENS_PER_DEVICE // max(length, 1), 1), 32))
    _report_bucketing(batcher)
    eval_size = batcher.map("eval_batch_size", "eval.batch_size", int, size)
    put_batch_sizes(batcher, name, size, eval_size)


def put_batch_sizes(call: Call, name: str, size: int, eval_size: int) -> None:
    """Writes both batch sizes, and the number of examples in an evaluation."""
    call.put("train.batch_size", size, name)
    call.put("eval.batch_size", eval_size, "eval_batch_size")
    read_evaluated_batches(call.ledger, eval_size)


def _read_padding(batcher: Call, are_pixels: bool) -> None:
    pad_id = batcher.map("id_to_mask", "task.tokens.pad_id", int | None)
    if pad_id is not None and are_pixels:
        note = "Every pixel value is a real token, so none can be masked."
        batcher.unsupported("id_to_mask", note)
    elif pad_id is not None:
        batcher.put("task.tokens.pad_id", pad_id, "id_to_mask")
    batcher.inert(FULL_SHUFFLE, "batch_shuffle_size")
    batcher.inert(
        "A language model's inputs are as long as its targets.", "buckets_include_inputs_in_length"
    )


def _device_count(call: Call) -> int:
    runtime.configure()
    return max(jax.device_count(), call.ledger.min_devices)


def _stated_size(batcher: Call, default: int) -> tuple[str, int]:
    """Returns the argument that gives the training batch's size, and that size over all devices."""
    devices = _device_count(batcher)
    name = "batch_size" if batcher.get("batch_size", int | None) else "batch_size_per_device"
    note = "The other batch size setting takes precedence."
    batcher.inert(note, "batch_size", "batch_size_per_device")
    size = batcher.map(name, f"train.batch_size, for {counted(devices, 'device')}", int, default)
    return name, size * devices if name == "batch_size_per_device" else size


def _report_bucketing(batcher: Call, *names: str) -> None:
    for name in (*names, *filter(batcher.stated, _BUCKETING)):
        batcher.changed(name, BY_LENGTH)


def _size_of_bucket(batcher: Call, boundaries: list[int], sizes: list[int], length: int) -> int:
    bucket = sum(length > boundary for boundary in boundaries)
    _report_padding(batcher, "buckets", length, boundaries[bucket : bucket + 1])
    return sizes[bucket] if bucket < len(sizes) else 0


def _report_padding(batcher: Call, name: str, length: int, boundary: list[int]) -> None:
    """Reports a bucket that is longer than the sequences, which upstream fills with zeros."""
    if boundary and boundary[0] > length:
        note = (
            f"Upstream pads sequences of {length:,} tokens for a bucket of {boundary[0]:,}, and "
            "scores the padding unless it is masked. Seedbed scores none."
        )
        for each in filter(batcher.stated, (name, "strict_pad_on_len")):
            batcher.changed(each, note)
    else:
        batcher.inert("The sequences need no padding.", "strict_pad_on_len")


def _sizes_by_default_buckets(
    batcher: Call, name: str, size: int, eval_size: int, length: int
) -> tuple[int, int]:
    """Returns the sizes of training and evaluation batches that Trax's default buckets give.

    Upstream halves a batch each time the length doubles, down to one sequence per device.
    """
    devices = _device_count(batcher)
    unit = batcher.map("bucket_length", "train.batch_size", pydantic.PositiveInt, 32)
    doublings = next((n for n in range(-2, 5) if length <= unit * 2**n), None)
    last_boundary = batcher.get("max_eval_length", int | None) or 32 * unit

    def halved(size: int, times: int) -> int:
        return max(int(size / 2**times) // devices, 1) * devices

    batcher.inert("The sequences fill their bucket, or have another.", "max_eval_length")
    if doublings is not None and unit * 2**doublings < last_boundary:
        eval_size = halved(eval_size, doublings)
    else:
        eval_size = devices
        note = "At this length, upstream evaluates one sequence on each device."
        batcher.inert(note, "eval_batch_size")
        _report_padding(batcher, "max_eval_length", length, [last_boundary])
    if doublings is not None:
        batcher.map("max_eval_length", "eval.batch_size")
        _report_padding(batcher, "bucket_length", length, [int(unit * 2**doublings)])
        return halved(size, doublings), eval_size

    note = "At this length, upstream takes one sequence per device, whatever the batch size."
    if size != devices and batcher.ledger.as_upstream:
        batcher.inert(note, name)
        return devices, eval_size
    if size != devices:
        batcher.changed(name, f"{note} Seedbed applies it as train.batch_size.")
    return size, eval_size
