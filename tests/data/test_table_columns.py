"""Labels of any kind, lists, dates, unique ids and JSON Lines."""

import datetime
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rankers import films, write_columns

from seedbed.data.tables import cells, files
from seedbed.data.tables.date_parts import parts_of
from seedbed.data.tables.lists import padded_codes, separator_in
from seedbed.data.tables.schema import Columns, DateColumn, ListColumn, criteo_schema
from seedbed.data.tables.source import open_tables
from seedbed.errors import DataError
from seedbed.resolve.experiment import resolve


def opened(*paths, schema=None, positive=None, **stated):
    tables = open_tables(paths)
    schema = schema or tables.schema(Columns(**stated), criteo_schema(), positive)
    return tables.rows(schema, cached=False)


@pytest.fixture
def labelled(tmp_path):
    def labelled(labels, name="label", **stated):
        columns = {"x": [n / 4 for n in range(len(labels))], name: labels}
        return opened(write_columns(tmp_path / "t.csv", columns), label=name, **stated)

    return labelled


@pytest.mark.parametrize(
    ("cells", "stated", "kind", "classes", "labels"),
    [
        ("<=50K >50K <=50K. <=50k", {}, "binary", "<=50K >50K", [0, 1, 0, 0]),
        ("a b a", {"positive": "a"}, "binary", "b a", [1, 0, 1]),
        ("né ne\u0301 x", {}, "binary", "ne\u0301 x", [0, 0, 1]),
        ("Y N Y", {}, "binary", "N Y", [1, 0, 1]),
        ("1 -1 1.0", {}, "binary", "-1 1", [1, 0, 1]),
        ("2 1 2", {}, "binary", "1 2", [1, 0, 1]),
        ("yes no TRUE", {}, "binary", "", [1, 0, 1]),
        ("yes no TRUE", {"positive": "no"}, "binary", "1 0", [0, 1, 0]),
        ("b a A c", {}, "classes", "A a b c", [2, 1, 0, 3]),
        ("1 5 3 4", {}, "number", "", [1, 5, 3, 4]),
        ("0,5 4,5 3 -2", {}, "number", "", [0.5, 4.5, 3, -2]),
        ("10 9 2", {"label_type": "classes"}, "classes", "2 9 10", [2, 1, 0]),
        ("10 9 2", {"name": "Cover_Type"}, "classes", "2 9 10", [2, 1, 0]),
        ("0 1 0", {"label_type": "number"}, "number", "", [0, 1, 0]),
    ],
)
def test_the_label_is_told_from_its_cells(labelled, cells, stated, kind, classes, labels):
    rows = labelled(cells.split(), **stated)
    assert (rows.schema.target.type, list(rows.schema.target.classes)) == (kind, classes.split())
    assert rows.sample()["label"].tolist() == labels


@pytest.mark.parametrize(
    ("cells", "stated", "message"),
    [
        (["a", "b"], {"positive": "c"}, "has no label c, which task.positive names"),
        ([1, 5, 3], {"positive": "5"}, "does not hold two values"),
        (["a", "b", "c"], {"label_type": "binary"}, "has 3 different labels"),
        (["a", "a"], {}, "has 1 different labels"),
        (["a", "b", ""], {}, "t.csv:4: column label: an empty cell is not a label"),
        ([1.5, 2, 3, "NA"], {}, "t.csv:5: column label: 'NA' is not a label"),
        ([1.5, 2, 3, "many"], {}, "t.csv:5: column label: 'many' is not a number"),
        ([0, 1] * 20 + [-1], {}, "t.csv:42: .*'-1' is not a label.*label_type"),
        ([f"w{n}" for n in range(1001)], {}, "limit of 1,000 classes"),
    ],
)
def test_a_label_that_cannot_be_learned_is_refused(labelled, cells, stated, message):
    with pytest.raises(DataError, match=message):
        labelled(cells, **stated)


def test_the_classes_of_sorted_files_are_all_found(tmp_path):
    first = write_columns(tmp_path / "a.csv", {"x": range(4200), "y": ["a"] * 2100 + ["b"] * 2100})
    second = write_columns(tmp_path / "b.csv", {"y": ["c"], "x": [1]})
    assert opened(first, second).schema.target.classes == ("a", "b", "c")
    with pytest.raises(DataError, match=r"b\.csv:2: .*'c' is not a label\. The training rows"):
        opened(second, schema=opened(first).schema)


def test_a_changed_fraction_or_weight_is_other_content(tmp_path):
    def content(y, w):
        file = write_columns(tmp_path / "t.csv", {"x": [1, 2, 3], "y": [y, 2, 3], "w": [w, 1, 1]})
        return opened(file, weight="w").content_fingerprint()

    assert len({content(1.25, 1), content(1.5, 1), content(1.5, 2)}) == 3
    with pytest.raises(DataError, match=r"t\.csv:2: column w: '-1' is not a weight"):
        content(1.5, -1)


def test_the_roles_of_a_table_of_films(tmp_path):
    columns = films() | {"seat": [f"row {n % 60}" if n % 3 == 0 else n % 50 for n in range(400)]}
    file = write_columns(tmp_path / "t.csv", columns)
    schema = opened(file, label="stars", weight="trust", group="user").schema
    assert schema.roles() == {
        "ticket": "unique",
        "user": "group",
        "genres": "lists",
        "released": "dates",
        "noise": "numeric",
        "trust": "weight",
        "stars": "label",
        **dict.fromkeys(("verdict", "liked", "seat"), "categorical"),
    }
    assert schema.lists == {"genres": ListColumn(separator="|", size=3)}
    assert schema.dates["released"].parts == ("days", "weekday", "month", "day")
    stated = opened(file, label="stars", categorical=["ticket", "genres", "released"]).schema
    assert (stated.unique, stated.lists, stated.dates) == ((), {}, {})


def test_an_id_that_repeats_only_beyond_the_first_rows_is_kept(tmp_path):
    columns = {"user_id": [n % 2500 for n in range(5000)], "y": [0, 1] * 2500}
    assert opened(write_columns(tmp_path / "t.csv", columns)).schema.categorical == ("user_id",)


@pytest.mark.parametrize(
    ("sample", "separator"),
    [
        (["a|b", "c", ""], "|"),
        (["a;b", "a", "b", "b;a"], ";"),
        (["a, b", "a", "b", "b, a"], ","),
        (["['a', 'b']", "[]"], ","),
        (["Portland, OR", "Portland, ME", "Salem, OR", "Salem, ME", "Bend, OR", "Bend, ME"], None),
        (["Usual Suspects, The", "Heat", "Birds, The"], None),
    ],
)
def test_what_counts_as_a_list(sample, separator):
    assert separator_in(sample) == separator


@given(st.lists(st.lists(st.sampled_from(["a", "b c", "7", "é"]), max_size=5), min_size=1))
def test_every_form_of_a_list_gives_the_same_codes(lists):
    code = {x: int(cells.codes(pa.array([x]))[0]) for each in lists for x in each}
    expected = [([code[x] for x in each] + [0] * 3)[:3] for each in lists]
    forms = [
        pa.array([["x"], *lists], pa.list_(pa.string()))[1:],
        pa.array([each or None for each in lists], pa.large_list(pa.string())),
        pa.array([" ; ".join(each) + ";" for each in lists]),
        pa.array(map(str, lists)),
        pa.array([json.dumps(each, ensure_ascii=False) for each in lists]),
    ]
    for form in forms:
        found, overlong = padded_codes(form, ListColumn(separator=";", size=3), cells.codes)
        assert (found.tolist(), overlong) == (expected, sum(len(each) > 3 for each in lists))


def test_a_cell_with_too_many_values_is_reported(tmp_path, caplog):
    file = write_columns(tmp_path / "t.csv", {"tags": ["a b c", "a"], "y": [0, 1]})
    opened(file, lists={"tags": {"separator": " ", "size": 2}})
    assert "column tags: 1 cells have more than 2 values" in caplog.text


@given(st.lists(st.datetimes(datetime.datetime(1991, 1, 1), datetime.datetime(2099, 1, 1))))
def test_the_parts_of_a_date(times):
    times = [datetime.datetime(2024, 2, 29, 23), *(x.replace(microsecond=0) for x in times)]
    seconds = [int(x.replace(tzinfo=datetime.UTC).timestamp()) for x in times]
    expected = [[x.isoweekday(), x.month, x.day, x.hour] for x in times]
    forms = {
        "date": [f"{x:%m/%d/%Y %H:%M}" for x in times],
        "unix": [1000 * x for x in seconds],
        "yyyymmdd": [int(f"{x:%Y%m%d%H%M}") for x in times],
        "yymmddhh": times,  # A typed column needs no spelling.
    }
    for written_as, column in forms.items():
        layout = DateColumn(
            written_as=written_as, parts=["days", "weekday", "month", "day", "hour"]
        )
        found = parts_of(pa.array(column), layout, None)
        assert found[:, 1:].tolist() == expected
        np.testing.assert_allclose(found[:, 0], np.divide(seconds, 86_400), atol=1 / 24)


def test_json_lines_and_parquet_read_like_csv(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PARQUET_ROWS", 64)
    columns = films(120)
    expected = opened(write_columns(tmp_path / "t.csv", columns), label="verdict")
    columns["genres"] = [cell.split("|") for cell in columns["genres"]]
    table = pa.table(columns)
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, table.to_pylist()))
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    for name in ("t.parquet", "t.jsonl.gz"):
        assert opened(tmp_path / name, label="verdict").fingerprint() == expected.fingerprint()


def test_json_keeps_inner_objects_absent_keys_and_long_ids(tmp_path):
    rows = [
        {"y": True, "user": {"age": 3, "id": 12345678901234567891}},
        {"y": False, "user": {"id": 12345678901234567892}, "vector": [0.5]},
    ]
    (file := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = opened(file)
    assert found.schema[:3] == ("y", ("user.age",), ("user.id",))
    np.testing.assert_array_equal(found.sample()["numbers"], [[3], [np.nan]])
    assert len(np.unique(found.sample()["codes"])) == 2


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"x": 1,', "t.jsonl:2002: is not a row of JSON Lines"),
        ("[1, 0]", "t.jsonl:2002: is not a row of JSON Lines"),
        ('{"x":' * 9 + "1" + "}" * 9, "t.jsonl:2002: .*at most 8 levels"),
        ("[" * 100_000, "t.jsonl:2002: .*at most 8 levels"),
        ('{"x": [1], "y": 1}', "t.jsonl:2002: column x: holds a list"),
        ('{"x": "many", "y": 1}', "t.jsonl:2002: column x: 'many' is not a number"),
    ],
    ids=lambda x: x[:12],
)
def test_a_fault_in_json_lines_is_named(tmp_path, last, message):
    (file := tmp_path / "t.jsonl").write_text('{"x": 1, "y": 0}\n{"x": 2, "y": 1}\n' * 1000)
    file.write_text(f"{file.read_text()}\n{last}\n")
    with pytest.raises(DataError, match=message):
        opened(file)


def test_a_comment_does_not_turn_json_lines_into_csv(tmp_path):
    (file := tmp_path / "t.jsonl").write_text('# Exported today\n{"x": 1, "y": 0}\n')
    with pytest.raises(DataError, match=r"t\.jsonl:1: is not a row of JSON Lines"):
        opened(file)


def test_a_group_stays_on_one_side_of_the_holdout(tmp_path):
    columns = {"query": [n // 5 + 1 for n in range(200)], "x": [1, 2] * 100, "y": [0, 1] * 100}
    file = write_columns(tmp_path / "t.csv", columns)
    _, splits = resolve("quick_dcn", ["task.columns={group: query, ignored: [query]}"], file)
    train, held = (set(splits[x].sample()["group"][:, 0]) for x in ("train", "validation"))
    assert (len(train), len(held), train & held) == (36, 4, set())


@pytest.mark.parametrize(
    ("test_start", "stated", "is_latest"),
    [(200, [], True), (0, [], False), (0, ["task.columns.time=timestamp"], True)],
)
def test_the_holdout_is_a_forecast_if_the_test_split_is(tmp_path, test_start, stated, is_latest):
    for name, start in (("train", 0), ("test", test_start)):
        columns = {"timestamp": range(start, start + 200), "x": [1, 2] * 100, "y": [0, 1] * 100}
        write_columns(tmp_path / f"{name}.csv", columns)
    _, splits = resolve("quick_dcn", stated, tmp_path)
    assert (splits["validation"].times().min() == 180) == is_latest
