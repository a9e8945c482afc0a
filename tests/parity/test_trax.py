"""Attention, positions, models and optimizers against numbers from Trax 1.4.1."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sequences import TINY_GIN, language_model, logits_of, mode_for
from support import reference

import seedbed
from seedbed.nn import Blueprint
from seedbed.optim.update import Updater
from seedbed.tasks.sequence.attention import AttentionConfig, Site
from seedbed.tasks.sequence.attention.lsh import LshAttention
from seedbed.tasks.sequence.positions import Extent, PositionsConfig

MORE = reference("trax_more")
NAMES = {
    r"(w_qk|w_q|\bq/kernel)$": "query/kernel",
    r"(w_k|\bk/kernel)$": "key/kernel",
    r"(w_v|\bv/kernel)$": "value/kernel",
    r"w_o$": "out/kernel",
    r"^q/": "query/",
    r"^k/": "key/",
    r"^v/": "value/",
    "attention/": "attention/heads/",
    "attention_norm": "attention/norm",
    "ff_norm": "mlp/norm",
    "ff_in": "mlp/hidden",
    "ff_out": "mlp/out",
    "^block": "blocks/block",
    "^embedding": "embedding/tokens",
    "^position": "embedding/positions",
    "final_norm": "norm",
    "logits": "head",
    "causal_conv": "conv",
}


def our_name(name):
    for pattern, ours in NAMES.items():
        name = re.sub(pattern, ours, name)
    return name


def ours(arrays):
    """Trax's axial tables have a batch axis."""
    return {our_name(k): np.float32(x[0] if "axis" in k else x) for k, x in arrays.items()}


def assert_close(found, expected, tolerance):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(a, b, atol=tolerance, rtol=tolerance)


def attention(kind, heads, x):
    config, site = AttentionConfig.model_validate(kind), Site(x.shape[2], heads, x.shape[1])
    blueprint = Blueprint(lambda rngs: config.build(site))
    return lambda params, x: blueprint.assemble(params, {})(x, mode_for(len(x)))


def check_attention(kind, case, tolerance):
    x, params = np.float32(case["x"]), ours(case["weights"])
    layer = attention(kind, case["config"]["n_heads"], x)

    @jax.jit
    def both_ways(params, x):
        y, pull_back, buckets = jax.vjp(layer, params, x, has_aux=True)
        return (y, *pull_back(jnp.float32(case["cotangent"]))), buckets

    found, buckets = both_ways(params, x)
    expected = np.float32(case["y"]), ours(case["grad_weights"]), np.float32(case["grad_x"])
    assert_close(found, expected, tolerance)
    return buckets


def upstreams_lsh(config):
    return {
        "type": "lsh",
        "causal": False,
        "key_width": 4,
        "value_width": config.get("d_v"),
        "chunk": config["chunk_len"],
        "chunks_before": config["n_chunks_before"],
        "rounds": config["n_hashes"],
        "buckets": config["n_buckets"],
    }


def fix_rotations(monkeypatch, rotations):
    monkeypatch.setattr(LshAttention, "rotations", lambda *_: jnp.array(rotations))


def test_full_local_and_favor_attention():
    sizes = {"key_width": 4, "value_width": 3}
    check_attention({"type": "full", **sizes}, reference("trax_self_attention"), 1e-5)
    check_attention({"type": "favor"}, reference("trax_causal_favor"), 3e-4)
    case, kind = MORE["local_attention"], {"type": "local", "chunk": 3, "chunks_before": 2}
    params = ours(dict(zip(("w_q", "w_k", "w_v", "w_o"), case["weights"], strict=True)))
    x = np.float32(case["x"])
    assert_allclose(jax.jit(attention(kind | sizes, 2, x))(params, x)[0], case["y"], atol=1e-5)


@pytest.mark.parametrize("name", ["two_hashes", "one_hash", "own_chunk_only"])
def test_lsh_attention(name, monkeypatch):
    """Upstream's rounding near -1e5 moves the positions that see only themselves."""
    case = reference("trax_lsh_attention")["cases"][name]
    fix_rotations(monkeypatch, case["rotations"])
    buckets = check_attention(upstreams_lsh(case["config"]) | {"parallel_heads": 1}, case, 2e-2)
    assert np.transpose(buckets, (1, 0, 3, 2)).tolist() == case["buckets"]


def test_a_factorised_hash(monkeypatch):
    case = MORE["factorised_hash"]
    fix_rotations(monkeypatch, [[case["rotations"]]])
    layer = AttentionConfig.select("lsh")(buckets=[4, 6]).build(Site(4, 1, 20))
    buckets = layer.hashed(jnp.array([[case["vectors"]]]), None)
    assert buckets[0, 0].T.tolist() == case["buckets"]


def test_the_last_token_changes_earlier_outputs_in_upstreams_form_alone(monkeypatch):
    case = reference("trax_lsh_causality")["layer_counterexample"]
    fix_rotations(monkeypatch, case["rotations"])
    x, changed = np.float32([case["x"], case["x"]])
    changed[0, -1] = case["replacement_for_last_position"]
    for causal, expected in {False: case["earlier_positions_changed"], True: []}.items():
        layer = jax.jit(attention(upstreams_lsh(case["config"]) | {"causal": causal}, 1, x))
        y, after = (layer(ours(case["weights"]), each)[0][0, :-1] for each in (x, changed))
        moved = np.abs(y - after).max(-1) > (1e-6 if causal else 1e-4)
        assert np.flatnonzero(moved).tolist() == expected


def test_positions():
    case = reference("trax_positional_encoding")

    def encoded(config, length, weights=None):
        built = PositionsConfig.model_validate(config)
        blueprint = Blueprint(lambda rngs: built.build(6, Extent.flat(length)))
        model = blueprint.assemble(weights or blueprint.initial(0)[0], {})
        return model(jnp.arange(length), mode_for(1))

    axial = {"type": "axial", "shape": case["axial"]["shape"], "widths": case["axial"]["d_embs"]}
    found = np.add(case["x"], encoded(axial, 12, ours(case["axial"]["weights"])))
    assert_allclose(found, case["axial"]["y"], atol=1e-6)
    for kind in ("learned", "sinusoidal"):
        assert_allclose(encoded(kind, 12)[0], case["default_table"]["initial_table"], atol=1e-6)
    halves = {"type": "sinusoidal", "layout": "halves"}
    assert_allclose(encoded(halves, 5), MORE["sin_cos"], atol=1e-6)


@pytest.mark.parametrize("name", list(reference("trax_tiny_models")["cases"]))
def test_tiny_models(name, monkeypatch):
    whole = reference("trax_tiny_models")
    case, tokens = whole["cases"][name], jnp.array(whole["tokens"])
    model = {"mlp_width": 16, "attention": "full", "positions": "learned"}
    if "axial" in name:
        model["positions"] = {"type": "axial", "shape": [2, 2, 3], "widths": [3, 3, 2]}
    if "shorten" in name:
        model |= {"type": "shorten", "embedding_width": 4}
    if "lsh" in name:
        model["attention"] = [upstreams_lsh(case["lsh"])] * 2
        by_block = jnp.array(case["rotations_per_block"])
        monkeypatch.setattr(
            LshAttention, "rotations", lambda _, mode: by_block[int("attention1" in mode.stream)]
        )
    blueprint, _ = language_model(12, 11, **model)

    def loss(params):
        logits = blueprint.assemble(params, {})(tokens, mode_for(2))
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens).mean(), logits

    found = jax.jit(jax.value_and_grad(loss, has_aux=True))(ours(case["weights"]))
    expected = (case["loss"], np.float32(case["logits"])), ours(case["gradients"])
    assert_close(found, expected, 1e-2 if "lsh" in name else 2e-5)


def test_the_transformer():
    case = MORE["transformer_lm"]
    positions = {"type": "learned", "length": 9}
    blueprint, _ = language_model(7, 11, type="transformer", positions=positions)
    heads = [f"attention/heads/{name}" for name in ("query", "key", "value", "out")]
    block = ["attention/norm", *heads, "mlp/norm", "mlp/hidden", "mlp/out"]
    layers = [*(f"blocks/block{n}/{x}" for n in (0, 1) for x in block), "norm", "head"]
    names = [f"{x}/{y}" for x in layers for y in ("scale" if "norm" in x else "kernel", "bias")]
    names = ["embedding/tokens", "embedding/positions/table", *names]
    params = dict(zip(names, map(np.float32, case["weights"]), strict=True))
    found = logits_of(blueprint, params, jnp.array(case["tokens"], int))
    assert_allclose(found, case["logits"], atol=1e-5)


@pytest.fixture
def imported(tmp_path):
    def imported(name, arguments, *more):
        (tmp_path / "run.gin").write_text(TINY_GIN)
        bindings = [f"{name}.{key}={value!r}" for key, value in arguments.items()]
        return seedbed.import_config(tmp_path / "run.gin", *bindings, *more).experiment

    return imported


def test_initial_weights(imported):
    case = reference("trax_init")
    sizes = {"d_model": 128, "d_ff": 512, "n_heads": 4, "d_attention_key": 16}
    more = ("ReformerLM.attention_type=@LSHSelfAttention", "ReformerLM.d_attention_value=16")
    short = ("task.tokens={type: ids, length: 128}", "task.model.positions=learned")
    task = imported("ReformerLM", sizes, *more, *short).task.build()
    params, _ = Blueprint(task.build_model).initial(0)
    for name, expected in case["measured"].items():
        found = params[our_name(name)]
        assert list(found.shape) == expected["shape"]
        measured = pytest.approx([expected["std"], expected["max_abs"]], rel=0.03, abs=4e-6)
        assert [found.std(), abs(found).max()] == measured, name


def test_multifactor(imported):
    whole = reference("trax_lr_schedule")
    others = whole["other_factors"]
    cases = [whole["seed"]] + [
        {
            **others,
            "lr": x["lr"],
            "args": others["args"] | {k: x[k] for k in ("factors", "minimum")},
        }
        for x in others["cases"]
    ]
    for case in cases:
        experiment = imported("multifactor", case["args"])
        found = [experiment.schedule.rate(n - 1, experiment.clock()) for n in case["steps"][1:]]
        assert found == pytest.approx(case["lr"][1:], rel=1e-4), case["args"]


def trajectory(optimizer, params, gradients, rates):
    updater = Updater(optimizer, params)
    slots, update = updater.initial_slots(params), jax.jit(updater)
    for gradient, rate in zip(gradients, rates, strict=True):
        params, slots, _ = update(params, slots, gradient, rate)
        yield params


@pytest.mark.parametrize("name", list(reference("trax_adam")["cases"]))
def test_adam(name, imported):
    whole = reference("trax_adam")
    case, gradients = whole["cases"][name], [{"w": np.float32(x)} for x in whole["gradients"]]
    keys = ("weight_decay_rate", "b1", "b2", "eps", "clip_grad_norm")
    optimizer = imported("Adam", {key: case[key] for key in keys}).optimizer
    initial = {"w": np.float32(case["initial_weights"])}
    found = [x["w"] for x in trajectory(optimizer, initial, gradients, case["lr_per_step"])]
    expected = np.array(case["weights_in_training_loop"])
    assert_allclose(found, expected, rtol=0, atol=1e-5 * abs(expected).max())


def numbered(arrays):
    return {str(n): np.float32(x) for n, x in enumerate(arrays)}


@pytest.mark.parametrize("case", [*MORE["adafactor"], *reference("trax_checkpoints")["optimizers"]])
def test_the_other_optimizers(case, imported):
    name = case.get("name", "Adafactor")
    optimizer = imported(name, case["settings"], f"train.optimizer=@{name}").optimizer
    steps = (map(numbered, case["gradients"]), case["rates"])
    *_, final = trajectory(optimizer, numbered(case["initial"]), *steps)
    assert_close(final, numbered(case["final"]), 2e-6)


@pytest.mark.parametrize("case", reference("trax_checkpoints")["schedules"])
def test_the_other_schedules(case, imported):
    experiment = imported(case["name"], case["settings"], f"train.lr_schedule_fn=@{case['name']}")
    found = [experiment.schedule.rate(done, experiment.clock()) for done in range(8)]
    assert found == pytest.approx(case["rates"], rel=1e-5)
