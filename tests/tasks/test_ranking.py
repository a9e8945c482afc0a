import jax
import numpy as np
import pytest
from rankers import TINY_DLRM, write_shop
from record_files import example, framed
from sklearn.metrics import log_loss, roc_auc_score
from support import garden

import seedbed
from seedbed.errors import ConfigError, DataError
from seedbed.experiment.folder import RunFolder
from seedbed.recipes.ranking import settings_for_table
from seedbed.resolve.continuation import Continued, Inheritance
from seedbed.resolve.experiment import load_config, resolve
from seedbed.resolve.rescale import rescaled
from seedbed.tasks.ranking.encoder import Encoder
from seedbed.training.job import fill_in_from_data


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    data = write_shop(folder / "shop.csv", 600)
    settings = ("train.steps=300", "log.every=100", "task.columns.time=day", "eval.batch_size=64")
    return seedbed.train(*TINY_DLRM, *settings, data=data, out=folder / "run")


def test_predictions_keep_the_rows_order_and_give_the_scores(shop, tmp_path):
    file = write_shop(tmp_path / "new.csv", 150, seed=1)
    lines = file.read_text().splitlines()
    labels, found = [int(line[-1]) for line in lines[1:]], shop.predict(file)
    assert [x["row"] for x in found] == list(range(1, 151))
    chances, (scores,) = [x["score"] for x in found], shop.evaluate(file)
    assert scores["auc"] == pytest.approx(roc_auc_score(labels, chances), abs=1e-4)
    assert scores["log_loss"] == pytest.approx(log_loss(labels, chances), abs=1e-4)
    assert scores["calibration"] == pytest.approx(np.mean(chances) / np.mean(labels), abs=1e-4)
    assert scores["auc"] > 0.95

    unlabelled = [line.rpartition(",")[0] for line in lines]
    reordered = [";".join(line.upper().split(",")[::-1]) for line in lines[:1]]
    reordered += [";".join(line.split(",")[::-1]) for line in lines[1:]]
    for form in (unlabelled, unlabelled[1:], reordered):
        file.write_text("\n".join(form))
        assert [x["score"] for x in shop.predict(file)] == chances


def test_one_class_has_no_auc(shop, tmp_path):
    (tmp_path / "dull.csv").write_text("price,city,user_id,clicked\n" + "5,Rome,1,0\n" * 64)
    (scores,) = shop.evaluate(tmp_path / "dull.csv")
    assert np.isnan(scores["auc"])
    assert "undefined" in scores["note"]


def test_what_was_learned_is_stored_and_comes_from_the_training_rows_alone(shop, tmp_path):
    stored = load_config(shop.path / "config.yaml")
    price = stored.task.features.numeric[0]
    prices = stored.splits()["train"].sample()["numbers"][:, 0]
    assert len(prices) == 540
    assert price.mean == pytest.approx(np.log1p(prices).mean(), abs=1e-4)

    same, _ = resolve(shop.path / "config.yaml", [], write_shop(tmp_path / "more.csv", seed=2))
    assert same.task.features == stored.task.features
    with pytest.raises(ConfigError, match=r"columns\.ignored differs .* task\.features=null"):
        load_config(shop.path / "config.yaml", ["task.columns.ignored=[price]"])


@pytest.mark.parametrize("scaling", ["standard", "log", "none"])
def test_features_are_finite(scaling, tmp_path):
    rows = ["0,3e38,,5,1e-40", "1,-3e38,,5,0", "0,,,5,0"]
    (tmp_path / "odd.csv").write_text("\n".join(["y,huge,empty,constant,tiny", *rows * 4]))
    experiment, splits = resolve("quick_dcn", [], tmp_path / "odd.csv")
    encoder = Encoder(fill_in_from_data(experiment, splits).task.features, scaling)
    batch = splits["train"].sample()
    assert np.isfinite(encoder.numbers(batch["numbers"])).all()
    assert encoder.ids(batch["codes"], batch["numbers"]).min() >= 0
    assert encoder.ids(batch["codes"], batch["numbers"]).max() < encoder.tables[1]


@pytest.mark.parametrize("columns", ["ignored=[price,day]", "ignored=[city,user_id,day]"])
def test_either_kind_of_column_is_enough(columns, tmp_path):
    settings = (f"task.columns.{columns}", "task.bins=0")
    report = seedbed.check(*TINY_DLRM, *settings, data=write_shop(tmp_path / "shop.csv"))
    assert ("embeddings" in report.tensors) != ("bottom/0/kernel" in report.tensors)


def test_a_criteo_recipe_follows_another_tables_columns(tmp_path):
    experiment, splits = resolve("dlrm_criteo", [], write_shop(tmp_path / "shop.csv"))
    assert len(fill_in_from_data(experiment, splits).task.features.categorical) == 2


def test_an_id_outside_its_table_is_refused_or_wrapped(tmp_path):
    (file := tmp_path / "part").write_text("1\t0.5\t3\n\n0\t0.1\t12\n0\t0.2\t4\n")
    settings = ("task.numeric_inputs=1", "task.table_rows=[10]", "task.bins=0", "data.holdout=0")
    with pytest.raises(DataError, match="part:3: column C1: id 12 is outside its 10 rows"):
        seedbed.check("quick_dlrm", *settings, data=file)
    experiment, splits = resolve("quick_dlrm", [*settings, "task.unknown_ids=wrap"], file)
    task = fill_in_from_data(experiment, splits).task.build()
    task.check_split(splits["train"])
    ids = task.lookups(splits["train"].read_batch(np.arange(3)))["embeddings"]
    assert ids[:, 0].tolist() == [3, 2, 4]


def test_a_bottom_mlp_that_does_not_fit_the_embeddings_is_refused():
    with pytest.raises(ConfigError, match="bottom_mlp ends in 4, but embedding_width is 8"):
        load_config("dlrm_criteo_small", ["task.bottom_mlp=[64, 32, 4]"])
    with pytest.raises(
        ConfigError, match=r"bottom_mlp ends in 4, but task\.model\.embedding_dim is 8"
    ):
        garden("task.model={embedding_dim: 8, bottom_mlp: [64, 32, 4]}", base="dlrm_criteo")


def test_what_upstream_ignores_or_approximates(tmp_path):
    (file := tmp_path / "dcn.yaml").write_text(
        "runtime: {mixed_precision_dtype: bfloat16}\n"
        "task: {model: {interaction: cross}, loss: {label_smoothing: 0.1}}\n"
        "trainer: {train_steps: 25, validation_interval: 10}\n"
    )
    found = []
    for as_upstream in (False, True):
        report = seedbed.import_config(file, as_upstream=as_upstream)
        task, train = report.experiment.task, report.experiment.train
        changed = sum(x.status == "changed" for x in report.findings)
        found.append(
            (task.loss.label_smoothing, task.auc_thresholds, train.precision, train.steps, changed)
        )
    assert report.base == "dcn_criteo"
    assert found == [(0.1, None, "bfloat16", 25, 3), (0, 200, "float32", 20, 0)]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.model.use_multi_hot=true", "multi_hot_sizes needs one size for each"),
        ("task.model.embedding_dim=[64, 32]", "embedding_dim needs one width for each"),
    ],
)
def test_lists_that_do_not_fit_the_tables_are_named(override, message):
    with pytest.raises(ConfigError, match=message):
        garden(override, base="dlrm_criteo")


def test_mlperfs_model_imports_with_its_lookups():
    task = garden(base="dlrm_dcn_v2_criteo").experiment.task.build()
    batch = task.fake_batch(np.random.default_rng(0), 2)
    assert jax.eval_shape(task.lookups, batch)["embeddings"].shape == (2, 214)


@pytest.mark.parametrize("is_tfrecord", [True, False])
def test_model_gardens_multi_hot_files(is_tfrecord, tmp_path):
    content = b"1\t0.5\t3\t4\n0\t0.25\t0\t2\n"
    expected = [[3, 0, 4], [0, 0, 2]]
    if is_tfrecord:
        names = ("sparse-feature-3", "label", "sparse-feature-2", "dense-feature-1")
        rows = [([4], [1], [3, 7], [0.5]), ([2], [0], [0, 5], [0.25])]
        content = framed(example(dict(zip(names, row, strict=True))) for row in rows)
        expected = [[3, 7, 4], [5, 0, 2]]
    (tmp_path / "part").write_bytes(content)
    experiment = garden(
        "task.model={num_dense_features: 1, vocab_sizes: [8, 5], multi_hot_sizes: [2, 1]}",
        f"task.use_tf_record_reader={is_tfrecord}",
        f"task.train_data.input_path={tmp_path}/*",
        base="dlrm_dcn_v2_criteo",
    ).experiment
    rows = experiment.splits()["train"]
    assert experiment.task.for_data(rows).features.prepared
    batch = {name: x.tolist() for name, x in rows.read_batch(np.arange(2)).items()}
    assert batch == {"numbers": [[0.5], [0.25]], "codes": expected, "label": [1, 0]}


@pytest.mark.parametrize("name", ["dlrm_criteo", "dcn_v2_criteo"])
def test_model_gardens_files_import(shared, name, tmp_path):
    report = seedbed.import_config(shared / f"configs/model_garden/2024/ranking/{name}_tpu.yaml")
    assert report.experiment.task == load_config(name.replace("_v2", "")).task
    (tmp_path / "short.yaml").write_text(report.to_yaml())
    assert load_config(tmp_path / "short.yaml") == report.experiment


def test_rescaling_reaches_the_embeddings_schedule():
    settings = ["train.batch_size=4096"]
    found = rescaled(load_config("dlrm_criteo"), load_config("dlrm_criteo", settings), settings)
    assert (found.embeddings.schedule.learning_rate, found.embeddings.schedule.warmup) == (
        2.5,
        32_000,
    )


def test_a_run_from_before_dates_had_parts_resumes_with_its_own_columns(tmp_path):
    data, stated = write_shop(tmp_path / "shop.csv"), ["task.columns.time=null"]
    experiment, splits = resolve("quick_dcn", [*stated, "task.columns.categorical=[day]"], data)
    experiment = fill_in_from_data(experiment, splits)
    features = experiment.task.features.replace(target=None)
    task = experiment.task.replace(features=features, embedding_l2=0)
    stored = experiment.replace(task=task, train=experiment.train.replace(epochs=5))
    continued = Continued(RunFolder(tmp_path / "run"), stored, is_branch=False)
    inheritance = Inheritance(splits.membership, continued)

    again = inheritance.with_stored_settings(resolve("quick_dcn", stated, data)[0], lambda _: False)
    again = inheritance.with_values(
        again, settings_for_table(again, splits["train"]), lambda _: False
    )
    assert (again.task.features, again.task.embedding_l2, again.train.epochs) == (features, 0, 5)


def test_rare_and_unseen_values_share_a_row(tmp_path):
    words = [*"aaabbbcd", *["ffffffff"] * 3]
    (tmp_path / "t.csv").write_text(
        "y,word,other\n" + "".join(f"0,{x},{x}{n}\n" for n, x in enumerate(words))
    )
    settings = ["task.min_count=3", "data.holdout=0"]
    experiment, splits = resolve("quick_dcn", settings, tmp_path / "t.csv")
    task = fill_in_from_data(experiment, splits).task.build()
    batch = splits["train"].read_batch(np.array([0, 3, 6, 7, 8]))
    batch["codes"][3] = 2**32 - 2, 2**32 - 1
    ids = np.asarray(task.lookups(batch)["embeddings"])
    assert (sorted(ids[:2, 0]), ids[2:, 0].tolist()) == ([1, 2], [0, 0, 3])
    assert (ids[:, 1] == 4).all()


def test_the_columns_of_built_in_data_cannot_be_changed(tmp_path):
    with pytest.raises(ConfigError, match=r"task\.columns\.label_type does not fit this data"):
        seedbed.train("quick_dcn", "task.columns.label_type=number", out=tmp_path / "run")
