"""Reads the lists of steps, from `TFDS` to `Batch`, that `make_inputs` takes."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

from seedbed.importers.reasons import ANY_ORDER, FULL_SHUFFLE
from seedbed.importers.trax.batches import BY_LENGTH, put_batch_sizes
from seedbed.importers.trax.bindings import Call
from seedbed.importers.trax.model import longest_sequence, model_of
from seedbed.importers.trax.text import (
    T5_VOCABULARY,
    WINDOWS,
    put_evaluated_split,
    text_split,
)

_VOCABULARIES = "gs://trax-ml/vocabs/"
_ByField = dict[int, list[int]] | None


@dataclasses.dataclass
class _Stream:
    """What the steps so far make of an example. Fields are numbered as in upstream's tuples."""

    keys: list[str] = dataclasses.field(default_factory=list)
    tokens: dict[str, Any] = dataclasses.field(default_factory=dict)
    limits: dict[int, int] = dataclasses.field(default_factory=dict)
    appended: dict[int, int] = dataclasses.field(default_factory=dict)
    is_joined: bool = False
    length: int | None = None
    batch_size: int | None = dataclasses.field(default=None, compare=False)
    source: Call | None = dataclasses.field(default=None, compare=False)

    @property
    def has_prompt(self) -> bool:
        return self.is_joined and len(self.keys) == 2


def read_pipelines(inputs: Call) -> None:
    """Translates `train_stream` and `eval_stream`, which must read and tokenise text from TFDS."""
    train = _read_stream(inputs, "train_stream")
    evaluated = None
    if inputs.map("eval_stream", "data") is not None:
        evaluated = _read_stream(inputs, "eval_stream")
    if train is None:
        inputs.put("task.tokens", {"type": "ids", "length": longest_sequence(inputs.ledger)})
        return
    _put_tokens(inputs, train)
    _put_sources(train, evaluated)
    if evaluated and evaluated != train:
        inputs.changed("eval_stream", "Seedbed prepares its examples as train_stream does.")
    assert train.batch_size is not None
    put_batch_sizes(inputs, "train_stream", train.batch_size, (evaluated or train).batch_size or 0)


def _read_stream(inputs: Call, name: str) -> _Stream | None:
    """Follows a list of steps. If Seedbed cannot, it reports why and returns None."""
    stated = inputs.map(name, "data, task.tokens, task.fields", list[Any])
    steps = [inputs.referred_to(name, each) for each in _flattened(stated)]
    stream = _Stream()
    for step in steps:
        if step.name in _STEPS:
            _STEPS[step.name](step, stream)
    if problem := _problem([step.name for step in steps], stream):
        inputs.unsupported(name, problem)
        return None
    return stream


def _flattened(steps: list[Any]) -> Iterator[Any]:
    for step in steps:
        yield from _flattened(step) if isinstance(step, list) else [step]


def _problem(names: list[str], stream: _Stream) -> str | None:
    """Returns why the steps do not make batches of text for a language model, if they do not."""
    if unknown := [name for name in names if name not in _STEPS]:
        return f"Seedbed has no {unknown[0]} here. It supports: {', '.join(_STEPS)}."
    ranks = [_ORDERED.index(name) for name in names if name in _ORDERED]
    if ranks != sorted(set(ranks)):
        return f"Seedbed takes these steps only once, and in this order: {', '.join(_ORDERED)}."
    if not (stream.source and stream.tokens and stream.batch_size is not None):
        return "Seedbed needs it to have TFDS, a step that tokenises, and one that makes batches."
    if len(stream.keys) > 2 or (len(set(stream.keys)) > 1 and not stream.is_joined):
        return (
            "It gives separate inputs and targets, as encoder-decoder models take them. For a "
            "language model, join two fields with ConcatenateToLMInput."
        )
    return None


def _put_tokens(inputs: Call, stream: _Stream) -> None:
    last = len(stream.keys) - 1
    fields = {"text": stream.keys[last], "max_text": stream.limits.get(last)}
    used = [last]
    if stream.has_prompt:
        fields |= {"prompt": stream.keys[0], "max_prompt": stream.limits.get(0)}
        fields |= {"separator": "", "separator_id": stream.appended.get(0)}
        used.append(0)
    length = stream.length
    if length is None and all(field in stream.limits for field in used):
        length = sum(stream.limits[field] + 1 for field in used)
    tokens = stream.tokens | {"packing": "none", "end_id": stream.appended.get(last)}
    if tokens["type"] == "subwords":
        tokens["adds_end"] = last in stream.appended
    tokens["length"] = length or longest_sequence(inputs.ledger)
    inputs.put("task.tokens", tokens, "train_stream")
    inputs.put("task.fields", fields, "train_stream")


def _put_sources(train: _Stream, evaluated: _Stream | None) -> None:
    assert train.source
    name = train.source.get("dataset_name", str)
    if not train.source.get("train", bool, True):
        train.source.unsupported("train", "Seedbed does not train on the evaluated split.")
    train.source.put("data.train", text_split(train.source, name, "train"), "dataset_name")
    if source := evaluated and evaluated.source:
        if source.get("train", bool, True):
            source.changed("train", "Upstream scores its training data. Seedbed scores none of it.")
        put_evaluated_split(source, source.get("dataset_name", str))


def _tfds(step: Call, stream: _Stream) -> None:
    stream.source = step
    stream.keys = step.map("keys", "task.fields", list[str]) or [""]
    step.map("dataset_name", "data", str)
    step.map("data_dir", "data", str | None)
    step.map("train", "data", bool, True)
    step.map("eval_holdout_size", "data.holdout", float, 0)
    step.require("tfds_preprocess_fn", None, feature="custom preprocessing function")
    step.require("use_alt_eval", False, feature="alternative evaluation split")
    if step.get("shuffle_train", bool, True):
        step.inert(FULL_SHUFFLE if step.get("train", bool, True) else ANY_ORDER, "shuffle_train")
    else:
        step.changed("shuffle_train", FULL_SHUFFLE)
    for name in ("host_id", "n_hosts"):
        step.require(name, None, feature="choice of a host's share of the data")


def _tokenize(step: Call, stream: _Stream) -> None:
    kind = step.map("vocab_type", "task.tokens.type", str, "subword")
    if step.get("keys", list[int] | None) in (None, list(range(len(stream.keys)))):
        step.inert("Every field is tokenised.", "keys")
    else:
        step.unsupported("keys", "Seedbed tokenises every field.")
    if kind == "char":
        offset = step.map("n_reserved_ids", "task.tokens.offset", int, 0)
        stream.tokens = {"type": "text", "offset": offset}
        step.inert("Bytes need no vocabulary.", "vocab_file", "vocab_dir")
        return
    step.require("n_reserved_ids", 0, feature="offset for a tokenizer's ids")
    if kind == "sentencepiece":
        file = step.map("vocab_file", "task.tokens.tokenizer", str)
        folder = step.map("vocab_dir", "task.tokens.tokenizer", str | None) or _VOCABULARIES
        path = file if "://" in file else os.path.join(folder, file)
        stream.tokens = {"type": "subwords", "tokenizer": path}
        return
    note = f"Seedbed reads no {kind} vocabulary of Trax. It supports: char, sentencepiece."
    step.unsupported("vocab_type", note)
    for name in ("vocab_file", "vocab_dir"):
        step.changed(name, "Seedbed trains a tokenizer of the model's vocab_size in its place.")
    stream.tokens = {"type": "subwords", "size": model_of(step.ledger).get("vocab_size", int)}


def _sentencepiece(step: Call, stream: _Stream) -> None:
    path = step.map("spm_path", "task.tokens.tokenizer", str | None) or T5_VOCABULARY
    step.inert("No text is given the extra ids.", "extra_ids")
    stream.keys = stream.keys[:1]
    stream.tokens = {"type": "subwords", "tokenizer": path}


def _truncate(step: Call, stream: _Stream) -> None:
    stream.limits = _one_for_each(step, "len_map", "task.fields.max_prompt, task.fields.max_text")


def _append(step: Call, stream: _Stream) -> None:
    stream.appended = _one_for_each(step, "val", "task.fields.separator_id, task.tokens.end_id")


def _one_for_each(step: Call, name: str, target: str) -> dict[int, int]:
    stated = step.map(name, target, _ByField) or {}
    if any(len(numbers) != 1 for numbers in stated.values()):
        step.unsupported(name, "Seedbed takes one number for each field.")
        return {}
    return {field: number for field, (number,) in stated.items()}


def _concatenate(step: Call, stream: _Stream) -> None:
    stream.is_joined = True
    if len(stream.keys) == 2:
        stream.length = step.map("pad_to_length", "task.tokens.length", int | None) or stream.length
    else:
        step.inert("Upstream pads only a pair of fields.", "pad_to_length")


def _pad(step: Call, stream: _Stream) -> None:
    lengths = step.map("len_map", "task.tokens.length", dict[int, int])
    stream.length = max(lengths.values(), default=stream.length)
    step.require("multiple", False, feature="padding to a multiple of a length")
    step.changed("pad_value", "Seedbed pads with 0, and scores no padding.")


def _filter_by_length(step: Call, stream: _Stream) -> None:
    stream.length = step.get("max_length", int | None) or stream.length
    step.changed("max_length", WINDOWS)
    step.require("min_length", 0, 1, None, feature="filter for short texts")
    step.require("length_axis", 0)
    step.changed("length_keys", WINDOWS)


def _filter_empty(step: Call, stream: _Stream) -> None:
    step.require("axes", None)
    step.inert("It only writes a log.", "debug")


def _batch(step: Call, stream: _Stream) -> None:
    stream.batch_size = step.map("batch_size", "train.batch_size, eval.batch_size", int)


def _bucket(step: Call, stream: _Stream) -> None:
    """Takes the size of the bucket that the longest sequences fall into."""
    boundaries, sizes = (step.get(name, list[int]) for name in ("boundaries", "batch_sizes"))
    length = stream.length or longest_sequence(step.ledger)
    bucket = sum(length > boundary for boundary in boundaries)
    stream.batch_size = sizes[bucket] if bucket < len(sizes) else 0
    for name in ("boundaries", "batch_sizes", "length_keys", "length_axis", "strict_pad_on_len"):
        step.changed(name, BY_LENGTH)


def _loss_weights(step: Call, stream: _Stream) -> None:
    pad_id = step.map("id_to_mask", "task.tokens.pad_id", int | None)
    if pad_id is not None and stream.tokens:
        stream.tokens["pad_id"] = pad_id


def _without_effect(reason: str, *names: str) -> Callable[[Call, _Stream], None]:
    return lambda step, _: step.inert(reason, *names)


_STEPS: dict[str, Callable[[Call, _Stream], None]] = {
    "TFDS": _tfds,
    "ConvertToUnicode": _without_effect("Seedbed always decodes text as UTF-8.", "keys"),
    "Tokenize": _tokenize,
    "SentencePieceTokenize": _sentencepiece,
    "TruncateToLength": _truncate,
    "AppendValue": _append,
    "ConcatenateToLMInput": _concatenate,
    "PadToLength": _pad,
    "Batch": _batch,
    "BucketByLength": _bucket,
    "AddLossWeights": _loss_weights,
    "FilterByLength": _filter_by_length,
    "FilterEmptyExamples": _filter_empty,
    "Shuffle": _without_effect(FULL_SHUFFLE, "queue_size"),
    "Prefetch": _without_effect("It only affects speed.", "n_prefetch"),
    "Log": _without_effect("It only writes a log.", "n_steps_per_example", "only_shapes"),
}
_ORDERED = list(_STEPS)[: list(_STEPS).index("AddLossWeights")]
"""The steps whose result depends on their order."""
