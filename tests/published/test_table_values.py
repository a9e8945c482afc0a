"""Tables whose cells change meaning when they are saved, and columns that folders hold."""

import json

import jax
import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from published.image_layouts import put
from rankers import TINY

import seedbed
from seedbed.data.discovery import discover
from seedbed.data.tables import cells
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.schema import Columns, criteo_schema
from seedbed.errors import DataError

SHOP = np.random.default_rng(0).integers(0, 20, 200)
SLOT = np.arange(200) % 7
LABEL = SHOP % 2


def write_csv(path, **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    put(path, "".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def read(path, schema=None, **stated):
    """Returns the schema of the first split at a path, and its cells by column."""
    tables = next(iter(discover(path, TABLES).values())).open()
    schema = schema or tables.schema(Columns(**stated), criteo_schema())
    rows = tables.rows(schema, cached=False)
    batch = rows.read_batch(np.arange(len(rows)))
    columns = dict(zip(schema.number_names, batch["numbers"].T.tolist(), strict=True))
    columns |= dict(zip(schema.categorical, batch["codes"].T.tolist(), strict=True))
    return schema, columns | {"label": batch["label"].tolist()}


def codes(texts):
    return cells.codes(pa.array(list(map(str, texts)))).tolist()


def test_ids_as_floats(tmp_path):
    ids = 17_031_000_101 + 7 * SHOP
    train = write_csv(tmp_path / "train.csv", shop_id=ids, slot=SLOT, label=LABEL)
    as_floats = pa.table({"shop_id": ids.astype(float), "slot": SLOT, "label": LABEL})
    pq.write_table(as_floats, tmp_path / "a.parquet")
    pyarrow.csv.write_csv(as_floats, tmp_path / "b.csv")
    assert "1.7031000101e+10" in (tmp_path / "b.csv").read_text()
    write_csv(tmp_path / "c.csv", shop_id=ids.astype(float), slot=SLOT, label=LABEL)
    run = seedbed.train("quick_dlrm", *TINY, data=train, out=tmp_path / "run")
    scores = [[row["score"] for row in run.predict(train)]]
    assert len(set(scores[0])) > 20
    for name in ("a.parquet", "b.csv", "c.csv"):
        assert [row["score"] for row in run.predict(tmp_path / name)] == scores[0]


@pytest.mark.parametrize("name", ["zip", "area"])
def test_leading_zero_codes(tmp_path, name):
    numbers = 500 + 37 * SHOP
    padded = {name: [f"{x:05}" for x in numbers]}
    file = write_csv(tmp_path / "a.csv", **padded, slot=SLOT, clicked=np.where(LABEL, "Yes", "No"))
    schema, expected = read(file)
    assert (schema.numeric, schema.categorical) == (("slot",), (name,))
    assert len(set(expected[name])) == 20
    for typed in (padded[name], numbers, numbers.astype(float)):
        pq.write_table(pa.table({name: typed, "slot": SLOT, "clicked": LABEL}), tmp_path / "b.pq")
        assert read(tmp_path / "b.pq", schema)[1] == expected


def test_dates_and_addresses(tmp_path):
    columns = {
        "day": [f"{1 + x:02}.03.2024" for x in SHOP],
        "ip": [f"192.0.2.{x}" for x in SHOP],
        "gateway": [f"203.100.113.{100 + x}" for x in SHOP],
        "version": [f"1.{x}.3" for x in SHOP],
        "birth": [f"{1 + x}.3.87" for x in SHOP],
    }
    schema, found = read(write_csv(tmp_path / "t.csv", **columns, slot=SLOT, label=LABEL))
    assert (schema.time, schema.numeric) == ("day", ("slot",))
    assert schema.categorical == ("ip", "gateway", "version", "birth")
    assert found["ip"] == codes(columns["ip"])


@pytest.mark.parametrize(
    ("rows", "visits"),
    [
        ("0;950;3,5\n1;1.244;4,25\n0;12.500;1,5\n", [950, 1244, 12500]),
        ("0;950;3.5\n1;1.244;4.25\n0;12,500;1.5\n", [950, 1.244, 12500]),
        ("0;0.950;3,5\n1;1.244;4,25\n", [0.95, 1.244]),
        ("0;1.234.567;3\n1;1.244;4\n", [1234567, 1244]),
        ("0;1,244;3\n1;950;4\n", [1.244, 950]),
        ("0;1'244.5;3\n1;12,34,567;4\n", [1244.5, 1234567]),
        ("0;950;3\n1;1.244;4\n", None),
        ("0;950;3,5\n1;1.244;4.25\n", None),
        ("0;1.244;3,5\n" * 2000 + "1;0.5;1\n", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_thousands_beside_decimal_commas(tmp_path, rows, visits):
    put(file := tmp_path / "t.csv", f"label;visits;price\n{rows}")
    if visits:
        assert read(file)[1]["visits"] == pytest.approx(visits)
        return
    with pytest.raises(DataError, match=r"column visits: '1.244' has a point that may mark"):
        read(file)
    assert 1244 in read(file, formats={"visits": "decimal_comma"})[1]["visits"]
    assert np.float32(1.244) in read(file, formats={"visits": "decimal_point"})[1]["visits"]


def test_the_training_files_mark_serves_a_file_that_shows_none(tmp_path):
    put(tmp_path / "a.tsv", "label\tvisits\tprice\n0\t950\t3,5\n1\t1.244\t4\n")
    schema = read(tmp_path / "a.tsv")[0]
    put(tmp_path / "b.tsv", "label\tvisits\tprice\n1\t1.244\t4\n")
    assert read(tmp_path / "b.tsv", schema)[1]["visits"] == [1244]
    put(tmp_path / "c.csv", "label,visits,price\n1,1.244,4\n")
    assert read(tmp_path / "c.csv", schema)[1]["visits"] == pytest.approx([1.244])
    released = schema._replace(formats=None, decimal_mark=None)
    assert read(tmp_path / "a.tsv", released)[1]["visits"] == pytest.approx([950, 1.244])


@given(
    st.lists(st.tuples(st.integers(-(10**11), 10**11), st.integers(0, 4)), min_size=1, max_size=8),
    st.sampled_from([(".", ","), (",", "."), (",", " "), (".", "'"), (",", ""), (".", "")]),
    st.sampled_from(";\t,"),
)
def test_numbers_survive_any_locale(tmp_path_factory, numbers, marks, separator):
    local = str.maketrans(dict(zip(".,", marks, strict=True)))
    values = [digits / 10**places for digits, places in numbers]
    lines = [separator.join(["label", "amount", "price"])]
    for value, (_, places) in zip(values, numbers, strict=True):
        row = ["1", f"{value:,.{places}f}", "3.5"]
        lines.append(separator.join(f'"{cell.translate(local)}"' for cell in row))
    put(file := tmp_path_factory.mktemp("locale") / "t.csv", "\n".join(lines))
    assert read(file, numeric=["amount"])[1]["amount"] == pytest.approx(values)


def partitioned(root, by, **columns):
    table = pa.table({"row": np.arange(200), "label": LABEL, **columns})
    pq.write_to_dataset(table, root, by, basename_template="part-{i}.parquet")
    return table


@pytest.mark.parametrize("by", [["shop_id"], ["city", "shop_id"], ["label", "group", "city"]])
def test_hive_partitions(tmp_path, by):
    table = partitioned(
        root := tmp_path / "seed=1" / "clicks",
        by,
        shop_id=SHOP % 3,
        city=[[None, "New York", "a/b=c", "Köln"][x % 4] for x in SLOT],
        group=np.where(SLOT % 2, "test", "control"),
    )
    pq.write_table(table, tmp_path / "whole.parquet")
    schema, found = read(root)
    assert (schema.numeric, set(schema.categorical)) == (("row",), {"shop_id", "city", "group"})
    order = np.argsort(found["row"])
    expected = read(tmp_path / "whole.parquet")[1]
    assert {name: np.array(x)[order].tolist() for name, x in found.items()} == expected
    one_part = read(next(root.rglob("*.parquet")), schema)[1]
    assert one_part["city"] == [expected["city"][int(row)] for row in one_part["row"]]


def test_partitions_may_be_splits_and_times(tmp_path):
    days = [f"2024-03-{1 + x:02}" for x in SLOT]
    partitioned(tmp_path, ["split", "date"], split=np.where(SHOP < 15, "train", "val"), date=days)
    assert list(discover(tmp_path, TABLES)) == ["train", "validation"]
    schema = read(tmp_path)[0]
    assert (schema.time, schema.categorical) == ("date", ())


def test_partitions_of_files_without_a_header_are_named(tmp_path, caplog):
    for shop in (1, 2):
        put(tmp_path / f"shop={shop}" / "part-0.csv", "0,3.5\n1,4.5\n")
    read(tmp_path)
    assert "the columns in its folders' names are not read: shop" in caplog.text


def test_export_wraps_ids(tmp_path):
    put(data := tmp_path / "train.tsv", "".join(f"{n % 2}\t0.{n}\t{n % 10}\n" for n in range(40)))
    layout = ("task.numeric_inputs=1", "task.table_rows=[10]", "task.min_count=null", "task.bins=0")
    seedbed.train("quick_dlrm", *TINY, *layout, data=data, out=(run := tmp_path / "run"))
    inputs = {"numbers": np.ones((4, 1), np.float32), "codes": np.uint32([[3], [9], [13], [2**31]])}
    seedbed.export(run, tmp_path / "m.stablehlo")
    seedbed.export(run, tmp_path / "m.onnx")
    stablehlo = jax.export.deserialize((tmp_path / "m.stablehlo").read_bytes())
    (in_onnx,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["score"], inputs)
    for scores in (stablehlo.call(**inputs)["score"], in_onnx):
        assert np.isnan(scores).tolist() == [False, False, True, True]
    described = json.loads((tmp_path / "m.stablehlo.json").read_text())["preprocessing"]
    assert (described["rows"], "NaN" in described["codes"]) == ([10], True)
