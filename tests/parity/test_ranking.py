"""Against Model Garden and TensorFlow Recommenders."""

import json

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from parity.shaped_weights import shaped_weights
from sklearn.metrics import roc_auc_score
from support import blueprint_of, garden, reference, stepping

import seedbed
from seedbed.data.tables.schema import criteo_schema
from seedbed.data.tables.source import open_tables
from seedbed.metrics.binary import Roc, between_thresholds
from seedbed.nn import Blueprint, Mode
from seedbed.resolve.experiment import load_config
from seedbed.tasks.ranking.encoder import Encoder
from seedbed.tasks.ranking.features import unlearned
from seedbed.tasks.ranking.interactions import Cross, Dot

CASES, STEPS = reference("garden_ranking")["cases"], reference("garden_ranking_steps")


def auc(scores, labels, batch=7):
    scores, labels = np.float32(scores), np.array(labels, bool)
    total = Roc((np.zeros(0),), (np.zeros(0),))
    for start in range(0, len(scores), batch):
        rows = np.arange(start, start + batch)
        real = np.minimum(rows, len(scores) - 1)
        total = total.merge(jax.device_get(Roc.of(scores[real], labels[real], rows == real)))
    return total.compute()


@pytest.mark.parametrize(
    ("name", "dot"),
    [
        ("skip_gather_true", Dot(full_matrix=True)),
        ("skip_gather_false", Dot()),
        ("self_interaction", Dot(self_interaction=True)),
    ],
)
def test_the_dot_interaction(name, dot):
    case = CASES["dot_interaction"]
    vectors = np.float32(case["inputs"]["features"]).swapaxes(0, 1)
    layer = dot.build(3, 3, 3)
    found = layer(vectors[:, :3], vectors[:, 3])
    np.testing.assert_allclose(found, case["outputs"][name], atol=1e-5)
    assert found.shape[1] == layer.outputs


@pytest.mark.parametrize("rank", [None, 2])
def test_a_cross_layer(rank):
    case = CASES["cross_low_rank" if rank else "cross"]
    given = {name: np.float32(x) for name, x in case["inputs"].items()}
    names = {"down_kernel": "u", "kernel": "v"} if rank else {"kernel": "kernel"}
    weights = {f"layers/0/{ours}": given[x] for ours, x in (names | {"bias": "bias"}).items()}
    cross = Blueprint(lambda _: Cross(rank=rank).build(1, 4, 0)).assemble(weights, {})
    expected = case["outputs"] if rank else case["outputs"]["x0_and_x"]
    np.testing.assert_allclose(cross.layers[0](given["x0"], given["x"]), expected, atol=1e-5)
    if not rank:
        alone = cross(given["x0"][:, None], np.zeros((2, 0)))
        np.testing.assert_allclose(alone, case["outputs"]["x0_only"], atol=1e-5)


@pytest.mark.parametrize("base", ["dlrm_criteo", "dcn_criteo"])
def test_a_tiny_model(base):
    given, expected = (CASES[f"{base}_tiny_model"][x] for x in ("inputs", "outputs"))
    model = {"num_dense_features": 2, "vocab_sizes": given["vocab_sizes"], "embedding_dim": 2}
    model |= {"bottom_mlp": [4, 2], "top_mlp": [4, 1]}
    experiment = garden(
        f"task.model={json.dumps(model)}", "task.columns.prepared=true", base=base
    ).experiment
    parts = {"bottom_mlp": "bottom", "top_mlp": "top", "cross": "interaction/layers"}
    weights = {
        f"{ours}/{n}/{name}": np.float32(x)
        for theirs, ours in parts.items()
        for n, layer in enumerate(given[theirs])
        for name, x in layer.items()
    }
    batch = {
        "numbers": np.float32(given["dense_features"]),
        "codes": np.uint32(list(given["sparse_features"].values())).T,
        "label": np.float32(given["labels"]),
        "valid": np.ones(4, bool),
    }
    task, table = experiment.task.build(), np.concatenate(list(given["embeddings"].values()))
    weights["embeddings"] = np.float32(table)[task.lookups(batch)["embeddings"]]
    mode = Mode(False, jax.random.key(0), np.arange(4))
    logits = task.forward(blueprint_of(experiment).assemble(weights, {}), batch, mode)
    np.testing.assert_allclose(nnx.sigmoid(logits), expected["probabilities"], rtol=1e-5)
    assert task.loss(logits, batch)["click"].compute() == pytest.approx(expected["loss"], 1e-5)


@pytest.mark.parametrize("name", STEPS["cases"])
def test_seven_steps_of_model_gardens_own_task(name):
    case = STEPS["cases"][name]
    stated = [
        f"{a}.{b}={json.dumps(x)}" for a, part in case["changes"].items() for b, x in part.items()
    ]
    experiment = garden(*stated, "task.columns.prepared=true", base="dlrm_criteo").experiment
    weights = {
        path: shaped_weights("bias" if path.endswith("bias") else "kernel", x.shape)
        for path, x in blueprint_of(experiment).param_shapes.items()
    }
    expected = by_path(case["tables"])
    weights |= by_path([shaped_weights("kernel", np.shape(x)) for x in case["tables"]])
    batch = STEPS["batch"]
    if experiment.task.columns.lists:
        batch = batch | {"codes": STEPS["multi_hot_codes"]}
    (state, step), clock, losses = stepping(experiment, **weights), experiment.clock(), []
    for n in range(7):
        rates = [x.rate(n, clock) for x in (experiment.schedule, experiment.embedding_schedule)]
        state, measured = step(state, batch, rates[0], embedding_rate=rates[1])
        losses.append(measured.terms["click"])
    np.testing.assert_allclose(losses, case["losses"], rtol=1e-5)
    for path, table in expected.items():
        np.testing.assert_allclose(state.params[path], table, atol=2e-6)


def by_path(tables):
    widths = [len(table[0]) for table in tables]
    if len(set(widths)) == 1:
        return {"embeddings": np.concatenate(tables)}
    return {f"embeddings_by_width/{len(table[0])}": np.float32(table) for table in tables}


@pytest.mark.parametrize("name", ["dlrm_criteo", "dcn_criteo"])
def test_the_recipes_have_upstreams_sizes_and_rates(name):
    case = reference("garden_models")[name]
    small = blueprint_of(load_config(name, [f"task.table_rows={case['vocab_sizes']}"]))
    assert sum(x.size for x in small.param_shapes.values()) == case["total"]["trainable"]
    rates = reference("garden_schedules")["ranking"]["seed002_dlrm_dcn_default"]
    report = seedbed.check(name, lr_at=rates["steps"])
    assert report.parameters == case["trainable_with_criteo_vocab_derived"]
    assert list(report.embedding_learning_rate.values()) == pytest.approx(rates["values"], 1e-5)
    assert set(report.learning_rate.values()) == {case["dense_optimizer"]["learning_rate"]}
    assert report.memory_bytes["scratch"] < 2**31  # Beside 48 GB of tables.

    ours, imported = load_config(name), garden(base=name).experiment
    for part in ("task", "optimizer", "schedule", "embeddings"):
        assert getattr(ours, part) == getattr(imported, part)


def test_the_reader_of_prepared_tables(tmp_path):
    case = CASES["tsv_reader"]
    (tmp_path / "part").write_text(case["inputs"]["text"])
    stated = ("task.model.num_dense_features=3", "task.model.vocab_sizes=[10, 10]")
    files = f"task.train_data.input_path={tmp_path}/*"
    experiment = garden(*stated, files, base="dlrm_criteo").experiment
    rows = experiment.splits()["train"]
    encoder = Encoder(experiment.task.for_data(rows).features, experiment.task.scaling)
    assert len(rows) == 5  # Upstream drops the last, partial batch.
    for number, expected in enumerate(case["outputs"]["batches"]):
        batch = rows.read_batch(2 * number + np.arange(2))
        np.testing.assert_allclose(encoder.numbers(batch["numbers"]), expected["dense_features"])
        assert batch["codes"].T.tolist() == list(expected["sparse_features"].values())
        assert batch["label"][:, None].tolist() == expected["label"]


def test_raw_logs_are_prepared_as_upstream_does(tmp_path):
    given, expected = (CASES["offline_preprocessing"][x] for x in ("inputs", "outputs"))
    cells = zip(given["dense"], [*given["categorical"], ""], strict=True)
    (file := tmp_path / "raw").write_text("".join(f"0\t{a}\t{b}\n" for a, b in cells))
    schema = criteo_schema(1, 1)
    batch = open_tables([file]).rows(schema).read_batch(np.arange(5))
    encoder = Encoder(unlearned(schema, (given["max_vocab_size"],), 0), "log")
    np.testing.assert_allclose(encoder.numbers(batch["numbers"])[:, 0], expected["dense"], 1e-6)
    ids = encoder.ids(batch["codes"], batch["numbers"])[:4, 0]
    assert ids.tolist() == expected["categorical_before_vocabulary"]


@pytest.mark.parametrize("name", ["auc", "auc_small_probabilities"])
def test_both_kinds_of_auc(name):
    given, expected = CASES[name]["inputs"], CASES[name]["outputs"]
    chances, labels = np.float32(given["probabilities"]), given["labels"]
    assert auc(chances, labels) == pytest.approx(expected["exact_auc_scikit_learn"])
    rough = auc(between_thresholds(chances, 200), labels)
    assert rough == pytest.approx(expected["keras_auc_200_thresholds"])


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), min_size=1, max_size=40))
def test_the_auc_is_scikit_learns(pairs):
    scores, labels = zip(*pairs, strict=True)
    if len(set(labels)) == 1:
        assert np.isnan(auc(scores, labels))
    else:
        assert auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))


def test_the_auc_is_of_the_whole_set_and_not_of_each_batch():
    assert auc([0.6, 0.4, 0.9, 0.1], [1, 0, 0, 0], batch=2) == pytest.approx(2 / 3)
