"""Reads a language model's `input.*` and `evalers[...]`: the TFDS text, its tokens and packing."""

from typing import Any

import pydantic

from seedbed.importers.axlearn.inputs import (
    SHUFFLING,
    evalers_of,
    read_evalers,
    read_training_batches,
)
from seedbed.importers.axlearn.layers import agreed
from seedbed.importers.axlearn.sections import class_of, expect, items
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import FULL_SHUFFLE, LABEL

_TOKENS = "task.tokens"
_MIXTURE = "mixture_train_input_source"
_JOINED = (
    "Seedbed joins all documents and drops nothing. A row's first input is the end token, where "
    "AXLearn's is the token before the row."
)


def read_text_inputs(root: Section) -> None:
    """Translates the training input and every evaler."""
    train = root["input"]
    read_training_batches(train)
    expect(train["processor"], "identity")
    sources = [evaler["input.source"] for evaler in evalers_of(root).values()]
    source = train["source"]
    kind = expect(source, _MIXTURE, "tfds_input", "tfds_dataset", target="data.train")
    if kind == _MIXTURE:
        source.put("data.train", _read_mixture(source), "fn")
        _read_packing(source["preprocessor"])
    else:
        source.put("data.train", _read_split(source, "data.train"), "dataset_name")
        source.put(f"{_TOKENS}.packing", "joined")
    for name in filter(source.stated, SHUFFLING):
        source.changed(name, FULL_SHUFFLE)
    if kind == "tfds_dataset":
        note = "Seedbed reads the input_ids of these ready-made rows, and not their target_labels."
        source.changed("fn", note)
    else:
        sources.insert(0, source)
    _read_tokens(sources or [source], default_newline="<n>" if kind == _MIXTURE else "\n")
    _read_special_ids(root["model.decoder"])
    read_evalers(root, _read_evaluation_source)


def _read_mixture(source: Section) -> dict[str, Any]:
    parts = []
    for name in items(source, "data_mixture_components") or ["data_mixture_components[0]"]:
        part = source[name]
        part.inert(LABEL, "['info']")
        part.changed("['shuffle_buffer_size']", FULL_SHUFFLE)
        parts.append((part, _read_split(part, "data.train", "['name']", "['split']")))
    if len(parts) == 1:
        [(part, settings)] = parts
        part.inert("There is no other data set to weigh it against.", "['weight']")
        return settings
    weighted = [
        {"source": settings, "weight": part.map("['weight']", "data.train", float)}
        for part, settings in parts
    ]
    return {"type": "mixture", "parts": weighted}


def _read_split(
    source: Section, target: str, name: str = "dataset_name", split: str = "split"
) -> dict[str, Any]:
    return {
        "type": "tfds_text",
        "name": source.map(name, target, str),
        "split": source.map(split, target, str, "train"),
        "data_dir": source.map("data_dir", target, str | None),
    }


def _read_packing(preprocessor: Section) -> None:
    expect(preprocessor, "lm_text_preprocessor")
    target = f"{_TOKENS}.packing"
    method = str(preprocessor.map("packing_method", target))
    is_masked = "eos_delim_mask" in method.lower()
    preprocessor.put(target, "documents" if is_masked else "joined")
    if not is_masked and method != "None" and "eos_delim_no_mask" not in method.lower():
        preprocessor.unsupported("packing_method", "Seedbed does not know this way of packing.")
    note = (
        "Seedbed packs whole documents into each row, and drops nothing." if is_masked else _JOINED
    )
    for name in ("max_padding_fraction", "window_size"):
        preprocessor.changed(name, note)
    preprocessor.changed("shuffle_buffer_size", FULL_SHUFFLE)


def _read_evaluation_source(section: Section) -> dict[str, Any]:
    expect(section["processor"], "identity")
    source = section["source"]
    if expect(source, "tfds_input") == class_of(source):
        source.changed(
            "fn",
            "AXLearn scores each document alone, in overlapping windows. Seedbed packs them as in "
            "training, which gives some tokens less context.",
        )
    return _read_split(source, "data")


def _read_tokens(sources: list[Section], default_newline: str) -> None:
    """Seedbed tokenises all splits alike, as the first of these sources says."""
    first = sources[0]
    first.put(f"{_TOKENS}.type", "subwords")
    name, target = "max_sequence_length", f"{_TOKENS}.length"
    lengths = [source.map(name, target, int) for source in sources]
    first.put(target, lengths[0], name)
    files = [_tokenizer_file(source["vocab_cfg"]) for source in sources]
    first.put(f"{_TOKENS}.tokenizer", agreed(sources, "vocab_cfg", files), "vocab_cfg")

    name, target = "replace_newlines_with", f"{_TOKENS}.newline"
    newlines = [first.map(name, target, str, default_newline)]
    newlines += [source.map(name, target, str, "\n") for source in sources[1:]]
    first.put(target, None if newlines[0] == "\n" else newlines[0], name)
    for key, values in {"max_sequence_length": lengths, name: newlines}.items():
        for source, value in zip(sources, values, strict=True):
            if value != values[0]:
                source.changed(key, f"Seedbed uses {values[0]!r} here too, as in training.")


def _tokenizer_file(vocabulary: Section) -> str:
    """Returns the tokenizer's path below AXLearn's DATA_DIR, which the config does not state."""
    target = f"{_TOKENS}.tokenizer"
    if expect(vocabulary, "vocab", "FujiV3Vocabulary", target=target) == "FujiV3Vocabulary":
        return f"tokenizers/hf/{vocabulary.map('filename', target, str)}"
    vocabulary.require("num_extra_ids", None, 0, feature="extra ids")
    return f"tokenizers/sentencepiece/{vocabulary.map('sentencepiece_model_name', target, str)}"


def _read_special_ids(decoder: Section) -> None:
    """AXLearn's first input is the end token, and it scores no target that is the pad token."""
    size = decoder.get("vocab_size", int)
    for name, default, settings in (
        ("eos_token_id", 1, ("end_id", "start_id")),
        ("pad_token_id", 0, ("pad_id",)),
    ):
        token = decoder.map(name, f"{_TOKENS}.{settings[0]}", pydantic.NonNegativeInt, default)
        if token >= size:
            decoder.changed(name, f"It is past the vocabulary of {size:,}, so it is not set.")
            continue
        for setting in settings:
            decoder.put(f"{_TOKENS}.{setting}", token, name)
