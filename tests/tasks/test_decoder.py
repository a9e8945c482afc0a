"""The decoder's conventions, packed documents, prefilling and attention in blocks."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sequences import decoded_logits, language_model, logits_of, mode_for

from seedbed.nn import Blueprint
from seedbed.nn.ops import attention
from seedbed.nn.ops.platform import targeting
from seedbed.tasks.sequence import Extent, ModelConfig
from seedbed.tasks.sequence.positionwise import positions_in_documents
from seedbed.tasks.sequence.relative import Alibi

DECODER = {"type": "decoder", "width": 16, "heads": 4}
MODELS = {
    "llama": DECODER | {"kv_heads": 2, "qk_norm": "after_rotary"},
    "gpt2": DECODER | {"positions": "learned", "norm": "layer", "gated": False, "biases": ["qkv"]},
    "others": DECODER
    | {"positions": "alibi", "kv_heads": 2, "post_norms": True, "tied_embeddings": False}
    | {"attention": [{"type": "sliding", "window": 4}, "sigmoid"]},
}
TOKENS = np.random.default_rng(0).integers(7, size=(2, 12))


@pytest.mark.parametrize("name", MODELS)
def test_each_packed_document_gets_the_logits_that_it_has_alone(name):
    blueprint, params = language_model(12, **MODELS[name])
    segments = np.array([[5] * 3 + [2] * 8 + [5], [0] * 12])

    @jax.jit
    def packed(params):
        model = blueprint.assemble(params, {})
        return model.head(model.features(TOKENS, mode_for(2), segments))

    # Later tokens change nothing, so a document is alone once it is moved to the front.
    alone = logits_of(blueprint, params, np.stack([np.roll(TOKENS[0], -n) for n in (0, 3, 11)]))
    expected = np.concatenate([alone[0, :3], alone[1, :8], alone[2, :1]])
    assert_allclose(packed(params)[0], expected, atol=1e-5)
    assert abs(alone[0, 3:] - expected[3:]).max() > 1e-2


@pytest.mark.parametrize(
    "model",
    [
        *MODELS.values(),
        DECODER | {"kv_heads": 1, "attention": [{"type": "lsh", "chunk": 2}, "favor"]},
    ],
)
def test_decoding_after_a_prefilled_prompt_gives_the_logits_of_the_full_pass(model):
    blueprint, params = language_model(12, **model)

    @jax.jit
    def after_a_prompt(params, previous, mode):
        model = blueprint.assemble(params, {})
        memory = model.prefill(model.start(2, 12, mode), previous[:, :6], mode)
        return jax.lax.scan(
            lambda memory, at: model.step(memory, previous[:, at], at, mode)[::-1],
            memory,
            jnp.arange(6, 12),
        )[1].swapaxes(0, 1)

    found = after_a_prompt(params, np.pad(TOKENS, ((0, 0), (1, 0))), mode_for(2))
    assert_allclose(found, logits_of(blueprint, params, TOKENS)[:, 6:], atol=1e-5)


def test_a_sliding_window_reaches_exactly_as_far_as_it_says():
    blueprint, params = language_model(
        12, **DECODER, depth=1, attention={"type": "sliding", "window": 3}
    )
    tokens = np.array([TOKENS[0], TOKENS[0]])
    tokens[1, 4] = (tokens[0, 4] + 1) % 7
    logits = decoded_logits(blueprint, params, tokens)
    assert np.flatnonzero(abs(logits[0] - logits[1]).max(-1) > 1e-6).tolist() == [5, 6, 7]


def test_attention_in_blocks_has_the_same_results_and_gradients(monkeypatch):
    blueprint, params = language_model(11, **MODELS["llama"], depth=1)
    segments = np.array([[0] * 4 + [1] * 7] * 2)

    def loss(params):
        model = blueprint.assemble(params, {})
        return jnp.sin(model.features(TOKENS[:, :11], mode_for(2), segments)).sum()

    expected = jax.jit(jax.value_and_grad(loss))(params)
    monkeypatch.setattr(attention, "_BLOCK", 2)
    found = jax.jit(jax.value_and_grad(loss))(params)
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-4), found, expected)


def test_training_on_a_gpu_holds_no_matrix_of_all_scores():
    length = 4096
    blueprint, params = language_model(length, **MODELS["llama"])
    tokens = jax.ShapeDtypeStruct((1, length), jnp.int32)

    def loss(params, tokens):
        return blueprint.assemble(params, {}).features(tokens, mode_for(1, True), tokens).sum()

    with targeting("gpu", (9, 0)):
        program = jax.jit(jax.grad(loss)).lower(params, tokens).as_text()
    assert f"512x{length}xf32" in program
    assert f"{length}x{length}x" not in program
    assert f"2x4x1x512x{length}x" not in program  # The blocks of a band, stored for the gradient.


@settings(max_examples=10)
@given(st.lists(st.integers(0, 2), min_size=9, max_size=9))
def test_positions_restart_wherever_the_document_id_changes(ids):
    expected = [0]
    for before, after in itertools.pairwise(ids):
        expected.append(expected[-1] + 1 if before == after else 0)
    assert positions_in_documents(jnp.array([ids]))[0].tolist() == expected


def test_the_start_token_comes_before_the_first_one():
    config = ModelConfig.model_validate(DECODER | {"depth": 1, "mlp_width": 8})
    blueprint = Blueprint(lambda rngs: config.build(7, Extent.flat(12)._replace(start_token=5)))

    @jax.jit
    def both(params):
        model = blueprint.assemble(params, {})
        inputs = np.insert(TOKENS[:, :-1], 0, 5, axis=1)
        return model(TOKENS, mode_for(2)), model.logits_after(inputs, mode_for(2))

    assert_allclose(*both(blueprint.initial(0)[0]), atol=1e-6)


def test_initial_deviations_are_those_of_gpt2():
    config = ModelConfig.model_validate(MODELS["gpt2"] | {"width": 64, "depth": 2})
    params, _ = Blueprint(lambda rngs: config.build(256, Extent.flat(64))).initial(0)
    paths = ("embedding/tokens", "embedding/positions/table", "blocks/block0/mlp/hidden/kernel")
    paths += ("blocks/block0/mlp/out/kernel", "blocks/block1/attention/heads/out/kernel")
    assert_allclose([params[x].std() for x in paths], [0.02, 0.02, 0.02, 0.01, 0.01], rtol=0.05)
    assert not any(path.startswith("head") for path in params)


def test_alibi_has_the_papers_slopes():
    exponents = [1, 2, 3, 4, 5, 6, 7, 8, 0.5, 1.5, 2.5, 3.5]
    assert_allclose(-np.log2(Alibi().slopes(12)), exponents, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kv_heads": 3}, "must divide the 4 heads"),
        ({"width": 12}, "a head has 3"),
        ({"positions": "alibi", "attention": ["local"]}, "local attention cannot use alibi"),
        ({"attention": [{"type": "full", "projections": "per_head"}]}, "projections: dense"),
    ],
)
def test_settings_that_do_not_agree_are_refused(changes, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        ModelConfig.model_validate(DECODER | changes)


def test_only_models_that_keep_documents_apart_say_so():
    def can_pack(**model):
        return ModelConfig.model_validate(model).can_pack

    assert can_pack(type="decoder")
    assert can_pack(type="transformer")
    assert not can_pack(type="decoder", attention=["full", "local"])
    assert not can_pack(type="reformer", attention=["full"])
