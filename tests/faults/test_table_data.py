"""A table's rows are known by their content, whatever file or type they arrive in."""

import base64
import csv
import datetime
import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from rankers import TINY, write_shop

import seedbed
from seedbed.data.discovery import discover
from seedbed.data.source import Source
from seedbed.data.tables.digits import DigitRows
from seedbed.data.tables.discovery import TABLES
from seedbed.data.tables.schema import Columns, criteo_schema
from seedbed.data.tables.source import Table, open_tables
from seedbed.errors import ConfigError, DataError
from seedbed.resolve.experiment import load_config, resolve
from seedbed.training.job import fill_in_from_data

START = datetime.datetime(2024, 3, 1)


def write_table(path, columns):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table(columns), path)
        return path
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def schema_of(file, **stated):
    return open_tables([file]).schema(Columns(**stated), criteo_schema())


def rows_of(file, schema=None, **stated):
    return open_tables([file]).rows(schema or schema_of(file, **stated))


def everything_in(rows):
    return {name: x.tolist() for name, x in rows.read_batch(np.arange(len(rows))).items()}


def test_a_rows_digest_ignores_order_format_and_label(tmp_path):
    file = write_shop(tmp_path / "shop.csv", 600)
    table = pyarrow.csv.read_csv(file)
    flipped = pa.array(1 - table["clicked"].to_numpy())
    table = table.set_column(5, "clicked", flipped).select([5, 4, 3, 2, 1])
    pyarrow.parquet.write_table(table.take(np.arange(600)[::-1]), tmp_path / "shop.parquet")
    ours, theirs = rows_of(file), rows_of(tmp_path / "shop.parquet")
    assert ours.digests().tolist() == theirs.digests()[::-1].tolist()
    assert len(set(ours.digests().tolist())) == 600
    assert (ours.target_digests() != theirs.target_digests()[::-1]).all()
    assert ours.content_fingerprint() == Source.content_fingerprint(ours)
    assert ours.content_fingerprint() != theirs.content_fingerprint()


def test_rows_differ_by_any_input_or_their_time_and_by_nothing_else(tmp_path):
    rows = ["1,5,1,2,a", "2,5,1,2,a", "3,6,1,2,a", "4,5,2,1,a", "5,5,1,2,b", "6,5,,2,a"]
    rows += ["7,5,NA,2,a", "8,5,0,2,a", "9,5,-0,2,a"]
    file = tmp_path / "t.csv"
    file.write_text("id,timestamp,a,b,word,y\n" + "".join(f"{row},1\n" for row in rows))
    digests = rows_of(file).digests().tolist()
    assert [digests.index(each) for each in digests] == [0, 0, 2, 3, 4, 5, 5, 7, 7]


def test_a_part_keeps_its_rows_digests_and_groups_by_any_column(tmp_path):
    columns = {"y": [0, 1] * 300, "x": range(600), "shop": [n // 7 or "" for n in range(600)]}
    rows = rows_of(write_table(tmp_path / "t.csv", columns), ignored=["shop"])
    kept = np.arange(600) % 3 > 0
    part = rows.keeping(kept)
    assert everything_in(part)["numbers"] == [[n] for n in np.flatnonzero(kept)]
    assert part.digests().tolist() == rows.digests()[kept].tolist()
    shops = np.where(np.arange(600) < 7, -np.arange(600), np.arange(600) // 7)[kept]
    groups = part.groups("Shop")
    np.testing.assert_array_equal(groups[:, None] == groups, shops[:, None] == shops)
    with pytest.raises(ConfigError, match=r"no column shap\. Did you mean shop"):
        rows.groups("shap")


def test_generated_rows_have_digests_and_groups():
    rows = DigitRows().open()
    assert len(set(rows.digests().tolist())) == len(rows)
    assert len(set(rows.groups("shape0").tolist())) < 256


def moments(spell, count=40):
    """Shuffled, and more than a day apart."""
    hours = np.random.default_rng(0).permutation(count) * 29
    return hours, [spell(START + datetime.timedelta(hours=int(n))) for n in hours]


def epoch(moment):
    return int(moment.replace(tzinfo=datetime.UTC).timestamp())


@pytest.mark.parametrize(
    ("name", "spell", "ending"),
    [
        ("timestamp", epoch, "csv"),
        ("timestamp", lambda x: epoch(x) - epoch(START), "csv"),
        ("ts", lambda x: epoch(x) * 1000, "parquet"),
        ("date", "{:%Y-%m-%d}".format, "csv"),
        ("date", "{:%Y%m%d}".format, "csv"),
        ("click_time", "{:%Y-%m-%d %H:%M:%S}".format, "csv"),
        ("created_at", "{:%Y-%m-%dT%H:%M:%S.000+02:00}".format, "csv"),
        ("hour", "{:%y%m%d%H}".format, "csv"),
        ("InvoiceDate", lambda x: f"{x.month}/{x.day}/{x.year} {x:%I:%M %p}", "csv"),
        ("order_date", "{:%d-%b-%y}".format, "csv"),
        ("date", "{:%B %d, %Y %H:%M}".format, "csv"),
        ("Datum", "{:%d.%m.%Y}".format, "csv"),
        ("flight_date", "{:%d/%m/%y}".format, "csv"),
        ("eventTime", lambda x: x, "parquet"),
        ("day", lambda x: x.date(), "parquet"),
    ],
)
def test_the_time_of_the_event_is_found_and_orders_the_rows(tmp_path, name, spell, ending):
    hours, times = moments(spell)
    columns = {"birth_date": moments(str)[1][::-1], name: times, "x": range(40), "y": [0, 1] * 20}
    rows = rows_of(write_table(tmp_path / f"t.{ending}", columns))
    assert rows.schema.time == name
    assert name not in (*rows.schema.numeric, *rows.schema.categorical)
    assert rows.times().argsort().tolist() == hours.argsort().tolist()


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        *[(name, "{:%Y-%m-%d}".format) for name in ("birthdate", "DOB", "signup_date", "expiry")],
        ("account_created_at", epoch),
        ("geboren", lambda x: f"{1940 + x.day}-{x:%m-%d}"),
        ("hour", lambda x: x.hour),
        ("day", lambda x: x.day),
        ("date", lambda x: x.day),
        ("time", "{:%H:%M}".format),
        ("time", lambda x: x.hour * 7.5),
        ("time_on_page", lambda x: x.hour * 1000),
        ("duration", epoch),
        ("phone", epoch),
        ("pay_date", lambda x: f"{x:%Y-%m-%d}" if x.day % 2 else ""),
    ],
)
def test_other_dates_and_lengths_of_time_stay_inputs(tmp_path, name, spell):
    schema = schema_of(write_table(tmp_path / "t.csv", {name: moments(spell)[1], "y": [0, 1] * 20}))
    assert (schema.time, [*schema.numeric, *schema.categorical, *schema.dates]) == (None, [name])


def test_the_order_of_day_and_month_is_found_beyond_the_first_rows(tmp_path):
    days = ["01/02/2024"] * 2500 + ["02/02/2024", "13/02/2024", "01/03/2024"]
    file = write_table(tmp_path / "t.csv", {"date": days, "x": range(2503), "y": [0] * 2503})
    assert (np.diff(rows_of(file).times()[-4:]) / 86_400).tolist() == [1, 11, 17]


def test_a_stated_format_wins(tmp_path):
    columns = {"date": ["01/02/2024", "02/02/2024"], "x": [1, 2], "y": [0, 1]}
    file = write_table(tmp_path / "t.csv", columns)
    assert np.diff(rows_of(file).times()) == 31 * 86_400
    assert np.diff(rows_of(file, formats={"Date": "date_day_first"}).times()) == 86_400
    with pytest.raises(DataError, match="gives x the format number, but"):
        schema_of(file, formats={"x": "number"})


def test_an_order_that_depends_on_a_guess_is_refused(tmp_path):
    columns = {"date": ["01/02/2024", "02/01/2024"], "x": [1, 2], "y": [0, 1]}
    file = write_table(tmp_path / "t.csv", columns)
    with pytest.raises(DataError, match=r"t.csv:2: column date: .*whether the day or the month"):
        schema_of(file)
    assert np.diff(rows_of(file, formats={"date": "date"}).times()) == 30 * 86_400


def test_a_row_without_a_time_counts_as_the_earliest_unless_the_column_was_named(tmp_path):
    times = ["2024-03-02", *["2024-03-01"] * 30, ""]
    file = write_table(tmp_path / "t.csv", {"date": times, "x": range(32), "y": [0, 1] * 16})
    _, splits = resolve("quick_dlrm", [], file)
    assert splits["validation"].sample()["origin"].tolist() == [0]
    with pytest.raises(DataError, match=r"t.csv:33: column date: an empty cell is not a time"):
        rows_of(file, time="date")


def test_the_latest_rows_are_held_out_by_default_and_the_column_is_stored(tmp_path, caplog):
    file = write_shop(tmp_path / "shop.csv")
    experiment, splits = resolve("quick_dlrm", [], file)
    assert set(splits["validation"].sample()["origin"] % 20 + 1) == {19, 20}
    (tmp_path / "config.yaml").write_text(fill_in_from_data(experiment, splits).to_yaml())
    assert "Column day is taken for the time of the event" in caplog.text
    assert load_config(tmp_path / "config.yaml").splits()["train"].schema == splits["train"].schema

    _, splits = resolve("quick_dlrm", ["task.columns.time=null"], file)
    assert "day" in splits["train"].schema.dates
    assert splits["validation"].sample()["origin"].min() % 20 < 18


def test_real_tables_have_the_right_time(shared_data):
    ratings = next(iter(discover(shared_data / "movielens/ratings", TABLES).values())).files[0]
    assert schema_of(Path(ratings), label="rating").time == "timestamp"
    assert schema_of(shared_data / "adult/table/train.csv.gz", label="column15").time is None
    assert schema_of(shared_data / "titanic/table/train.csv", label="Survived").time is None
    assert schema_of(shared_data / "criteo/train.tsv.gz").time is None


NOON = datetime.datetime(2024, 3, 13, 12, 30)


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        (["2024-03-01", ""], pa.array([START, None], pa.timestamp("ns"))),
        (["2024-03-01", "2024-03-13"], pa.array([START.date(), NOON.date()])),
        (["2024-03-01 00:00:00", "2024-03-13 12:30:00"], pa.array([START, NOON])),
        (["2024-03-01T00:00", "2024-03-13T12:30"], pa.array([START, NOON]).dictionary_encode()),
        (
            ["2024-03-01T01:00:00+01:00", "2024-03-13T12:30:00Z"],
            pa.array([START, NOON], pa.timestamp("ms", "Europe/Oslo")),
        ),
        (["3/1/2024 0:00", "3/13/2024 12:30"], pa.array([START, NOON])),
        (["12:30:00", "00:00:00"], pa.array([NOON.time(), START.time()])),
        (["12345678901", "3", ""], pa.array([12345678901.0, 3.0, np.nan])),
        (["01234", "10115", "00123456"], pa.array([1234, 10115, 123456])),
        (["1.50", "2.00", "0.10"], pa.array([1.5, 2.0, 0.1], pa.float32())),
        (["True", "FALSE"], pa.array([True, False])),
        (["True", "False", ""], pa.array([1.0, 0.0, np.nan])),
        (["1", "0"], pa.array([True, False])),
        (["red", "NA", "None"], pa.array(["red", None, None]).dictionary_encode()),
    ],
    ids=lambda x: str(x.type) if isinstance(x, pa.Array) else x[0],
)
def test_a_value_has_one_code_whatever_its_type(tmp_path, text, typed):
    files = [
        write_table(tmp_path / name, {"y": [1] * len(text), "member": values})
        for name, values in (("t.csv", text), ("t.parquet", typed))
    ]
    schema = schema_of(files[0], categorical=["member"])
    from_text, from_types = (everything_in(rows_of(file, schema))["codes"] for file in files)
    assert from_types == from_text
    assert from_text[0] != from_text[1]


def test_numbers_that_are_spelled_apart_stay_apart(tmp_path):
    file = write_table(tmp_path / "t.csv", {"y": [1] * 4, "version": ["1.1", "1.10", "7", "07"]})
    assert len(np.unique(everything_in(rows_of(file, categorical=["version"]))["codes"])) == 4


def test_a_run_stored_without_formats_keeps_its_codes_and_recognises_typed_values(tmp_path):
    spelled = {"y": [0, 1], "born": ["2024-03-01T00:00:00", "2024-03-13T12:30:00"]}
    text = write_table(tmp_path / "t.csv", spelled | {"zip": ["01234", "NA"]})
    stored = [[2300130136, 3660753799], [3445952272, 52730825]]  # As stored runs learned them.
    frequent = [np.sort(np.array(x, "<u4")).tobytes() for x in zip(*stored, strict=True)]
    columns = [
        f"{{name: {name}, rows: 3, frequent: '{base64.b64encode(codes).decode()}'}}"
        for name, codes in zip(("born", "zip"), frequent, strict=True)
    ]
    features = f"{{label: y, bins: 16, min_count: 10, categorical: [{', '.join(columns)}]}}"
    task = load_config("quick_dlrm", [f"task.features={features}"]).task.build()
    assert everything_in(task.rows_in(text))["codes"] == stored
    assert everything_in(task.examples_in({"born": [START], "zip": [1234]}))["codes"] == stored[:1]


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    """A run on a date and a city that are both categories, and the columns of its table."""
    folder, count = tmp_path_factory.mktemp("members"), 200
    columns = {
        "signup_date": [f"2024-03-{n % 4 + 1:02}" for n in range(count)],
        "city": [f"city {n % 5}" for n in range(count)],
        "price": list(range(count)),
        "y": [n % 2 for n in range(count)],
    }
    data = write_table(folder / "t.csv", columns)
    settings = [each for each in TINY if not each.startswith("eval.")]
    return seedbed.train("quick_dlrm", *settings, data=data, out=folder / "run"), columns


def test_parsed_dates_give_the_same_predictions_as_their_text(members, caplog):
    run, columns = members
    parsed = columns | {"signup_date": np.array(columns["signup_date"], "datetime64[ns]")}
    assert run.predict(parsed) == run.predict(columns)
    assert "unseen" not in caplog.text


def test_unseen_values_are_reported_by_column(members, tmp_path, caplog):
    run, columns = members
    changed = columns | {"city": ["Rome"] * 150 + columns["city"][150:]}
    run.predict(changed)
    (warning,) = (x.getMessage() for x in caplog.records if x.levelno == logging.WARNING)
    assert warning == "The table: values unseen in training, by column: city 75%."
    (scores,) = run.evaluate(write_table(tmp_path / "new.csv", changed))
    assert scores["unseen"] == {"city": 0.75}


@pytest.mark.parametrize("recipe", ["quick_dlrm", "quick_dcn"])
def test_the_recipes_keep_their_best_checkpoint(recipe):
    experiment = load_config(recipe)
    assert (experiment.checkpoint.best, str(experiment.eval.every)) == ("auc", "10%")


def test_a_missing_shard_is_refused(tmp_path):
    for number in (0, 2):
        write_shop(tmp_path / f"part-{number:05}-of-00003.csv", seed=number)
    with pytest.raises(DataError, match=r"lacks 1 of its numbered shards: part-00001-of-00003"):
        discover(tmp_path, TABLES)
    with pytest.raises(DataError, match="lacks 1 of its numbered shards"):
        Table(files=(str(tmp_path / "part-*"),)).open()
    assert len(Table(files=tuple(map(str, tmp_path.iterdir()))).open()) == 400


def test_examples_that_belong_to_no_split_are_refused_and_other_tables_left_out(tmp_path):
    write_shop(tmp_path / "train.csv")
    (tmp_path / "users.csv").write_text("user_id,age\n1,30\n")
    assert list(discover(tmp_path, TABLES)) == ["train"]
    write_shop(tmp_path / "april.csv")
    with pytest.raises(DataError, match=r"april\.csv: has the columns of train\.csv"):
        discover(tmp_path, TABLES)


def test_a_test_file_in_a_sub_folder_is_not_trained_on(tmp_path):
    for name in ("2023/train.csv", "2023/test.csv", "2024/train.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_shop(tmp_path / name)
    found = discover(tmp_path, TABLES)
    assert {name: len(each.files) for name, each in found.items()} == {"train": 2, "test": 1}
