import errno
import gzip
import io
import json
import math
import shutil
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from record_files import example, framed
from support import COLOURS, TINY, logged, taking_less_than

import seedbed
from seedbed.data.discovery import discover
from seedbed.data.records.example import parse_example
from seedbed.data.records.image_records import ImageRecords
from seedbed.data.records.slices import parse_split
from seedbed.data.records.tfds import Tfds
from seedbed.data.records.tfrecord import TfRecordFile
from seedbed.errors import ConfigError, DataError, UnreadableRecordError


def picture(name, size=8):
    Image.new("RGB", (size, size), COLOURS[name]).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def colour_records(count, offset=1):
    names = [list(COLOURS)[number % 3] for number in range(count)]
    return [
        example(
            {
                "image/encoded": [picture(name)],
                "image/class/label": [offset + list(COLOURS).index(name)],
                "image/class/text": [name.encode()],
            }
        )
        for name in names
    ]


def read_all(source):
    def attempt(index):
        try:
            return source.read(index)
        except UnreadableRecordError as error:
            return str(error)

    return [attempt(index) for index in range(len(source))]


VALUES = (
    st.binary(max_size=9),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(width=32, allow_nan=False),
)


@pytest.mark.smoke
@given(st.dictionaries(st.text(), st.one_of(st.lists(kind, min_size=1) for kind in VALUES)))
def test_examples_parse(features):
    assert parse_example(example(features)) == features


@given(st.lists(st.binary(max_size=40), min_size=2, max_size=6), st.data())
def test_one_flipped_bit_loses_one_record_and_a_cut_only_the_rest(tmp_path_factory, payloads, data):
    folder, content = tmp_path_factory.mktemp("harm"), bytearray(framed(payloads))
    place = data.draw(st.integers(12, len(content) - 1))
    struck = sum(len(framed(payloads[: n + 1])) <= place for n in range(len(payloads)))
    (folder / "cut").write_bytes(content[:place])
    is_between = len(framed(payloads[:struck])) == place
    assert read_all(TfRecordFile(folder / "cut")) == payloads[:struck] + ["is cut short"] * (
        not is_between
    )

    content[place] ^= 1 << data.draw(st.integers(0, 7))
    (folder / "flipped").write_bytes(content)
    found = read_all(TfRecordFile(folder / "flipped"))
    assert found.pop(struck) in ("fails its checksum", "has a corrupt header")
    assert found == payloads[:struck] + payloads[struck + 1 :]


@given(st.integers(0, 300), st.integers(-100, 100), st.integers(-400, 400))
def test_slices_part_a_split(size, percent, count):
    for bound in (f"{percent}%", count):
        head, tail = (x.rows(size) for x in parse_split(f"a[:{bound}] + a[{bound}:]"))
        assert [*head, *tail] == list(range(size))
    assert head == range(size)[:count]
    assert (
        abs(len(parse_split(f"a[:{abs(percent)}%]")[0].rows(size)) - abs(percent) * size / 100)
        <= 0.5
    )


def test_gzip_is_unpacked_outside_the_data_and_its_damage_shows(tmp_path):
    payloads = [np.random.default_rng(n).bytes(5000) for n in range(20)]
    (tmp_path / "whole").write_bytes(packed := gzip.compress(framed(payloads)))
    (tmp_path / "cut").write_bytes(packed[: len(packed) // 2])
    assert read_all(TfRecordFile(tmp_path / "whole")) == payloads
    *sound, last = read_all(TfRecordFile(tmp_path / "cut"))
    assert (sound, last) == (payloads[:9], "is cut short")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut", "whole"]


def test_a_failing_disk_stops_the_indexing_and_marks_no_record(tmp_path, monkeypatch):
    (tmp_path / "records").write_bytes(framed(colour_records(3)))
    config = ImageRecords(files=[str(tmp_path / "records")], label_offset=1)

    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as failing:
        failing.setattr(TfRecordFile, "_read_from", fail)
        with pytest.raises(DataError, match="records: cannot be read: Input/output error"):
            config.open()
    assert [record["label"] for record in read_all(config.open())] == ["1", "2", "3"]


def test_a_rewritten_file_is_indexed_again(tmp_path):
    for count in (3, 5):
        (tmp_path / "records").write_bytes(framed(colour_records(count)))
        assert len(ImageRecords(files=[str(tmp_path / "records")], label_offset=1).open()) == count


@pytest.mark.smoke
@pytest.mark.parametrize("offset", [0, 1])
def test_either_offset_predicts_the_same_names_and_corrupt_records_are_named(
    tmp_path, colours, caplog, offset
):
    data = tmp_path / "data [1]"
    data.mkdir()
    for shard in range(2):
        (data / f"train-0000{shard}-of-00002").write_bytes(framed(colour_records(12, offset)))
    (data / "validation.tfrecord.gz").write_bytes(
        gzip.compress(framed(colour_records(12, offset))[:-9])
    )
    run = seedbed.train(
        "digits",
        *TINY,
        "train.steps=60",
        "task.label_offset=stored",
        data=data,
        out=tmp_path / "run",
    )
    assert (run.config.data.train.label_offset, run.labels) == (offset, tuple(COLOURS))
    assert (run.config.task.label_offset, run.model.head.bias.shape) == (offset, (3 + offset,))
    assert f"{data}/validation.tfrecord.gz, record 11 is cut short" in caplog.text
    assert (logged(run.path)[-1]["examples"], logged(run.path)[-1]["top1"]) == (11, 1)
    predicted = run.predict([colours / "test" / name / "0.png" for name in COLOURS])
    assert [each["label"] for each in predicted] == list(COLOURS)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (None, {}, "matches no file"),
        (b"plain text, of some length", {}, "is not a TFRecord file"),
        (gzip.compress(b"\0" * 10**6), {}, "is not a TFRecord file"),
        (framed(colour_records(3)), {"label_key": "label"}, "have no key label. Set .* label_key"),
        (framed(colour_records(3, -2)), {}, "record 0: the label -2 is outside 0 to 0"),
        (framed(colour_records(3, 0)), {"label_offset": 1}, "record 0: the label 0 is outside 1"),
        (framed(colour_records(3, 10**12)), {}, "the label 1000000000000 is outside"),
        (
            framed(colour_records(3) + colour_records(3, 2)),
            {"name_key": "image/class/text"},
            "one name",
        ),
    ],
    ids=range(8),
)
def test_bad_record_files_are_explained(tmp_path, content, settings, message):
    if content:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(DataError, match=message):
        ImageRecords(files=[f"{tmp_path}/*"], **settings).open()


def test_opening_is_linear_and_holds_only_the_index(tmp_path):
    record = framed([example({"image/encoded": [b"x" * 2000], "image/class/label": [1]})])
    seconds = math.inf
    for count in (2_000, 20_000):
        (tmp_path / str(count)).write_bytes(record * count)
        config, started = ImageRecords(files=[str(tmp_path / str(count))]), time.thread_time()
        with taking_less_than(30 * seconds):  # Far from quadratic, on a noisy machine too.
            config.open()
        seconds = time.thread_time() - started
    tracemalloc.start()
    source = config.open()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 50 * len(source)


@pytest.fixture(scope="module")
def written_by_tensorflow(shared_data):
    folder = shared_data.parent / "reference" / "model_garden" / "files"
    return folder, json.loads((folder / "expected.json").read_text())


def assert_holds(source, expected, offset=0):
    records = read_all(source)
    assert [source.classes.index(x["label"]) + offset for x in records] == [
        x["label"] for x in expected
    ]
    for record, facts in zip(records, expected, strict=True):
        assert list(record["image"].shape) == facts["shape"]
        np.testing.assert_allclose(record["image"].mean((0, 1)), facts["mean_rgb"], atol=1.5)


@pytest.mark.parametrize("name", ["train-00000-of-00001", "gzip-00000-of-00001"])
def test_model_gardens_tfrecords(written_by_tensorflow, name):
    folder, expected = written_by_tensorflow
    source = discover(folder / "imagenet" / name)[""].open()
    assert_holds(source, expected["imagenet"]["records"], offset=1)
    assert len(source.classes) == 1000


@pytest.mark.parametrize("form", ["tfds_tfrecord", "tfds_array_record"])
def test_tfds_folders_and_their_slices(written_by_tensorflow, form, caplog):
    folder, expected = written_by_tensorflow
    splits = {k: x["records_in_shard_order"] for k, x in expected[form]["splits"].items()}
    for path in (form, f"{form}/imagenet2012", f"{form}/imagenet2012/5.1.0"):
        found = discover(folder / path)
        assert found.keys() == splits.keys()
        assert_holds(found["validation"].open(), splits["validation"])
    for split, records in {
        "train[:50000]": splits["train"],
        "train[25%:-2]+validation[:1]": splits["train"][3:-2] + splits["validation"][:1],
    }.items():
        config = Tfds(name="imagenet2012:5.*.*", split=split, data_dir=str(folder / form))
        assert_holds(config.open(), records)
    assert "train has 12 records, so its slice ends there and not at 50000" in caplog.text


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("imagenet", {"validation": 12}),
        ("imagenet_keys_benchmarks", {"validation": 128}),
        ("tfx_cifar10", {"test": 128}),
        ("tfds_tfrecord", {"train": 100, "test": 20}),
        ("tfds_array_record", {"train": 100, "test": 20}),
    ],
)
def test_public_record_sets(shared_data, name, sizes):
    found = {k: read_all(x.open()) for k, x in discover(shared_data / "records" / name).items()}
    assert {split: len(records) for split, records in found.items()} == sizes
    for records in found.values():
        assert {record["image"].shape[2] for record in records} == {3}
        assert len({record["label"] for record in records}) >= 7


@pytest.mark.parametrize("name", ["coco", "object_detection_api", "tensor2tensor", "video"])
def test_records_of_other_tasks_are_refused_with_their_keys(shared_data, name):
    with pytest.raises(DataError, match="has no image and label under the usual keys; it has"):
        discover(shared_data / "records" / name)


def test_damage_in_a_tfds_folder(written_by_tensorflow, tmp_path):
    for form, suffix in (("tfds_tfrecord", "tfrecord"), ("tfds_array_record", "array_record")):
        root = shutil.copytree(
            written_by_tensorflow[0] / form, tmp_path / form, copy_function=shutil.copyfile
        )
        shard = root / f"imagenet2012/5.1.0/imagenet2012-train.{suffix}-00001-of-00003"
        content = bytearray(shard.read_bytes())
        content[1000] ^= 1
        shard.write_bytes(content[:3000] if suffix == "tfrecord" else content)
        config = Tfds(name="imagenet2012", split="train", data_dir=str(root))
        lost = [n for n, record in enumerate(read_all(config.open())) if isinstance(record, str)]
        assert lost == ([4, 5, 6, 7] if suffix == "tfrecord" else [4])
        assert config.open().place(4) == f"{shard}, record 0"
        shard.unlink()
        with pytest.raises(DataError, match="00001-of-00003: is missing"):
            config.open()
    with pytest.raises(DataError, match="Did you mean validation"):
        config.replace(split="valid").open()


def test_a_missing_data_set_is_named_with_where_it_was_sought(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(DataError, match=f"imagenet2012 is not in {tmp_path}. Expected .*VERSION"):
        seedbed.train("resnet50_imagenet", out=tmp_path / "run")
    with pytest.raises(ConfigError, match="is not a split"):
        seedbed.show("resnet50_imagenet", "data.train.split=train[1]")


def test_several_labels_a_record_are_learnt(tmp_path, colours):
    ids = {"blue": [0], "green": [1, 2], "red": [0, 2]}
    # Copies are held out together, so each picture has a size of its own.
    sizes = range(8, 16)
    records = [example({"image": [picture(x, n)], "label": ids[x]}) for n in sizes for x in ids]
    (tmp_path / "records").write_bytes(framed(records))
    options = {"data": tmp_path / "records", "out": tmp_path / "run"}
    with pytest.raises(DataError, match=r"has a list of labels\. Set task\.multi_label"):
        seedbed.train("digits", *TINY, **options)
    settings = ("task.multi_label=true", "task.loss=sigmoid_cross_entropy", "train.steps=80")
    run = seedbed.train("digits", *TINY, *settings, **options)
    assert [logged(run.path)[-1][name] for name in ("top1", "micro_ap", "macro_ap")] == [1, 1, 1]
    predicted = run.predict([colours / "test" / name / "0.png" for name in ids])
    assert [each["labels"] for each in predicted] == [["0"], ["1", "2"], ["0", "2"]]
