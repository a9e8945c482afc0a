"""Data in an S3 stand-in on loopback, with dummy credentials."""

import gzip
import json
import os
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from corpora import batch_of, opened, sentences
from object_store import s3_stand_in
from published import image_layouts
from published.image_layouts import png, put
from record_files import example, framed
from support import TINY, run_cli, saved_bytes

import seedbed
from seedbed.config import assets
from seedbed.data.discovery import detect, discover
from seedbed.data.records.array_record import open_array_records
from seedbed.data.records.locations import locations_matching
from seedbed.data.records.tfrecord import open_tfrecords
from seedbed.data.tables.cells import codes
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.schema import Columns, criteo_schema
from seedbed.errors import DataError, RunError, UnreadableRecordError
from seedbed.experiment.folder import RunFolder
from seedbed.recipes.ranking import quick_dlrm
from seedbed.storage import locate, retries
from seedbed.storage.location import files_in
from seedbed.storage.ranges import RangedFile


@pytest.fixture(scope="module", autouse=True)
def _stand_in():
    with s3_stand_in("data"):
        yield


@pytest.fixture
def requests(monkeypatch, tmp_path):
    """Lists the size of each ranged request, with an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    sizes, fetch = [], RangedFile._fetch

    def counted(file, start, end):
        sizes.append(end - start)
        return fetch(file, start, end)

    monkeypatch.setattr(RangedFile, "_fetch", counted)
    return sizes


def uploaded(folder):
    url = f"s3://data/{uuid.uuid4().hex}/set [1] é"
    for name in files_in(folder):
        (locate(url) / name).write_bytes((folder / name).read_bytes())
    return url


def an_object(content):
    (location := locate(f"s3://data/{uuid.uuid4().hex}")).write_bytes(content)
    return location


def images(numbers):
    return [example({"image": [png(n)], "label": [n % 2]}) for n in numbers]


def write_array_record(path, records, options="group_size:1"):
    writer = ArrayRecordWriter(str(path), options)
    for record in records:
        writer.write(record)
    writer.close()


def tfrecords(root):
    put(root / "train-00000-of-00002", framed(images(range(6))))
    put(root / "train-00001-of-00002", gzip.compress(framed(images(range(6, 12)))))
    put(root / "validation-00000-of-00001", framed(images(range(12, 16))))


def tfrecords_in_folders(root):
    put(root / "train/a.tfrecord", framed(images(range(6))))
    put(root / "val/a.tfrecord", framed(images(range(6, 9))))


def tfds(root, form="tfrecord"):
    folder = root / "pets/1.0.0"
    splits = [{"name": name, "shardLengths": ["4", "4"]} for name in ("train", "validation")]
    info = {"name": "pets", "fileFormat": form, "splits": splits}
    put(folder / "dataset_info.json", json.dumps(info))
    put(folder / "label.labels.txt", "cat\ndog\n")
    for number in range(4):
        path = folder / f"pets-{splits[number // 2]['name']}.{form}-0000{number % 2}-of-00002"
        records = images(range(4 * number, 4 * number + 4))
        if form == "tfrecord":
            put(path, framed(records))
        else:
            write_array_record(path, records)


def tfds_array_records(root):
    tfds(root, "array_record")


def token_records(root):
    put(root / "train-0", framed([example({"targets": [n, n + 1, 7]}) for n in range(5)]))


def box_records(root):
    corners = {"ymin": [0.1], "xmin": [0.2], "ymax": [0.8], "xmax": [0.9]}
    box = {f"image/object/bbox/{name}": value for name, value in corners.items()}
    box["image/object/class/label"] = [1]
    put(root / "train-0", framed([example({"image/encoded": [png(n)], **box}) for n in range(3)]))


def named_tar_shards(root):
    image_layouts.write_tar(root / "train-0000.tar", image_layouts.samples(range(6)))
    put(root / "classes.txt", "cat\ndog\n")


@pytest.mark.parametrize(
    "write",
    [
        *(tfrecords, tfrecords_in_folders, tfds, tfds_array_records, token_records, box_records),
        named_tar_shards,
        image_layouts.webdataset_shards,
        image_layouts.parquet_from_the_hub,
    ],
)
def test_a_bucket_gives_what_its_folder_gives(write, tmp_path):
    write(tmp_path)
    local, remote = detect(tmp_path), detect(url := uploaded(tmp_path))
    assert (remote.formats, remote.sources.keys()) == (local.formats, local.sources.keys())
    for split, config in remote.sources.items():
        assert url.partition("/set")[0] in str(config.to_tree())
        ours, theirs = config.open(), local.sources[split].open()
        assert (ours.labels, ours.classes) == (theirs.labels, theirs.classes)
        assert ours.content_fingerprint() == theirs.content_fingerprint()
        assert len(ours) == len(theirs) > 0
        for index in range(len(ours)):
            name = "tokens" if write is token_records else "image"
            np.testing.assert_array_equal(ours.read(index)[name], theirs.read(index)[name])


@pytest.mark.slow
def test_a_run_from_a_bucket_is_the_run_from_its_folder(tmp_path):
    tfds_array_records(tmp_path / "data")
    url = uploaded(tmp_path / "data")
    whole = seedbed.train("digits", *TINY, data=tmp_path / "data", out=tmp_path / "local")
    workers = ("data.worker_type=processes", "data.workers=2")
    seedbed.train("digits", *TINY, *workers, data=url, out=tmp_path / "remote", stop_at=5)
    run = seedbed.train(
        tmp_path / "remote/config.yaml", "data.worker_type=auto", out=tmp_path / "remote"
    )
    assert saved_bytes(run.path) == saved_bytes(whole.path)
    assert run.evaluate(url)[0]["loss"] == whole.evaluate()[0]["loss"]
    report = json.loads(run_cli("data", url, "--json", cwd=tmp_path).stdout)
    assert (report["path"], report["splits"]["train"]["examples"]) == (url, 8)


def test_hive_partitions_are_columns_in_a_bucket_too(tmp_path):
    table = pa.table({"shop": ["a b", None, "c"], "price": [1, 2, 3], "label": [0, 1, 0]})
    pq.write_to_dataset(table, tmp_path / "parts", ["shop"])
    found = []
    for path in (tmp_path / "parts", uploaded(tmp_path / "parts")):
        tables = discover(path, TABLES)[""].open()
        rows = tables.rows(tables.schema(Columns(), criteo_schema())).read_batch(np.arange(3))
        found.append(rows["codes"][np.argsort(rows["numbers"][:, 0]), 0].tolist())
    assert found == [codes(table["shop"].combine_chunks()).tolist()] * 2


def test_parquet_tables_are_converted_once_and_again_when_they_change(tmp_path, requests):
    def write(name, count):
        columns = {"price": np.arange(count) / 7, "shop": [f"s{n % 3}" for n in range(count)]}
        table = pa.table(columns | {"label": np.arange(count) % 2})
        pq.write_table(table, tmp_path / "tables" / name, row_group_size=16)

    def rows(location):
        source = discover(location, TABLES)["train"]
        return quick_dlrm().task.reader(source)(source.open())

    (tmp_path / "tables").mkdir()
    write("train.parquet", 50)
    write("test.parquet", 10)
    url = uploaded(tmp_path / "tables")
    assert detect(url).sources.keys() == {"train", "test"}
    assert rows(url).content_fingerprint() == rows(tmp_path / "tables").content_fingerprint()
    requests.clear()
    assert (len(rows(url)), requests) == (50, [])
    write("train.parquet", 60)
    (locate(url) / "train.parquet").write_bytes((tmp_path / "tables/train.parquet").read_bytes())
    assert len(rows(url)) == 60


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no such file or folder in the object store"),
        ({"cat/1.png": png(1), "dog/2.png": png(2)}, "reads TFRecord files, TFDS.*Copy or mount"),
        ({"train-00001-of-00002": framed(images(range(4)))}, "lacks 1 of its numbered shards"),
    ],
)
def test_what_cannot_be_read_there_is_explained(tmp_path, files, message):
    for name, content in files.items():
        put(tmp_path / name, content)
    with pytest.raises(DataError, match=message):
        discover(uploaded(tmp_path))["train"].open()


def test_patterns_match_as_they_do_on_a_disk(tmp_path):
    for name in ("a/t-1", "a/t-2", "a/.t-3", "a/b/t-4", "c/t-[5]", "t-6"):
        put(tmp_path / name, "x")
    url = uploaded(tmp_path)
    for pattern in ("a/*", "*/t-*", "*/*/t-?", "a/t-[!1]", "c/t-[[]5]", "t-6"):
        local = locations_matching([f"{tmp_path}/{pattern}"], "")
        remote = locations_matching([f"{url.replace('[', '[[]')}/{pattern}"], "")
        assert [str(x) for x in remote] == [f"{url}/{x.relative_to(tmp_path)}" for x in local]
    assert len(locations_matching([f"{url}/c/t-[5]"], "")) == 1


@pytest.mark.parametrize("options", ["group_size:1", "group_size:7,uncompressed", "transpose"])
def test_array_records_are_fetched_by_chunk(tmp_path, options, requests, monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE_GB", "0")
    rng = np.random.default_rng(0)
    records = [rng.bytes(size) for size in (0, 65_400, 1, *rng.integers(60_000, size=27))]
    write_array_record(tmp_path / "file", records, options)
    (file,) = open_array_records([an_object((tmp_path / "file").read_bytes())])
    with file.reading() as read:
        assert [read(index) for index in range(len(file))] == records
    requests.clear()
    assert [file.read(index) for index in (29, 1, 0, 14)] == [records[n] for n in (29, 1, 0, 14)]
    assert len(requests) == 4
    assert options != "group_size:1" or max(requests) < 66_000


def test_damage_in_an_array_record_object_shows(tmp_path):
    records = [np.random.default_rng(n).bytes(5000) for n in range(4)]
    write_array_record(tmp_path / "file", records, "group_size:1,uncompressed")
    content = (tmp_path / "file").read_bytes()
    (file,) = open_array_records([an_object(content.replace(records[2][:8], b"damaged!"))])
    with file.reading() as read:
        assert read(3) == records[3]
        with pytest.raises(UnreadableRecordError):
            read(2)
    for cut in (content[:9000], content[:-70_000], b"no records" * 9, b""):
        with pytest.raises(DataError, match="cut short, or not an ArrayRecord"):
            open_array_records([an_object(cut)])


def test_the_cache_stays_within_its_limit_and_saves_requests(tmp_path, requests, monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE_GB", "0.0005")
    shards = [[os.urandom(40_000) for _ in range(5)] for _ in range(5)]
    files = open_tfrecords([an_object(framed(records)) for records in shards])
    requests.clear()
    for file, records in zip(files, shards, strict=True):
        assert [file.read(index) for index in range(5)] == records
    assert requests == [40_016] * 15  # Two shards fit. Any other record is one exact request.
    copies = list((tmp_path / "cache/seedbed/objects").glob("?" * 32))
    assert sum(copy.stat().st_size for copy in copies) < 500_000

    for copy in copies:
        with copy.open("r+b") as damaged:
            damaged.write(bytes(100))
    assert [file.read(0) for file in files] == [records[0] for records in shards]


def test_a_failing_store_is_tried_again_and_never_passes_for_a_corrupt_record(monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE_GB", "0")
    monkeypatch.setattr(retries, "PAUSES_SECONDS", (0, 0, 0, 0))
    (file,) = open_tfrecords([location := an_object(framed([b"sound"]))])
    real, faults = location.fs.cat_file, []

    def flaky(*arguments, **options):
        fault = faults.pop() if faults else None
        if isinstance(fault, Exception):
            raise fault
        return real(*arguments, **options)[:fault]

    monkeypatch.setattr(location.fs, "cat_file", flaky)
    faults[:] = [OSError("Slow down"), 3, TimeoutError()]
    assert (file.read(0), faults) == (b"sound", [])
    faults[:] = [OSError("Slow down")] * 5
    with pytest.raises(RunError, match="the object store failed: Slow down"):
        file.read(0)
    faults[:] = [PermissionError("Access Denied")] * 2
    with pytest.raises(RunError, match=r"Access Denied.*credentials"):
        file.read(0)
    assert len(faults) == 1


def test_a_corpus_and_its_runs_tokenizer_are_read_from_a_store(tmp_path, monkeypatch):
    for seed, split in enumerate(("train", "test")):
        pq.write_table(pa.table({"text": sentences(30, seed)}), tmp_path / f"{split}.parquet")
    url, tokens = uploaded(tmp_path), "task.tokens={type: subwords, size: 300}"
    for split in ("train", "test"):
        here, there = (batch_of(path, tokens, split=split)[1] for path in (tmp_path, url))
        assert here["tokens"].tolist() == there["tokens"].tolist()

    experiment, _ = opened(url, tokens)
    RunFolder(f"{url}/run").write_config(experiment)
    expected = experiment.task.assets()
    monkeypatch.setattr(assets, "_contents", {})
    assert RunFolder(f"{url}/run").read_model_config().task.assets() == expected
