"""Images in Parquet files, WebDataset shards and NumPy arrays."""

import gc
import os
import pickle
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from published.image_layouts import (
    NAMES,
    arrays,
    class_folders,
    parquet_from_the_hub,
    photo,
    png,
    put,
    samples,
    write_parquet,
    write_tar,
)
from support import TINY, run_cli, saved_bytes

import seedbed
from seedbed.data.discovery import discover
from seedbed.errors import DataError, UnreadableRecordError


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("sheets"))


def opened(path):
    (source,) = discover(path).values()
    return source.open()


def assert_holds(source, numbers, order=None):
    assert len(source) == len(numbers)
    for index in order or range(len(numbers)):
        record = source.read(index)
        np.testing.assert_array_equal(record["image"], photo(numbers[index]))
        assert record["label"] in (NAMES[numbers[index] % 2], str(numbers[index] % 2))


@settings(max_examples=15)
@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=20),
    st.sampled_from(["none", "snappy", "zstd"]),
    st.booleans(),
    st.integers(1, 9),
    st.randoms(),
)
def test_parquet_in_any_order(tmp_path_factory, numbers, compression, dictionary, rows, random):
    path = tmp_path_factory.mktemp("parquet") / "a.parquet"
    options = {"compression": compression, "use_dictionary": dictionary, "row_group_size": rows}
    write_parquet(path, numbers, data_page_size=300, write_batch_size=2, **options)
    assert_holds(opened(path), numbers, random.sample(range(len(numbers)), len(numbers)))


@settings(max_examples=15)
@given(st.permutations(list(samples(range(6)))))
def test_a_samples_files_need_not_be_neighbours(tmp_path_factory, members):
    path = tmp_path_factory.mktemp("tar") / "a.tar"
    write_tar(path, members)
    assert_holds(opened(path), [int(name[2:9]) for name, _ in members if name.endswith("png")])


def test_one_image_has_one_hash_in_every_format(tmp_path):
    class_folders(tmp_path / "folders")
    write_parquet(tmp_path / "a.parquet", range(8))
    write_tar(tmp_path / "a.tar", samples(range(8)))
    digests = [set(opened(tmp_path / x).digests()) for x in ("folders", "a.parquet", "a.tar")]
    assert digests[0] == digests[1] == digests[2]
    assert len(digests[0]) == 8


def test_only_compressed_parquet_is_copied_and_a_damaged_copy_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_parquet(tmp_path / "plain.parquet", range(8), compression="none")
    assert_holds(opened(tmp_path / "plain.parquet"), range(8))
    assert not list(tmp_path.glob("cache/seedbed/unpacked/*"))
    write_parquet(tmp_path / "a.parquet", range(8))
    source = opened(tmp_path / "a.parquet")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_holds(source, range(8)), range(4)))
    (copy,) = (x for x in tmp_path.glob("cache/seedbed/unpacked/*") if not x.suffix)
    copy.write_bytes(b"x" * copy.stat().st_size)
    assert_holds(pickle.loads(pickle.dumps(source)), range(8))
    copy.unlink()
    assert_holds(source, range(8))


def test_parquet_is_read_without_room_in_the_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("SEEDBED_CACHE_GB", "0")
    write_parquet(tmp_path / "a.parquet", range(8))
    assert_holds(opened(tmp_path / "a.parquet"), range(8))
    assert caplog.text.count("is read slowly") == 1


def test_an_edit_under_a_running_job_is_noticed(tmp_path):
    write_tar(tmp_path / "a.tar", samples(range(4)))
    source = opened(tmp_path / "a.tar")
    write_tar(tmp_path / "a.tar", samples(range(1, 5)))
    with pytest.raises(UnreadableRecordError, match="has changed"):
        source.read(0)


def test_the_labels_of_parquet(tmp_path, caplog):
    path = tmp_path / "a.parquet"
    write_parquet(path, range(3), [1, -1, 0], ["zebra", "ant", "bee"])
    assert (opened(path).labels, opened(path).classes) == (
        ["ant", "zebra"],
        ("zebra", "ant", "bee"),
    )
    assert "image 1 (1.png): left out, as it has no label" in caplog.text
    write_parquet(path, range(3), [1, -1, 1], None)
    assert opened(path).labels == ["1", "-1", "1"]
    write_parquet(path, range(3), [[0, 1], [], [1]])
    assert discover(path)[""].is_multi_label()
    assert opened(path).labels == [NAMES, (), ("dog",)]
    for labels, message in ([0, 2], "image 1 .* 2 is not among"), ([0.5, 1], "0.5 is not a class"):
        write_parquet(path, range(2), labels)
        with pytest.raises(DataError, match=message):
            opened(path)


def test_a_parquet_column_groups_the_holdout(tmp_path):
    table = {"img": [png(n) for n in range(4)], "label": [0, 1, -1, 0], "Patient": list("abca")}
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    assert opened(tmp_path).groups("patient").tolist() == [0, 1, 0]


def _cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def _missing_shard(root):
    parquet_from_the_hub(root)
    next(root.glob("data/train-00001*")).unlink()


def _damaged_test_split(root):
    parquet_from_the_hub(root)
    _cut(root / "data/test-00000-of-00001.parquet", 500)


def _two_configs(root):
    for config in ("small", "large"):
        write_parquet(root / config / "train-00000-of-00001.parquet", range(2))


def _other_names(root):
    write_parquet(root / "0.parquet", range(2))
    write_parquet(root / "1.parquet", range(2), names=NAMES[::-1])


def _cut_tar(size):
    def write(root):
        write_tar(root / "a.tar", samples(range(4)))
        _cut(root / "a.tar", size)

    return write


class _Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (_missing_shard, "lacks 1 of its numbered shards"),
        (_damaged_test_split, r"test-00000-of-00001\.parquet: is not a whole Parquet file"),
        (lambda root: put(root / "a.parquet", "PAR1"), r"a\.parquet: is not a whole"),
        (_two_configs, "could each be the train split"),
        (_other_names, r"1\.parquet: names other classes"),
        (_cut_tar(4096), r"a\.tar: is not a whole tar file"),
        (_cut_tar(4200), r"a\.tar: is not a whole tar file"),
        (_cut_tar(3600), r"a\.tar: is not a whole tar file"),
        (lambda x: write_tar(x / "a.tar.gz", samples([0]), "w:gz"), r"a\.tar\.gz: .* plain \.tar"),
        (
            lambda x: write_tar(x / "a.tar", samples([0]), "w:xz"),
            r"a\.tar: is a compressed .* unxz",
        ),
        (lambda x: write_tar(x / "a.tar", [("cat/0.png", png(0))]), r"a\.tar: is an archive"),
        (
            lambda x: write_tar(x / "a.tar", samples(range(4), "txt", "a photo of pet {}".format)),
            r"a\.tar: has no class labels",
        ),
        (lambda x: np.savez(x / "a.npz", x=arrays(0)[0], y=[_Trap()] * 8), "pickled objects"),
        (lambda x: np.savez(x / "a.npz", x=arrays(0)[0], y=[0, 1]), "has 2 labels, but"),
        (lambda x: np.savez(x / "a.npz", x=arrays(0)[0] - 99.5, y=[0] * 8), "values run from -"),
        (lambda x: np.savez(x / "a.npz", x=np.full((2, 9, 9), 1.01), y=[0, 1]), "run up to 1.01"),
        (lambda x: np.savez(x / "a.npz", x=np.ones((2, 9, 9, 9)), y=[0, 1]), r"\(2, 9, 9, 9\)"),
        (lambda x: np.save(x / "a.npy", arrays(0)[0]), "no array of labels"),
        (lambda x: put(x / "a.npz", "PK"), r"a\.npz: cannot be read"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, write, message):
    write(tmp_path)
    with pytest.raises(DataError, match=message):
        _ = [source.open() for source in discover(tmp_path).values()]
    assert not os.path.exists("unpickled")


def test_samples_that_lack_a_part_are_named(tmp_path):
    write_tar(tmp_path / "a.tar", [*samples(range(20)), ("x.png", png(30)), ("y.cls", b"1")])
    found = {x.kind: x.message for x in seedbed.inspect_data(tmp_path).findings}
    assert "(x.png): has no label" in found["left_out"]
    assert "(y) has no image" in found["unreadable"]


def test_loose_images_beside_shards_are_named_or_are_the_data(tmp_path, caplog):
    write_tar(tmp_path / "a.tar", samples(range(4)))
    put(tmp_path / "figure.png", png(9))
    assert len(opened(tmp_path)) == 4
    assert "figure.png: left out" in caplog.text
    class_folders(tmp_path, 12)
    assert len(opened(tmp_path)) == 24


def test_corruptions_that_share_their_labels_are_each_a_split(tmp_path):
    np.save(tmp_path / "fog.npy", arrays(0)[0])
    np.save(tmp_path / "gaussian_noise.npy", arrays(8)[0])
    np.save(tmp_path / "labels.npy", arrays(0)[1].astype(np.uint8))
    put(tmp_path / "classes.txt", "cat\ndog\n")
    found = discover(tmp_path)
    assert list(found) == ["fog", "gaussian_noise"]
    assert_holds(found["gaussian_noise"].open(), range(8, 16))
    assert_holds(opened(tmp_path / "fog.npy"), range(8))
    assert opened(tmp_path / "fog.npy").classes == NAMES


@pytest.mark.parametrize("dtype", ["float16", ">f8", "int64"])
def test_arrays_of_other_types_give_the_same_pixels(tmp_path, dtype):
    images, labels = arrays(0)
    scaled = images if dtype == "int64" else images / 255
    np.savez_compressed(tmp_path / "a.npz", scaled.astype(dtype), labels)
    assert_holds(opened(tmp_path / "a.npz"), range(8))


def test_a_run_on_shards_resumes_exactly(tmp_path):
    write_parquet(tmp_path / "data/train-00000-of-00001.parquet", range(24))

    def train(out, *more):
        done = run_cli(
            "train", "digits", "--data", "data", "--out", out, *TINY, *more, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr

    train("whole")
    train("parts", "--stop-at", "3")
    train("parts")
    assert saved_bytes(tmp_path / "whole") == saved_bytes(tmp_path / "parts")


IMAGE_BYTES = 4096


def _indexing_cost(path, count):
    """Returns the least CPU time of three cold openings, and the peak memory of another."""

    def image(n):
        return np.random.default_rng(n).bytes(IMAGE_BYTES)

    if path.suffix == ".tar":
        write_tar(path, samples(range(count), image=image))
    else:
        write_parquet(path, range(count), image=image, row_group_size=100)
    config = discover(path)[""]
    seconds = []
    for _ in range(3):
        path.touch()  # A file that has just changed is never taken from the cache.
        gc.collect()
        started = time.process_time()
        config.open()
        seconds.append(time.process_time() - started)
    path.touch()
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    source = config.open()
    peak = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert len(pickle.dumps(source)) < 100 * count
    return min(seconds), peak


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
def test_indexing_takes_linear_time_and_keeps_only_the_index(tmp_path, suffix):
    small, large = (_indexing_cost(tmp_path / f"{n}.{suffix}", n) for n in (200, 2000))
    assert large[0] < 20 * small[0]
    assert (large[1] - small[1]) / 1800 < IMAGE_BYTES / 10
