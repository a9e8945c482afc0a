import threading

import numpy as np
import pytest

from seedbed.data import Source
from seedbed.data.loader import Loader
from seedbed.data.unreadable import UnreadableRecords
from seedbed.errors import DataError, UnreadableRecordError


class Numbers(Source):
    def __init__(self, size, corrupt=()):
        self.size, self.corrupt, self.threads = size, corrupt, set()

    def __len__(self):
        return self.size

    def read(self, index):
        self.threads.add(threading.current_thread())
        if index in self.corrupt:
            raise UnreadableRecordError("is cut")
        return {"number": index}


class Noisy:
    """Reads a second record too, as a mosaic does."""

    image_decoding = None

    def example(self, fetch, index, rng, training):
        other = fetch(int(rng.integers(len(fetch))) if training else index)["number"]
        return fetch(index) | {"other": other, "noise": rng.random()}

    def blank_example(self):
        return {"number": np.int32(-1), "other": np.int32(-1), "noise": np.float32(0)}

    def finish_batch(self, batch, training):
        return batch


def column(batches, name):
    with batches as loaded:
        return np.concatenate([batch[name] for batch, _ in loaded]).tolist()


@pytest.mark.smoke
def test_each_pass_is_a_fresh_permutation_made_in_the_background():
    source = Numbers(23)
    stream = column(Loader(source, Noisy(), 0, 4).training(range(12)), "number")
    assert sorted(stream[:23]) == sorted(stream[23:46]) == list(range(23))
    assert stream[:23] != stream[23:46]
    assert threading.current_thread() not in source.threads
    next_seed = column(Loader(source, Noisy(), 1, 4).training(range(6)), "number")
    assert next_seed[:23] not in (stream[:23], stream[23:46])


def test_a_table_of_a_size_that_grain_misshuffles_loses_no_row():
    table = Numbers(65_537)
    table.read_batch = lambda indices: {"number": indices}
    stream = column(Loader(table, Noisy(), 0, 65_537).training(range(1)), "number")
    assert sorted(stream) == list(range(65_537))


@pytest.mark.parametrize("name", ["number", "other", "noise"])
def test_a_batch_depends_on_neither_the_start_nor_the_workers(name):
    def stream(start, workers):
        loader = Loader(Numbers(23, corrupt={3, 9}), Noisy(), 7, 4, workers)
        return column(loader.training(range(start, 12)), name)

    whole = stream(0, 1)
    for start in range(12):
        assert stream(start, 1 + start % 4) == whole[4 * start :]


def test_a_host_reads_only_its_rows_of_the_same_batches():
    def rows(share, name):
        source = Numbers(23)
        read, source.seen = source.read, set()
        source.read = lambda index: source.seen.add(index) or read(index)
        with Loader(source, Noisy(), 7, 6, rows=share).evaluation() as batches:
            list(batches)
        assert source.seen == {index for index in range(23) if index % 6 in share}
        found = column(Loader(source, Noisy(), 7, 6, rows=share).training(range(8)), name)
        return np.reshape(found, (8, len(share)))

    for name in ("number", "noise", "id"):
        parts = [rows(share, name) for share in (range(4), range(4, 6), range(6, 6))]
        np.testing.assert_array_equal(np.hstack(parts), rows(range(6), name))


def test_a_corrupt_training_record_is_replaced_in_its_place():
    clean = column(Loader(Numbers(23), Noisy(), 0, 4).training(range(12)), "number")
    found = column(Loader(Numbers(23, {3}), Noisy(), 0, 4).training(range(12)), "number")
    assert 3 not in found
    assert {was for was, now in zip(clean, found, strict=True) if was != now} == {3}


@pytest.mark.parametrize("size", [1, 8, 37, 64])
def test_evaluation_has_each_sound_record_once(size):
    with Loader(Numbers(37, {5}), Noisy(), 0, size).evaluation() as batches:
        loaded = list(batches)
    assert {len(batch["valid"]) for batch, _ in loaded} == {size}
    numbers = np.concatenate([batch["number"][batch["valid"]] for batch, _ in loaded])
    assert numbers.tolist() == [n for n in range(37) if n != 5]
    assert [causes for _, causes in loaded if causes] == [{5: "is cut"}]


def test_a_source_of_nothing_but_corrupt_records_stops():
    with pytest.raises(DataError, match="in a row were unreadable"):
        column(Loader(Numbers(3, {0, 1, 2}), Noisy(), 0, 2).training(range(1)), "number")


def test_unreadable_records_are_named_once_and_capped(caplog):
    tally = UnreadableRecords(Numbers(20), 0.1, "left out")
    tally.add({4: "is cut"})
    tally.add({4: "is cut", 6: "is empty"})
    assert caplog.messages == [
        "record 4 is cut. It is left out.",
        "record 6 is empty. It is left out.",
    ]
    with pytest.raises(DataError, match=r"3 of 20 .* data\.max_unreadable"):
        tally.add({7: "is cut"})
