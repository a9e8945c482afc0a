"""Reads `data_streams`: a data set of TFDS or tensor2tensor, and its preprocessing function."""

import os
import re
from typing import Any

from seedbed.importers.reasons import FULL_SHUFFLE
from seedbed.importers.trax.batches import Sequences
from seedbed.importers.trax.bindings import Call
from seedbed.importers.trax.model import longest_sequence
from seedbed.importers.trax.text import T5_VOCABULARY, WINDOWS, put_text_splits

DATA_SET_KEY = "data_streams.dataset_name"

_IMAGENET64 = "t2t_image_imagenet64_gen_flat_rev"
_ENWIK8 = "t2t_enwik8_l65k"
_BAIR = "t2t_video_bair_robot_pushing"
_CIFAR10 = "cifar10"
_PLAIN = "no_preprocess"
_LM1B = "lm1b_preprocess"
_PAIRS = "wmt_concat_preprocess"
_C4 = "c4_preprocess"
_KNOWN = (
    f"{_IMAGENET64}, {_ENWIK8}, {_BAIR}, {_CIFAR10}, t2t_languagemodel_*, any t2t_* with "
    f"{_PAIRS}, and any text of TFDS with {_C4}"
)


def read_data_set(streams: Call) -> Sequences:
    """Translates the data set, and describes its sequences."""
    name = streams.map("dataset_name", "data", str | None) or ""
    streams.map("data_dir", "data", str | None)
    streams.inert(FULL_SHUFFLE, "shuffle_buffer_size")
    streams.require("bare_preprocess_fn", None, feature="custom preprocessing function")
    step = streams.referred_to("preprocess_fn", streams.get("preprocess_fn", Any, f"@{_PLAIN}"))
    is_waived = DATA_SET_KEY in streams.ledger.allowed
    if step.name == _C4 and name and not name.startswith("t2t_") and not is_waived:
        return _read_tfds_text(streams, name)

    streams.require("eval_holdout_size", 0, feature="such slice; use data.holdout instead")
    if is_waived:
        return _read_unknown(streams, name)
    if name == _CIFAR10:
        return _read_cifar10(streams)
    if name == _IMAGENET64:
        return _read_imagenet64(streams)
    if name == _ENWIK8:
        return _read_enwik8(streams)
    if name == _BAIR:
        return _read_bair(streams)
    if step.name == _PAIRS and name.startswith("t2t_"):
        return _read_pairs(streams, name)
    if re.fullmatch(r"t2t_languagemodel_\w+", name):
        _put_records(streams, {"type": "token_records"}, name)
        return _read_sentences(streams, _preprocessing(streams, "targets", _PLAIN, _LM1B))
    return _read_unknown(streams, name)


def _preprocessing(streams: Call, feature: str, *known: str) -> Call:
    """Returns the preprocessing function, for a model whose inputs and targets are `feature`."""
    streams.require("input_name", None, feature)
    streams.require("target_name", None, feature)
    return streams.follow("preprocess_fn", "task.tokens", known, _PLAIN)


def _read_unknown(streams: Call, name: str) -> Sequences:
    note = f"Seedbed does not know {name or 'this data'}. It supports: {_KNOWN}."
    streams.unsupported("dataset_name", note)
    return _read_sentences(streams, _preprocessing(streams, "targets", _PLAIN))


def _read_cifar10(streams: Call) -> Sequences:
    step = _preprocessing(streams, "image", "cifar10_augmentation_flatten_preprocess")
    weight = step.map("predict_image_train_weight", "task.tokens.pixel_weight", float, 0.01)
    tokens = {"type": "pixels", "size": 32, "label": True, "pixel_weight": weight}
    augment = [{"type": "pad_and_crop", "pixels": 4}, "flip"]
    streams.put("task.tokens", tokens | {"augment": augment}, "dataset_name")
    source = {"type": "tfds", "name": _CIFAR10, "data_dir": streams.get("data_dir")}
    for ours, theirs in {"train": "train", "validation": "test"}.items():
        streams.put(f"data.{ours}", source | {"split": theirs}, "data_dir")
    return Sequences(32 * 32 * 3 + 1, is_fixed=True, are_pixels=True)


def _read_imagenet64(streams: Call) -> Sequences:
    _preprocessing(streams, "targets", _PLAIN)
    source = {"type": "image_records", "label_key": None}
    _put_records(streams, source, _IMAGENET64, "image_imagenet64_gen")
    streams.put("task.tokens", {"type": "pixels", "size": 64}, "dataset_name")
    return Sequences(64 * 64 * 3, is_fixed=True, are_pixels=True)


def _read_enwik8(streams: Call) -> Sequences:
    _preprocessing(streams, "targets", _PLAIN)
    _put_records(streams, {"type": "token_records"}, _ENWIK8)
    streams.put("task.tokens", {"type": "text", "offset": 2, "length": 2**16}, "dataset_name")
    return Sequences(2**16, is_fixed=True)


def _read_bair(streams: Call) -> Sequences:
    _preprocessing(streams, "targets", "bair_robot_pushing_preprocess")
    video = Call(streams.ledger, "bair_robot_pushing_hparams", streams.scopes)
    given = video.map("video_num_input_frames", "data.train.prompt_frames", int, 1)
    predicted = video.map("video_num_target_frames", "data.train.frames", int, 15)
    source = {"type": "frame_records", "prompt_frames": given, "frames": predicted}
    _put_records(streams, source, _BAIR)
    length = (given + predicted) * 64 * 64 * 3
    streams.put("task.tokens", {"type": "ids", "length": length}, "dataset_name")
    return Sequences(length, is_fixed=True, are_pixels=True)


def _read_sentences(streams: Call, step: Call) -> Sequences:
    length = 0
    if step.name == _LM1B:
        length = step.get("max_target_length", int, -1)
        for name in ("max_target_length", "max_eval_target_length"):
            step.changed(name, WINDOWS)
    if length <= 0:
        length = longest_sequence(streams.ledger)
    streams.put("task.tokens", {"type": "ids", "length": length}, "dataset_name")
    return Sequences(length, is_fixed=False)


def _read_pairs(streams: Call, name: str) -> Sequences:
    """Translates records whose `inputs` are a prompt, which id 0 separates from their `targets`."""
    streams.require("input_name", None, "inputs")
    streams.require("target_name", None, "targets")
    step = streams.follow("preprocess_fn", "task.fields", [_PAIRS], _PAIRS)
    _put_records(streams, {"type": "token_records"}, name)
    fields: dict[str, Any] = {"prompt": "inputs", "text": "targets", "separator_id": 0}
    limit = step.get("max_length", int, -1)
    if limit > 0:
        fields |= {"max_prompt": limit, "max_text": limit}
    length = 2 * limit + 1 if limit > 0 else longest_sequence(streams.ledger)
    note = "Upstream drops longer pairs. Seedbed keeps the first max_length tokens of each side."
    for key in filter(step.stated, ("max_length", "max_eval_length")):
        step.changed(key, note)
    streams.put("task.fields", fields, "preprocess_fn")
    streams.put("task.tokens", {"type": "ids", "length": length}, "dataset_name")
    return Sequences(length, is_fixed=False)


def _read_tfds_text(streams: Call, name: str) -> Sequences:
    streams.require("input_name", "targets", "inputs")
    streams.require("target_name", "text")
    step = streams.follow("preprocess_fn", "task.tokens", [_C4], _C4)
    if step.map("tokenization", "task.tokens.type", str | None) != "spc":
        step.unsupported("tokenization", "Seedbed has no tokens of code points. It supports: spc.")
    tokenizer = step.map("spm_path", "task.tokens.tokenizer", str | None, T5_VOCABULARY)
    length = step.get("max_target_length", int, -1)
    step.changed("max_target_length", WINDOWS)
    if length <= 0:
        length = longest_sequence(streams.ledger)
    tokens = {"type": "subwords", "tokenizer": tokenizer or T5_VOCABULARY, "packing": "none"}
    streams.put("task.tokens", tokens | {"length": length, "adds_end": False}, "preprocess_fn")
    put_text_splits(streams, name)
    return Sequences(length, is_fixed=False)


def _put_records(streams: Call, source: dict[str, Any], name: str, stem: str = "") -> None:
    """Writes the training and validation sources for the tensor2tensor data set `name`."""
    folder = streams.get("data_dir") or f"~/tensorflow_datasets/{name}"
    for ours, theirs in {"train": "train", "validation": "dev"}.items():
        files = [os.path.join(folder, f"{stem or name.removeprefix('t2t_')}-{theirs}*")]
        streams.put(f"data.{ours}", source | {"files": files}, "data_dir")
