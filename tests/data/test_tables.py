import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rankers import write_shop

from seedbed.data import text_stream
from seedbed.data.discovery import discover
from seedbed.data.tables import cells, order, rows
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.order import BlockShuffle, permuted
from seedbed.data.tables.schema import Columns, criteo_schema
from seedbed.data.tables.source import open_tables
from seedbed.errors import DataError

CLEAN = "label,price,size,city\n1,2.5,3,Oslo\n0,,-4,New York\n0,1200,5,\n1,0.25,6,Köln\n"
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def read(content, **stated):
        (file := tmp_path / "t.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return opened(file, **stated)

    return read


def opened(file, cached=False, **stated):
    tables = open_tables([file])
    return tables.rows(tables.schema(Columns(**stated), criteo_schema()), cached)


def content_of(table):
    return {name: repr(x.tolist()) for name, x in table.read_batch(np.arange(len(table))).items()}


def test_a_clean_table(read):
    table = read(CLEAN)
    assert table.schema[:3] == ("label", ("price", "size"), ("city",))
    found = table.read_batch(np.array([3, 1, 2]))
    np.testing.assert_array_equal(found["numbers"], [[0.25, 6], [np.nan, -4], [1200, 5]])
    assert found["label"].tolist() == [1, 0, 0]
    assert found["codes"][:, 0].tolist() == [hashed("Köln"), hashed("New York"), 0]


def hashed(text):
    """The stated rule, in Python's integers."""

    def mixed(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    return mixed(sum(mixed(256 * n + x + 1) for n, x in enumerate(text.encode())) % 2**64) % 2**32


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode("cp1252"), mtime=0),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n  \n,,,\n") + "\x1a",
        "Clicks in March\n\n" + CLEAN,
        "Clicks, as exported,,\n,,,\n".replace("Clicks, as", '"Clicks, as').replace("ed,", 'ed",,')
        + CLEAN,
        "".join(",".join(f'"{x}"' for x in line.split(",")) + "\n" for line in CLEAN.splitlines()),
        "LABEL,Price,Size,City\n" + BODY.strip(),
        BODY,
        "Clicks in March\n" + BODY,
        CLEAN.replace("\n1,", "\nTRUE,").replace("\n0,", "\nno,").replace(",,-", ",NA,-"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        "".join(f"{n},{line}\n".removeprefix("0,") for n, line in enumerate(CLEAN.splitlines())),
    ],
    ids=lambda saved: ascii(saved)[:30],
)
def test_tables_as_people_save_them_read_like_the_clean_one(read, saved):
    assert content_of(read(saved)) == content_of(read(CLEAN))


@pytest.mark.smoke
def test_parquet_reads_like_csv(tmp_path):
    file = write_shop(tmp_path / "shop.csv")
    table = pyarrow.csv.read_csv(file)
    table = table.set_column(4, "user_id", table["user_id"].cast(pa.float64()))
    table = table.set_column(3, "city", table["city"].dictionary_encode())
    table = table.set_column(5, "clicked", table["clicked"].cast(pa.bool_()))
    table = table.append_column("vector", pa.array([[0.5]] * len(table)))
    pyarrow.parquet.write_table(table, tmp_path / "shop.parquet", row_group_size=64)
    found, expected = (opened(x, time="day") for x in (tmp_path / "shop.parquet", file))
    assert found.schema[:3] == ("clicked", ("price",), ("city", "user_id"))
    assert found.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (
            CLEAN + "\n1,2\n",
            "t.csv:7: has 2 cells, but most rows have 4: column size is the first one missing",
        ),
        (CLEAN + "1,2,3,a,b\n", "t.csv:6: has 5 cells, but most rows have 4"),
        ("1,2\n" + BODY, "t.csv:1: has 2 cells"),
        (
            "Title\n\n" + CLEAN + '1,1,1,"a\nb"\n\n1,cheap,3,a\n',
            "t.csv:11: column price: 'cheap' is not",
        ),
        ("1,cheap,3,a\n" + BODY, "t.csv:1: column column2: 'cheap' is not a number"),
        (CLEAN + "2,1,3,a\n", "t.csv:6: column label: '2' is not a label"),
        (CLEAN + ",1,3,a\n", "t.csv:6: column label: an empty cell is not a label"),
        (CLEAN + "1,inf,3,a\n", "t.csv:6: column price: 'inf' is not a finite number"),
        (CLEAN + "1,1e39,3,a\n", "t.csv:6: column price: '1e39' is too large"),
        (
            CLEAN + '1,"1,234","3,5",a\n0,"1,5",3,a\n',
            "t.csv:6: column price: '1,234' has a comma that may mark",
        ),
        (CLEAN + '1,1,3,"a\n0,1,3,b\n', "t.csv:6: .*Is a quote left open"),
        (CLEAN.encode() + BODY.encode("cp1252"), "t.csv:9: is not UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "t.csv:1: is not UTF-8 text.*Parquet"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "t.csv: is cut short or damaged"),
        (b"PAR1 and no more", "t.csv: is damaged Parquet"),
        (CLEAN.replace("label", "won"), "no column is called label.*These hold 0 and 1.*: won"),
        ("lines,won\n" + "Yes,No\nNo,Yes\n" * 9 + "No phone,No\n", r"yes and no.*: won\.$"),
        ("0,5,1\n1,6,0\n", "column1 and column3 could each be the label"),
        (CLEAN.replace("size", "price"), "has 2 columns called price"),
        (CLEAN.replace(",", " "), "has a single column"),
        (CLEAN.partition("\n")[0], "has no rows below its header"),
        ("\n\n", "t.csv: is empty"),
        ("x" * 10**6, "t.csv:1: is longer than the limit"),
        ("1," * 3000 + "1", "limit of 2,048 columns"),
    ],
    ids=lambda x: ascii(x)[-30:],
)
def test_a_fault_is_named(read, saved, message):
    with pytest.raises(DataError, match=message):
        read(saved)


def test_a_fault_far_down_is_named_too(read):
    with pytest.raises(DataError, match=r"t.csv:200002: column size: '\?x' is not a number"):
        read(CLEAN + BODY * 49_999 + "1,1,?x,a\n")


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [("utf-8", "cp1252", "is not UTF-8"), ("cp1252", "utf-8", "is not cp1252")],
)
def test_another_encoding_beyond_the_sample_is_refused(read, monkeypatch, start, end, message):
    monkeypatch.setattr(text_stream, "_SAMPLE_BYTES", 128)
    with pytest.raises(DataError, match=f"t.csv:10005: {message}"):
        read((CLEAN + BODY * 2499).encode(start) + BODY.encode(end))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("sample_bytes", range(32, 64, 4))
def test_a_sample_may_end_inside_a_character(tmp_path, monkeypatch, encoding, sample_bytes):
    monkeypatch.setattr(text_stream, "_SAMPLE_BYTES", sample_bytes)
    text = "1,é😀中é\n" * 20
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert "".join(text_stream.TextStream(tmp_path / "t.csv").lines()) == text


def test_stated_roles_win(read):
    table = read(CLEAN.replace("label", "won"), label="WON", categorical=["size"], ignored=["city"])
    assert table.schema[:3] == ("won", ("price",), ("size",))
    with pytest.raises(DataError, match=r"has no column prize\. Did you mean price"):
        read(CLEAN, numeric=["prize"])


WORDS = st.text(st.characters(codec="utf-8", exclude_characters='\0"\x1a\r'), max_size=9)


@given(
    st.lists(
        st.tuples(st.booleans(), st.floats(-1e9, 1e9, width=32), WORDS), min_size=1, max_size=9
    ),
    st.sampled_from(",;\t"),
)
def test_any_written_table_is_read_back(tmp_path_factory, table, separator):
    text = io.StringIO()
    cells_of = [(int(label), repr(x), f"<{word}>") for label, x, word in table]
    csv.writer(text, delimiter=separator).writerows([("label", "x", "word"), *cells_of])
    (file := tmp_path_factory.mktemp("t") / "t.csv").write_bytes(text.getvalue().encode())
    # Words with bars would otherwise be taken for lists.
    found = opened(file, categorical=["word"]).read_batch(np.arange(len(table)))
    expected = [(label, x, hashed(f"<{word}>")) for label, x, word in table]
    assert [
        *zip(found["label"], found["numbers"][:, 0], found["codes"][:, 0], strict=True)
    ] == expected


def test_one_category_has_one_code():
    same = [("68fd1e64", "68FD1E64"), ("3", "3.0"), ("12345678", "12345678.0"), ("true", "True")]
    found = cells.codes(pa.array([x for pair in same for x in pair]))
    assert found[::2].tolist() == found[1::2].tolist()
    assert found[::2].tolist() == [0x68FD1E64, hashed("3"), 0x12345678, hashed("true")]


def test_the_three_forms_of_criteo_agree(shared_data):
    folder = shared_data / "criteo"
    splits = discover(folder, TABLES)
    assert {name: len(x.open()) for name, x in splits.items()} == {"train": 16_000, "test": 4000}
    train, test, contest, terabyte = (
        opened(folder / name)
        for name in ("train.tsv.gz", "test.tsv.gz", "kaggle_header_200.csv", "terabyte_1k.tsv.gz")
    )
    assert train.schema[1:3] == contest.schema[1:3] == terabyte.schema[1:3] == criteo_schema()[1:3]
    known = {x.tobytes() for each in (train, test) for x in each.sample()["codes"]}
    assert all(x.tobytes() in known for x in contest.sample()["codes"])
    assert terabyte.sample()["label"].sum() == 21


def test_a_table_is_converted_once_and_again_if_it_changes_or_is_damaged(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    file = write_shop(tmp_path / "shop.csv")
    first = content_of(opened(file, cached=True))
    assert content_of(opened(file, cached=True)) == first
    assert caplog.text.count("Converting") == 1
    (stored,) = (x for x in (tmp_path / "seedbed/tables").iterdir() if not x.suffix)
    stored.write_bytes(stored.read_bytes()[100:])
    assert content_of(opened(file, cached=True)) == first
    assert len(opened(write_shop(file, 50), cached=True)) == 50


def test_a_part_is_held_out_at_random_or_by_time(tmp_path):
    file = write_shop(tmp_path / "shop.csv")
    rest, held = (x.sample()["origin"] for x in opened(file).parted(0.25))
    assert (len(held), sorted([*rest, *held])) == (50, list(range(200)))
    assert held.min() < 50 < 150 < held.max()
    rest, held = (x.sample()["origin"] % 20 + 1 for x in opened(file, time="day").parted(0.26))
    assert (rest.max(), set(held)) == (15, {16, 17, 18, 19, 20})


def test_times():
    stated = ["1970-01-02", "1970-01-01 00:01", "1970-01-01T02:00:01.5+02:00"]
    assert cells.times(pa.array(stated)).tolist() == [86_400, 60, 1.5]
    with pytest.raises(cells.BadCellError, match="'01/02/2024' is not a time"):
        cells.times(pa.array([*stated, "01/02/2024"]))


@given(st.integers(1, 5000) | st.sampled_from([4**n + 1 for n in range(9)]), st.integers(0, 9))
def test_the_feistel_network_is_a_permutation(count, seed):
    found = permuted(np.arange(count), count, np.random.default_rng(seed))
    np.testing.assert_array_equal(np.sort(found), np.arange(count))


@pytest.mark.parametrize("count", [1, 255, 262_145, 1_048_577])
def test_an_epoch_has_every_row_once_and_a_batch_draws_from_the_whole_file(count):
    shuffle, places = BlockShuffle(count), np.arange(count)
    epoch = shuffle(0, 0, places)
    np.testing.assert_array_equal(np.sort(epoch), places)
    np.testing.assert_array_equal(shuffle(0, 0, places[count // 3 :]), epoch[count // 3 :])
    if count > 1000:
        assert (epoch != shuffle(0, 1, places)).mean() > 0.99
        for batch in (epoch[:1000], epoch[-1000:]):
            assert np.histogram(batch, 10, (0, count))[0].min() > 50


def test_rows_are_right_when_few_blocks_are_held(tmp_path, monkeypatch):
    file = write_shop(tmp_path / "shop.csv", 9 * order.BLOCK_ROWS + 7)
    expected = opened(file).sample()["numbers"]
    monkeypatch.setattr(rows, "_CACHED_BLOCKS", 3)
    table, rng = opened(file), np.random.default_rng(0)
    for size in (1, 3, 3, 3, 500, 2, 3, 3):
        indices = rng.integers(len(table), size=size)
        np.testing.assert_array_equal(table.read_batch(indices)["numbers"], expected[indices])


def test_splits_are_found_by_name(tmp_path):
    for name in ("train/part-0", "train/part-1", "train/_SUCCESS", "clicks_eval.csv", "notes.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = discover(tmp_path, TABLES)
    assert {name: len(x.files) for name, x in found.items()} == {"train": 2, "validation": 1}
    (tmp_path / "clicks_eval.parquet").touch()
    with pytest.raises(DataError, match="two copies"):
        discover(tmp_path, TABLES)
