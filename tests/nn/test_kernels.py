"""The compiled CPU kernels, against the reference forms in JAX."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seedbed import kernels
from seedbed.devices.exchange import NO_ROW
from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.devices.tables import RowGradient, RowShards
from seedbed.kernels import library
from seedbed.nn import Blueprint, LayerNorm, Mode, RmsNorm, activations
from seedbed.nn.norm import BatchNorm, BatchNormConfig
from seedbed.nn.ops import convolution, depthwise, winograd
from seedbed.nn.ops.attention import attend
from seedbed.nn.ops.cross_entropy import cross_entropy_terms
from seedbed.nn.ops.matmul import matmul
from seedbed.nn.ops.windows import pads_for
from seedbed.optim.optimizers import Adam, AdamW, Sgd
from seedbed.optim.update import Updater
from seedbed.tasks.ranking.interactions import Dot
from seedbed.tasks.sequence.attention import Site
from seedbed.tasks.sequence.attention.lsh import Lsh
from seedbed.tasks.sequence.attention.softmax import Full, Sliding
from seedbed.training.flops import in_products

few = settings(max_examples=6)
paddings = st.sampled_from(["symmetric", "same"])


@pytest.fixture(scope="module", autouse=True, params=["this processor", "16 lanes"])
def form(request, made_once):
    """Runs each test again with AVX-512's vectors and tiles, which the compiler emulates."""
    if not kernels.description():
        assert not os.environ.get("CI")
        pytest.skip("needs a C++ compiler, on x86-64 Linux with AVX2")
    if request.param == "this processor":
        yield request.param
        return

    def build(folder):
        folder.mkdir()
        library.build(folder / "wide.so", "-DLANES=16", "-O1", "-Wno-psabi")

    library.register(made_once("wide kernels", build) / "wide.so", "wide")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "TARGET", "wide")
        yield request.param


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def assert_agrees(function, *inputs, reference=None, tolerance=2e-5):
    """Compares the outputs, the gradients and the FLOPs, with and without the kernels."""

    def traced(function):
        def with_gradients(*inputs):
            outputs, pull_back = jax.vjp(function, *inputs)
            return outputs, pull_back(jax.tree.map(lambda y: normal(y.shape)[0], outputs))

        return jax.jit(with_gradients).trace(*inputs)

    plain = traced(reference or function)
    with kernels.using():
        fast = traced(function)
    assert "ffi_call" in str(fast.jaxpr)
    assert "ffi_call" not in str(plain.jaxpr)
    if reference is None:
        assert in_products(fast.jaxpr.jaxpr) == in_products(plain.jaxpr.jaxpr)
    results = (jax.tree.leaves(each.lower().compile()(*inputs)) for each in (fast, plain))
    for found, expected in zip(*results, strict=True):
        scale = max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def assert_layer_agrees(build, call, *inputs, **options):
    blueprint = Blueprint(lambda rngs: build())
    params, buffers = blueprint.initial(0)
    params = {path: x + 0.1 * normal(x.shape)[0] for path, x in params.items()}

    def function(params, *inputs):
        layer = blueprint.assemble(params, jax.tree.map(jnp.asarray, buffers))
        return call(layer, *inputs), blueprint.buffers_of(layer)

    assert_agrees(function, params, *inputs, **options)


def mode_of(batch, training=True):
    return Mode(training, jax.random.key(0), jnp.arange(batch, dtype=jnp.uint32))


@few
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 70), st.booleans(), st.booleans())
@example(1, 523, 301, False, True)
@example(1, 523, 301, True, True)
@example(1700, 45, 37, False, True)
@example(811, 401, 403, True, False)
def test_matmul(rows, inputs, outputs, is_transposed, has_bias):
    shape = (outputs, inputs) if is_transposed else (inputs, outputs)
    x, weights, bias = normal((rows, inputs), shape, (outputs,))
    assert_agrees(lambda *x: matmul(*x, is_transposed), x, weights, bias if has_bias else None)


@few
@given(
    st.lists(
        st.tuples(st.integers(1, 9), st.integers(1, 5), st.integers(1, 3)), min_size=1, max_size=3
    ),
    st.integers(1, 11),
    paddings,
)
@example([(40, 7, 2), (44, 7, 1)], 23, "same")  # This takes several groups of patches.
@example([(4, 3, 1), (5, 1, 2), (6, 3, 2)], 3, "symmetric")
@example([(2, 5, 1), (1, 5, 1)], 2, "same")
def test_convolution(axes, channels, padding):
    space, window, strides = zip(*axes, strict=True)
    pads = pads_for(padding, space, window, strides)
    assert_agrees(
        lambda *x: convolution.convolve(*x, strides, pads),
        *normal((2, *space, channels), (*window, channels, 5)),
        reference=lambda *x: convolution.convolve_reference(*x, strides, pads),
    )


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("shape", [(1, 1, 2, 3), (3, 41, 38, 45)])
def test_winograd(side, shape):
    assert_agrees(
        lambda *x: winograd.tiles_by_kernel(*x, side),
        *normal(shape, (3, 3, shape[-1], 75)),
        reference=lambda *x: convolution.convolve_reference(*x, (1, 1), ((1, 1), (1, 1))),
    )


@few
@given(
    st.tuples(st.integers(1, 3), st.integers(1, 12), st.integers(1, 12), st.integers(1, 35)),
    st.integers(1, 7),
    st.integers(1, 3),
    paddings,
)
@example((18, 37, 9, 19), 5, 2, "same")
@example((2, 19, 21, 40), 7, 1, "symmetric")
def test_depthwise_convolution(shape, window, stride, padding):
    pads = pads_for(padding, shape[1:3], (window, window), (stride, stride))
    assert_agrees(
        lambda *x: depthwise.convolve_depthwise(*x, stride, pads),
        *normal(shape, (window, window, shape[-1])),
        reference=lambda *x: depthwise.depthwise_reference(*x, stride, pads),
    )


@pytest.mark.parametrize("activation", [None, *activations._FUNCTIONS])
def test_batch_norm_with_each_activation(activation):
    assert_layer_agrees(
        lambda: BatchNorm(21, BatchNormConfig(unbiased_moving_variance=True), initial_scale=3),
        lambda layer, x: layer(x, mode_of(7), activation),
        5 + normal((7, 501, 21))[0],
        tolerance=1e-4,
    )


def test_batch_norm_keeps_its_digits_far_from_zero():
    x = 1000 + normal((70_000, 3))[0]
    ones = np.ones(3, np.float32)
    _, mean, variance = kernels.call("batch_norm", [x, ones, ones], [x, ones, ones], (1e-5, 0))
    np.testing.assert_allclose(mean, x.mean(0, np.float64), rtol=2e-6)
    np.testing.assert_allclose(variance, x.var(0, np.float64), rtol=1e-4)


@pytest.mark.parametrize("kind", [LayerNorm, RmsNorm])
@pytest.mark.parametrize("shape", [(2, 5), (3, 700, 43)])
def test_layer_norms(kind, shape):
    x = 3 + normal(shape)[0]
    assert_layer_agrees(lambda: kind(shape[-1], 1e-6), lambda layer, x: layer(x), x)


@pytest.mark.parametrize("name", activations._WITH_AN_EXPONENTIAL)
def test_activations_agree_far_into_their_tails(name):
    x = np.linspace(-10, 10, 2001, dtype=np.float32)
    assert_agrees(lambda x: activations.activate(name, x), x, tolerance=1e-5)
    with kernels.using():
        found = activations.activate(name, jnp.array([-1e4, -100, 100, 1e4, np.nan]))
    np.testing.assert_allclose(found, [0, 0, 100, 1e4, np.nan], atol=1e-30, rtol=1e-6)


@pytest.mark.parametrize("activation", [None, *activations._FUNCTIONS])
def test_batch_norm_hides_no_nan(activation):
    x, ones = np.array([[np.nan], [1]], np.float32), np.ones(1, np.float32)
    options = (1e-5, activations.kernel_number(activation))
    assert np.isnan(kernels.call("batch_norm", [x, ones, ones], [x, ones, ones], options)[0]).all()


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (5, 17), (301, 83)])
def test_attention(queries, keys):
    inputs = normal((2, queries, 3, 10), (2, keys, 3, 10), (2, keys, 3, 10))
    assert_agrees(lambda *x: attend(*x, 0, mode_of(2)), *inputs)


@pytest.mark.parametrize("config", [Full(value_width=5), Sliding(window=40)])
@pytest.mark.parametrize("is_packed", [False, True])
def test_causal_attention_with_groups_of_heads(config, is_packed):
    packed = np.stack([np.arange(150) % 97, np.arange(150) % 11]) if is_packed else None
    assert_layer_agrees(
        lambda: config.build(Site(24, 4, 150, kv_heads=2)),
        lambda layer, x: layer(x, mode_of(2), None, packed)[0],
        *normal((2, 150, 24)),
    )


@pytest.mark.parametrize(
    ("config", "training"),
    [
        (Lsh(chunk=12, dropout=0.2, value_width=5), True),
        (Lsh(chunk=10, causal=True, chunks_before=2, buckets=(4, 22), rounds=3), True),
        (Lsh(chunk=120, causal=False, chunks_before=3), True),
        (Lsh(chunk=12), False),
    ],
)
def test_lsh_attention(config, training):
    assert_layer_agrees(
        lambda: config.build(Site(24, 2, 60)),
        lambda layer, x: layer(x, mode_of(3, training))[0],
        *normal((3, 60, 24)),
    )


@pytest.mark.parametrize("classes", [1, 2500])
def test_cross_entropy(classes):
    targets = np.random.default_rng(0).integers(classes, size=(3, 11))
    logits = 30 * normal((3, 11, classes))[0]
    assert_agrees(lambda x: cross_entropy_terms(x, jnp.asarray(targets)), logits)


@pytest.mark.parametrize("full_matrix", [False, True])
@pytest.mark.parametrize("self_interaction", [False, True])
def test_dot_interaction(self_interaction, full_matrix):
    layer = Dot(self_interaction=self_interaction, full_matrix=full_matrix).build(20, 19, 19)
    assert_agrees(layer, *normal((200, 20, 19), (200, 19)))


def test_rows_of_one_id_are_summed_where_it_first_occurs():
    ids = np.random.default_rng(0).integers(300, size=1000, dtype=np.int32) * 4096
    (values,) = normal((1000, 3))
    with kernels.using():
        found = RowShards(Layout(MeshConfig())).summed(values, RowGradient(ids, values))
    distinct, firsts = np.unique(ids, return_index=True)
    expected = RowGradient(np.full_like(ids, NO_ROW), np.zeros_like(values))
    expected.ids[firsts] = distinct
    expected.values[firsts] = [values[ids == each].sum(0) for each in distinct]
    np.testing.assert_array_equal(found.ids, expected.ids)
    np.testing.assert_allclose(found.values, expected.values, atol=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        Sgd(weight_decay=0.1, clip_global_norm=3),
        Sgd(nesterov=True, rate_in_momentum=True, weight_decay=0.1, decay_mode="l2_loss"),
        Adam(weight_decay=0.1, decay_mode="constant", epsilon=0.1, epsilon_before_correction=True),
        AdamW(
            weight_decay=0.3,
            first_update=2,
            rate_scales=[{"pattern": "a/.*", "scale": 0.3}],
            decay_after_update={"rules": 0.2},
        ),
    ],
)
def test_three_updates(config):
    params = dict(zip(("a/kernel", "b/bias"), normal((301, 333), (5,)), strict=True))
    updater = Updater(config, params)

    def trained(params):
        slots = updater.initial_slots(params)
        for rate in (0.3, 0.1, 0.2):
            gradients = {path: 2 + jnp.cos(x) for path, x in params.items()}
            params, slots, squares = updater(params, slots, gradients, jnp.float32(rate))
        return params, slots, squares, updater.l2_loss(params)

    expected = jax.jit(trained)(params)
    with kernels.using():
        traced = jax.jit(trained).trace(params)
    assert str(traced.jaxpr).count("input_output_aliases=((3, 0)") == 6
    found = traced.lower().compile()(params)
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, rtol=2e-5, atol=2e-5), found, expected)
