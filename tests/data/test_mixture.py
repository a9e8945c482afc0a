"""Corpora that are mixed by weight."""

import collections
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedbed.data import Source
from seedbed.data.sequences.mixture import Mixture
from seedbed.errors import DataError
from seedbed.experiment.config import Experiment


class Numbered(Source):
    def __init__(self, part, size):
        self.part, self.size = part, size

    def __len__(self):
        return self.size

    def read(self, index):
        return {"part": self.part, "number": index}

    def digests(self):
        return np.arange(self.size, dtype=np.uint64) + np.uint64(100 * self.part)


@given(st.lists(st.tuples(st.integers(1, 20), st.floats(0.05, 1)), min_size=1, max_size=4))
def test_an_epoch_has_every_record_and_each_parts_share(parts):
    sizes, weights = zip(*parts, strict=True)
    mixture = Mixture([Numbered(*each) for each in enumerate(sizes)], weights)
    records = [tuple(mixture.read(index).values()) for index in range(len(mixture))]
    assert mixture.digests().tolist() == [100 * part + number for part, number in records]
    repeats = collections.Counter(records)
    assert (len(repeats), min(repeats.values())) == (sum(sizes), 1)
    for part, weight in enumerate(weights):
        own = [repeats[part, number] for number in range(sizes[part])]
        assert max(own) - min(own) <= 1
        assert sum(own) == pytest.approx(len(records) * weight / sum(weights), abs=len(parts) / 2)


def test_a_vanishing_weight_is_refused():
    with pytest.raises(DataError, match="its weight in the mixture is so small"):
        len(Mixture([Numbered(0, 10), Numbered(1, 10)], [1, 1e-9]))


def mixing(files, weights, *overrides):
    parts = [
        {"source": {"type": "json_lines", "files": [str(file)]}, "weight": weight}
        for file, weight in zip(files, weights, strict=True)
    ]
    tree = {
        "task": {"type": "sequence", "tokens": {"type": "text", "length": 16, "packing": "joined"}},
        "data": {"train": {"type": "mixture", "parts": parts}},
        "train": {"steps": 1, "batch_size": 1},
        "schedule": {"type": "constant", "learning_rate": 0},
    }
    tree["data"].update(overrides)
    return Experiment.model_validate(tree)


def test_shares_count_packed_rows_and_a_holdout_has_no_trained_text(tmp_path):
    files = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    for file, count in zip(files, (200, 40), strict=True):
        rows = ({"text": f"{file.stem * 12} {number:03}"} for number in range(count))
        file.write_text("\n".join(map(json.dumps, rows)))
    splits = mixing(files, (1, 3), ("holdout", 0.2)).splits()
    texts = {
        name: [bytes(splits[name].read(n)["tokens"].tolist()) for n in range(len(splits[name]))]
        for name in ("train", "validation")
    }
    assert np.mean([b"b" in text for text in texts["train"]]) == pytest.approx(0.75, abs=0.01)
    assert not set(texts["train"]) & set(texts["validation"])
    assert len({*texts["train"], *texts["validation"]}) == 240
    assert not splits.overlap("validation").any()


@pytest.mark.parametrize("group_by", [None, r":(\d+)"])
def test_a_holdout_takes_whole_documents_of_each_corpus(group_by, tmp_path):
    files = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    rng = np.random.default_rng(0)
    for file in files:
        rows = ({"text": rng.bytes(1000).hex()} for _ in range(20))
        file.write_text("\n".join(map(json.dumps, rows)))
    splits = mixing(files, (1, 3), ("holdout", 0.2), ("group_by", group_by)).splits()
    for part in splits["validation"].parts:
        assert part.split.runs.lengths.tolist() in ([2000] * count for count in (3, 4, 5))


def test_a_part_in_a_bucket_stays_closed_unless_urls_are_allowed():
    with pytest.raises(DataError, match="opens no data in a bucket"):
        mixing(["s3://bucket/a.jsonl"], [1], ("open_urls", False)).splits()["train"]
