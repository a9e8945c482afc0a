"""Models of classes, numbers and groups, and what can be done with them once trained."""

import csv
import json

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pyarrow.parquet
import pytest
from flax import nnx
from rankers import TINY, films, write_columns
from sklearn import metrics
from support import logged, run_cli

import seedbed
from seedbed.errors import DataError, InputError
from seedbed.metrics import Mean
from seedbed.resolve.experiment import resolve
from seedbed.task import TableTask, TableTaskConfig, panels
from seedbed.tasks.ranking.uncertainty import scored_rows

LABELS = ("stars", "verdict", "liked")
NEW = films(150, seed=1)
WEIGHTS = NEW["trust"]


def settings_for(label, *more):
    ignored = [name for name in LABELS if name != label]
    columns = json.dumps({"label": label, "ignored": ignored, "weight": "trust", "group": "user"})
    steps = ("train.steps=150", "train.batch_size=32", "log.every=50", "eval.batch_size=64")
    return ("quick_dcn", *TINY, *steps, "task.bins=8", f"task.columns={columns}", *more)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    write_columns(folder / "films.csv", films())
    return folder


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return write_columns(tmp_path_factory.mktemp("new") / "new.csv", NEW)


@pytest.fixture(scope="module")
def runs(folder):
    class Runs(dict):
        def __missing__(self, label):
            data = folder / "films.csv"
            self[label] = seedbed.train(*settings_for(label), data=data, out=folder / label)
            return self[label]

    return Runs()


def predicted(run, file, key="score"):
    return np.array([row[key] for row in run.predict(file)])


def test_a_number_is_scored_as_scikit_learn_does(runs, new):
    (scores,), found = runs["stars"].evaluate(new), predicted(runs["stars"], new)
    for name, score in (("rmse", "root_mean_squared_error"), ("mae", "mean_absolute_error")):
        expected = getattr(metrics, score)(NEW["stars"], found, sample_weight=WEIGHTS)
        assert scores[name] == pytest.approx(expected, 1e-4)
    assert scores["rmse"] < 0.4 * np.std(NEW["stars"])
    assert "note" not in scores
    assert runs["stars"].config.checkpoint.best == "rmse"

    stars, weights = np.array(NEW["stars"]), np.array(WEIGHTS)
    users = [(np.array(NEW["user"]) == user) & (weights > 0) for user in set(NEW["user"])]
    gains = [metrics.ndcg_score([stars[x]], [found[x]]) if x.sum() > 1 else 1 for x in users]
    assert scores["ndcg"] == pytest.approx(
        np.average(gains, weights=[weights[x].mean() for x in users])
    )


def test_classes_are_scored_as_scikit_learn_does(runs, new):
    run = runs["verdict"]
    (scores,), chances = run.evaluate(new), predicted(run, new, "probabilities")
    assert run.labels == ("bad", "fair", "good")
    chances /= chances.sum(1, keepdims=True)
    expected = metrics.log_loss(NEW["verdict"], chances, sample_weight=WEIGHTS)
    assert scores["log_loss"] == pytest.approx(expected, 1e-4)
    labels = predicted(run, new, "label")
    expected = metrics.accuracy_score(NEW["verdict"], labels, sample_weight=WEIGHTS)
    assert scores["accuracy"] == pytest.approx(expected)
    assert expected > 0.8


def test_two_values_are_scored_with_their_weights(runs, tmp_path):
    run = runs["liked"]
    labels = np.random.default_rng(0).choice(run.labels, 150)
    file = write_columns(tmp_path / "t.csv", NEW | {"liked": labels})
    (scores,) = run.evaluate(file)
    found = scored_rows(run.evaluator(data=file))[1]["logits"]  # Probabilities round to ties.
    expected = metrics.roc_auc_score(labels == run.labels[1], found, sample_weight=WEIGHTS)
    assert scores["auc"] == pytest.approx(expected)
    assert scores["note"].startswith("no better than a constant, whose log_loss is 0.6")


def test_training_says_when_it_has_learned_nothing(folder, tmp_path):
    settings = settings_for("stars", "schedule.learning_rate=0", "embeddings.schedule=null")
    result = run_cli("train", *settings, "--data", folder / "films.csv", "--out", tmp_path / "run")
    assert "no better than a constant, whose rmse is" in result.stdout
    assert "left out as unique to each row ticket" in result.stderr
    assert "stars is a number" in result.stderr


def test_a_row_of_no_weight_teaches_nothing(runs):
    task = runs["stars"].predictor.task
    batch = {
        "label": jnp.array([1.0, 99]),
        "weight": jnp.array([2.0, 0]),
        "valid": jnp.ones(2, bool),
    }
    assert task.loss(jnp.ones(2), batch)["label"].compute() == 0


@pytest.mark.parametrize("label", ["stars", "verdict"])
def test_an_export_takes_lists_and_dates(runs, label, new, tmp_path):
    run = runs[label]
    session = onnxruntime.InferenceSession(run.export(tmp_path / "m.onnx"))
    (found,) = session.run(None, run.prepare(new))
    key = session.get_outputs()[0].name
    np.testing.assert_allclose(found, predicted(run, new, key), atol=1e-4)
    about = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    assert about["lists"] == {"genres": {"separator": "|", "size": 3}}
    assert "released.weekday" in about["numeric"]
    exported = seedbed.load(run.export(tmp_path / "m.safetensors"))
    assert exported.predict(new) == run.predict(new)


def test_predictions_are_written_in_order_beside_their_ids(runs, new, tmp_path):
    run, target = runs["stars"], tmp_path / "scores.csv"
    for _ in ("written", "replaced"):
        run_cli("predict", run.path, new, "-o", target, "--keep", "ticket", "--keep", "user")
    with target.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["row", "ticket", "user", "score"]
    assert [row["ticket"] for row in rows] == [f"'{ticket}" for ticket in NEW["ticket"]]
    np.testing.assert_allclose([float(row["score"]) for row in rows], predicted(run, new), 1e-6)


def test_several_files_go_into_one_parquet_file(runs, new, tmp_path):
    run, target = runs["verdict"], tmp_path / "scores.parquet"
    for _ in ("written", "replaced"):
        counts = run.predict([new, new], output=target, keep="ticket")
    assert [each["rows"] for each in counts] == [150, 150]
    found = pyarrow.parquet.read_table(target).to_pydict()
    assert list(found)[:6] == ["file", "row", "ticket", "label", "score", "score_bad"]
    assert (found["ticket"], found["row"]) == (NEW["ticket"] * 2, [*range(1, 151)] * 2)
    assert found["label"][150:] == predicted(run, new, "label").tolist()


def test_predictions_that_the_user_has_edited_are_not_replaced(runs, new, tmp_path):
    run, text, parquet = runs["stars"], tmp_path / "scores.csv", tmp_path / "scores.parquet"
    for target in (text, parquet):
        run.predict(new, output=target)
    text.write_bytes(text.read_bytes().replace(b"\n1,", b"\n0,"))
    pyarrow.parquet.write_table(pyarrow.parquet.read_table(parquet).slice(1), parquet)
    for target in (text, parquet):
        with pytest.raises(InputError, match="already exists"):
            run.predict(new, output=target)


def test_an_output_never_harms_another_file(runs, folder, new, tmp_path):
    run, mine = runs["stars"], tmp_path / "mine.csv"
    mine.write_text("row,score\n1,2\n")
    broken = write_columns(tmp_path / "broken.csv", NEW | {"noise": ["loud"] * 150})
    refusals = [
        ({"output": mine}, "already exists"),
        ({"output": new}, "among the inputs or the data"),
        ({"output": folder / "films.csv"}, "among the inputs or the data"),
        ({"output": tmp_path / "s.xlsx"}, "ends in .csv or .parquet"),
        ({"output": tmp_path / "s.csv", "keep": ["tickt"]}, "Did you mean ticket"),
        ({"output": tmp_path / "s.csv", "keep": ["Score"]}, "a column of that name"),
        ({"keep": ["ticket"]}, "Add -o"),
    ]
    for options, message in refusals:
        with pytest.raises(InputError, match=message):
            run.predict(new, **options)
    with pytest.raises(DataError, match=r"broken\.csv:2: column noise"):
        run.predict([new, broken], output=tmp_path / "s.csv")
    assert sorted(tmp_path.iterdir()) == [broken, mine]
    assert mine.read_text() == "row,score\n1,2\n"


def test_calibration_finds_the_lowest_log_loss(runs, tmp_path):
    flipped = np.random.default_rng(0).random(150) < 0.2
    noisy = NEW | {"liked": np.where(flipped, np.roll(NEW["liked"], 1), NEW["liked"])}
    write_columns(tmp_path / "validation.csv", noisy)
    best = runs["liked"].calibrated(tmp_path)
    labels = noisy["liked"] == best.labels[1]
    logits = np.float64(scored_rows(best.evaluator(data=tmp_path))[1]["logits"])
    losses = [
        metrics.log_loss(labels, 1 / (1 + np.exp(-logits * factor)), sample_weight=WEIGHTS)
        for factor in (0.9, 1, 1.1)
    ]
    assert (np.argmin(losses), best.temperature > 1.2) == (1, True)
    with pytest.raises(InputError, match="the label is a number"):
        runs["stars"].calibrated()
    with pytest.raises(InputError, match="the label is a number"):
        runs["stars"].with_temperature(2)


def test_an_ensemble_averages_its_members(runs, folder, new, tmp_path):
    settings = settings_for("liked", "seed=1", "train.steps=3", "task.embedding_width=[2, 3]")
    other = seedbed.train(*settings, data=folder / "films.csv", out=tmp_path / "other")
    both = seedbed.load(runs["liked"].path, ensemble=[other.path])
    expected = (predicted(runs["liked"], new) + predicted(other, new)) / 2
    np.testing.assert_allclose(predicted(both, new), expected, atol=1e-5)
    (scores,) = both.evaluate()
    assert (scores["members"], scores["overlap"], "ndcg" in scores) == (2, 0, True)
    with pytest.raises(InputError, match="reads other columns or labels"):
        seedbed.load(other.path, ensemble=[runs["stars"].path])


@pytest.mark.parametrize("label", ["stars", "verdict"])
def test_the_report_finds_the_columns_that_matter(runs, label, new):
    run = runs[label]
    shown = list(run.config.task.report_panels(run.evaluator(data=new)))
    (table,) = (panel for panel in shown if isinstance(panel, panels.Table))
    rises = {name: rise for name, rise, _ in table.rows}
    assert list(rises)[:2] == ["genres", "released"]
    assert abs(rises["noise"]) < 0.05 * rises["genres"]


def test_a_warm_start_keeps_the_predictions_of_reordered_columns(runs, new, tmp_path):
    source = runs["verdict"]
    data = write_columns(tmp_path / "t.csv", dict(reversed(films().items())))
    frozen = ("schedule.learning_rate=0", "embeddings.schedule=null", "train.steps=1")
    run = seedbed.train(
        "quick_dcn", f"init.weights={source.path}", *frozen, data=data, out=tmp_path / "run"
    )
    np.testing.assert_allclose(predicted(run, new), predicted(source, new), atol=1e-5)


def test_length_and_decay_follow_the_rows_unless_they_are_stated(tmp_path):
    def resolved(rows, *stated):
        columns = {"x": range(rows), "y": [0, 1] * (rows // 2)}
        return resolve("quick_dcn", stated, write_columns(tmp_path / "t.csv", columns))[0]

    small, large = resolved(500), resolved(50_000)
    assert small.train.epochs > 4 * large.train.epochs
    assert small.train.batch_size < large.train.batch_size
    assert small.optimizer.weight_decay == pytest.approx(10 * large.optimizer.weight_decay, 0.1)
    stated = resolved(500, "train.steps=7", "optimizer.weight_decay=0")
    assert (stated.train.steps, stated.train.epochs, stated.optimizer.weight_decay) == (7, None, 0)


class LinearConfig(TableTaskConfig):
    """A user's task."""

    def build(self):
        return Linear(self.table_schema)


class Linear(TableTask):
    def build_model(self, rngs):
        return nnx.Linear(len(self.schema.number_names), 1, rngs=rngs)

    def forward(self, model, batch, mode):
        return model(jnp.nan_to_num(batch["numbers"]))[:, 0]

    def loss(self, outputs, batch):
        return {"error": Mean.of(jnp.square(outputs - batch["label"]), batch["valid"])}

    def metrics(self, outputs, batch):
        return {"mae": Mean.of(jnp.abs(outputs - batch["label"]), batch["valid"])}

    def predictions(self, outputs, batch):
        return {"value": outputs}


def test_a_users_own_task_reads_tables(tmp_path):
    x = np.linspace(-1, 1, 50)
    data = write_columns(tmp_path / "t.csv", {"x": x, "tags": ["a|b"] * 50, "y": 3 * x + 1})
    (config := tmp_path / "linear.yaml").write_text(
        f"task: {{type: '{__name__}:LinearConfig'}}\n"
        "train: {steps: 100, batch_size: 8}\nschedule: {type: constant, learning_rate: 0.05}\n"
    )
    run = seedbed.train(config, data=data, out=tmp_path / "run")
    assert logged(run.path, "validation")[-1]["mae"] < 0.05
    run = seedbed.load(run.path, trust_code=True)
    assert run.predict({"x": 2, "tags": ["a"]})[0]["value"] == pytest.approx(7, abs=0.1)
    run.predict(data, output=tmp_path / "out.parquet", keep="x")
    assert pyarrow.parquet.read_schema(tmp_path / "out.parquet").names == ["row", "x", "value"]
