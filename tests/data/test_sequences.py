"""Text, token ids and unlabelled images, from their files to a task's rows."""

import codecs
import hashlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from record_files import example, framed

from seedbed.data.loader import Loader
from seedbed.data.sequences.cutting import find_cuts
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.resolve.experiment import resolve
from seedbed.training.job import fill_in_from_data


def opened(path, *overrides):
    experiment, splits = resolve("quick_reformer", ["data.holdout=0", *overrides], path)
    return fill_in_from_data(experiment, splits), splits


def rows(path, *overrides, split="train"):
    """The tokens that count, in each row."""
    experiment, splits = opened(path, *overrides)
    task = experiment.task.build()
    task.check_split(splits[split])
    with Loader(splits[split], task, 0, len(splits[split])).evaluation() as batches:
        batch = next(batches).batch
    return [x[w > 0].tolist() for x, w in zip(batch["tokens"], batch["weights"], strict=True)]


def png(pixels):
    Image.fromarray(np.uint8(pixels)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@given(
    st.lists(
        st.text(
            st.characters(codec="utf-8", exclude_characters="\0\ufeff"), min_size=1, max_size=20
        ),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 9),
)
def test_windows_hold_every_byte_once(tmp_path_factory, texts, length):
    folder = tmp_path_factory.mktemp("texts")
    for n, text in enumerate(texts):
        (folder / f"{n}.txt").write_bytes(codecs.BOM_UTF8 * n.bit_count() + text.encode())
    found = rows(folder, f"task.tokens={{type: text, length: {length}, offset: 2}}")
    expected = [
        x.encode()[n : n + length] for x in texts for n in range(0, len(x.encode()), length)
    ]
    assert [bytes(token - 2 for token in row) for row in found] == expected


def noise(count):
    return np.frombuffer(hashlib.shake_128(b"seedbed").digest(count), np.uint8)


def cuts(tokens):
    return find_cuts(lambda start, stop: tokens[start:stop], len(tokens))


def test_passages_are_cut_where_stored_runs_expect():
    assert cuts(noise(1500) % 32) == [201, 606, 988, 1312]
    assert cuts(noise(1500).astype(np.int64)) == [299, 459, 849, 1059, 1363]


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_cuts_do_not_depend_on_the_offset(dtype):
    tokens = noise(150_000).astype(dtype)
    tokens[60_000:70_000] |= 128  # One long line, across the border of two blocks.
    later = [cut + 777 for cut in cuts(tokens[777:])]
    assert [x for x in later if x > 3000] == [x for x in cuts(tokens) if x > 3000]
    assert 128 < np.diff(later).min() < np.diff(later).max() < 4000


def test_pixels_run_row_by_row_and_zero_counts(tmp_path):
    pixels = np.arange(12).reshape(2, 2, 3)
    (tmp_path / "0.png").write_bytes(png(pixels))
    wide = np.pad(pixels.repeat(3, 0).repeat(3, 1), ((0, 0), (2, 2), (0, 0)), constant_values=255)
    (tmp_path / "1.png").write_bytes(png(wide))
    (tmp_path / "README").write_text("About these.")
    assert rows(tmp_path, "task.tokens.size=2") == [list(range(12))] * 2
    assert rows(tmp_path, "task.tokens.size=2", "task.tokens.channels=1")[0] == [1, 4, 7, 10]


def test_a_label_follows_the_pixels_and_alone_is_evaluated(colours):
    settings = ("task.tokens.size=2", "task.tokens.label=true")
    assert rows(colours, *settings, split="test") == [[0], [0], [1], [1], [2], [2]]
    experiment, splits = opened(colours, *settings)
    row = experiment.task.build().example(splits["train"].read, 0, np.random.default_rng(), True)
    assert row["weights"] == pytest.approx([0.01] * 12 + [1])


def test_arrays_are_cut_and_their_padding_is_masked(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(5, dtype=">u2"))
    np.save(tmp_path / "b.npy", np.asfortranarray([[7, 0, 9], [8, 9, 9]]))
    found = rows(tmp_path, "task.tokens={type: ids, length: 3, pad_id: 9}")
    assert found == [[0, 1, 2], [3, 4], [7, 0], [8]]
    task = opened(tmp_path)[0].task
    assert (task.tokens.type_name(), task.tokens.length, task.vocabulary) == ("ids", 3072, 10)


def test_tensor2tensor_records(tmp_path):
    for split, count in {"train": 3, "dev": 2}.items():
        records = [example({"targets": [2 + n, 3, 4]}) for n in range(count)]
        (tmp_path / f"enwik8_l65k-{split}-00000-of-00001").write_bytes(framed(records))
    text = "task.tokens={type: text, length: 2, offset: 2}"
    assert rows(tmp_path, text, split="validation") == [[2, 3], [4], [3, 3], [4]]

    images = [example({"image/encoded": [png(np.full((2, 2, 3), n))]}) for n in (0, 9)]
    (file := tmp_path / "gen-train-00000-of-00001").write_bytes(framed(images))
    assert rows(file, "task.tokens.size=1") == [[0] * 3, [9] * 3]


def test_a_corrupt_token_record_is_one_unreadable_example(tmp_path):
    records = [example({"targets": values}) for values in ([1, 2], [-1], [0.5])]
    (tmp_path / "ids").write_bytes(framed(records)[:-1])
    source = opened(tmp_path)[1]["train"]
    assert (len(source), source.vocabulary) == (3, 3)
    for index, cause in {1: "negative id", 2: "cut short"}.items():
        with pytest.raises(UnreadableRecordError, match=cause):
            source.read(index)


@pytest.mark.parametrize(
    ("folder", "sizes"),
    [
        ("tensor2tensor", {"train": 10, "validation": 10}),
        ("tfds_tfrecord", {"train": 100, "test": 20}),
        ("tfds_array_record", {"train": 100, "test": 20}),
    ],
)
def test_files_that_tensorflow_wrote(shared_data, folder, sizes):
    path = shared_data / "records" / folder
    assert {split: len(rows(path, split=split)) for split in sizes} == sizes
    if "tfds" in folder:
        assert rows(path, "data.train.label_key=null") == rows(path)


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (["wiki.train.raw", "wiki.valid.raw", "wiki.test.raw"], ["train", "validation", "test"]),
        (["Train/a.txt", "dev/a.txt", "README.md"], ["train", "validation"]),
        (["train_64x64/1.png", "valid_64x64/1.png"], ["train", "validation"]),
        (["bus/1.png", "car/1.png", "train/1.png", "van/1.png"], ["train"]),
        (["a.txt", "b.txt", "c.txt", "the_test.txt"], ["train"]),
        (["test_1.png", "train_1.png"], ["train"]),
    ],
)
def test_splits_are_found_by_a_word_in_their_names(tmp_path, names, splits):
    for file in (tmp_path / name for name in names):
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(png(np.zeros((2, 2))) if file.suffix == ".png" else b"text")
    experiment, found = opened(tmp_path)
    assert experiment.data.split_names == splits
    assert len(found["train"]) == (len(names) if splits == ["train"] else 1)


def saved(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", saved(np.array([{}])), "a.npy: is not a complete .npy file of numbers"),
        ("a.npy", saved(np.arange(9))[:-3], "is not a complete .npy file"),
        ("a.npy", b"", "is not a complete .npy file"),
        ("a.npy", saved(np.ones(3)), r"holds float64 of shape \(3,\)"),
        ("a.npy", saved([[1, 2], [3, -100]]), "row 1: token 1 is -100"),
        ("a.npy", saved([2**40]), "the limit is 4,194,303"),
        ("a.txt", "text".encode("utf-16")[:-1], "UTF-16 text, but is damaged at byte 8"),
        ("a.txt", b"", "The train split is empty"),
        ("a.bin", b"\0\1\2", "is not a whole file of uint16 ids"),
        ("a.dat", b"\0\1\2", "holds no data set.*Expected images, text files"),
        ("records", framed([example({"other": [1]})]), "it has other.*tokens_key"),
    ],
    ids=lambda x: x[:20] if isinstance(x, str) else "",
)
def test_bad_files_are_explained(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        rows(tmp_path / name)


def test_ids_past_the_vocabulary_and_crlf_are_named(tmp_path, caplog):
    np.save(tmp_path / "train.npy", [1, 2])
    np.save(tmp_path / "val.npy", [1, 5])
    with pytest.raises(DataError, match=r"val.npy, row 0: .*id 5.*task.vocabulary=6"):
        rows(tmp_path, split="validation")
    assert rows(tmp_path, "task.vocabulary=6", split="validation") == [[1, 5]]
    (tmp_path / "a.txt").write_bytes(b"a\r\n")
    assert rows(tmp_path / "a.txt") == [[97, 13, 10]]
    assert "lines end in CRLF" in caplog.text
