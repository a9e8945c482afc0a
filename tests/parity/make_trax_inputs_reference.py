"""Prints reference/trax_inputs.json. It needs what make_trax_reference.py needs."""

import itertools
import json
import random

import gin
import numpy as np
import trax_alone  # noqa: F401

# isort: split
from trax import data

TEXTS = [["The first article, which is long.", "Its summary"], ["Short", "é!"]]
STEPS = """\
make_inputs.train_stream = [
    @data.TFDS(), @data.Tokenize(), @data.TruncateToLength(), @data.AppendValue(),
    @data.ConcatenateToLMInput(), @data.Batch()]
data.Tokenize.vocab_type = 'char'
data.Tokenize.n_reserved_ids = 2
data.TruncateToLength.len_map = {0: (9,), 1: (6,)}
data.AppendValue.val = {0: [0], 1: [1]}
data.ConcatenateToLMInput.pad_to_length = 20
data.Batch.batch_size = 2
"""
SIZES = {"vocab_size": 5, "train_length": 7, "eval_min_length": 5, "eval_max_length": 9}


def joined_texts():
    gin.external_configurable(lambda: lambda _: itertools.cycle(map(tuple, TEXTS)), "Texts")
    gin.parse_config(STEPS.replace("data.TFDS", "Texts"))
    tokens, _, weights = next(data.inputs.make_inputs().train_stream(1))
    return {"gin": STEPS, "texts": TEXTS, "tokens": tokens.tolist(), "weights": weights.tolist()}


def generated(make):
    """Returns the lengths and ids that occur in each stream's questions and answers."""
    inputs, found = make(batch_size=1, **SIZES), {}
    for split, stream in {"train": inputs.train_stream, "validation": inputs.eval_stream}.items():
        rows = [(x[0], weights[0]) for x, _, weights in itertools.islice(stream(1), 10_000)]
        found[split] = {
            "question_lengths": sorted({int(weights.argmax()) for _, weights in rows}),
            "answer_lengths": sorted({int(weights.sum()) for _, weights in rows}),
            "ids": sorted({int(id) for x, weights in rows for id in x[: weights.argmax()]}),
        }
    return found


random.seed(0)
np.random.seed(0)
found = {
    "source": {"package": "trax", "version": "1.4.1", "method": "make_trax_inputs_reference.py"},
    "joined_texts": joined_texts(),
    "sizes": SIZES,
    "sequence_copy_inputs": generated(data.inputs.sequence_copy_inputs),
    "addition_inputs": generated(data.inputs.addition_inputs),
}
print(json.dumps(found))
