"""The translator on small functions, against NumPy or JAX."""

import collections
import math

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

from seedbed.errors import UnsupportedError
from seedbed.exports.onnx.float16 import to_float16
from seedbed.exports.onnx.int8 import Histogram, Quantiser
from seedbed.exports.onnx.model import Model
from seedbed.exports.onnx.translate import translated
from seedbed.nn.activations import activate, hard_sigmoid
from seedbed.nn.ops.convolution import convolve_reference
from seedbed.nn.ops.platform import portable
from seedbed.nn.pool import average_pool, upsample
from seedbed.tasks.detection.nms import SelectionConfig

(BATCH,) = jax.export.symbolic_shape("batch")
RNG = np.random.default_rng(0)
KERNEL = np.float32(RNG.normal(size=(3, 3, 4, 4)))
IMAGES = np.float32(RNG.normal(size=(3, 6, 8, 4)))


def as_onnx(function, *arrays, change=None):
    """Returns the operators of a function of batches, and its results in onnxruntime."""
    inputs = {f"in{n}": x for n, x in enumerate(arrays)}
    shapes = {k: jax.ShapeDtypeStruct((BATCH, *x.shape[1:]), x.dtype) for k, x in inputs.items()}

    def named(_, inputs):
        with portable():
            results = jax.tree.leaves(function(*inputs.values()))
        return {f"out{n}": x for n, x in enumerate(results)}

    graph = translated(named, (), shapes)
    if change:
        change(graph)
    dtypes = {k: x.dtype for k, x in (shapes | jax.eval_shape(named, (), shapes)).items()}
    model = Model(graph, dtypes)
    onnx.checker.check_model(model.proto, full_check=True)
    operators = collections.Counter(node.operator for node in graph.nodes)
    return operators, list(model.runner()(inputs).values())


def operators_of(function, *arrays):
    """Checks the results against JAX's."""
    operators, found = as_onnx(function, *arrays)
    for ours, theirs in zip(jax.tree.leaves(jax.jit(function)(*arrays)), found, strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)
    return operators


def random_step(xp, rng, x):
    """Applies one operation to an example. Equal generators choose alike for NumPy and JAX."""
    axis, size = int(rng.integers(x.ndim)), x.size
    order, length = rng.permutation(x.ndim), x.shape[axis]
    first = int(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
    second = int(rng.choice([n for n in range(1, first + 1) if first % n == 0]))
    shape = (second, size // first, first // second)
    weights = np.float32(rng.integers(-2, 3, (length, 3)))
    constant = np.float32(rng.integers(-2, 3, [n if rng.random() < 0.5 else 1 for n in x.shape]))
    indices, others = rng.integers(length, size=3), np.argsort(order)
    steps = [
        lambda: x.transpose(order),
        lambda: x.transpose(order).reshape(shape),
        lambda: x.reshape(first, 1, 1, -1),
        lambda: xp.repeat(x, 2, axis),
        lambda: xp.broadcast_to(x.max(axis, keepdims=True), x.shape),
        lambda: x * constant + 1,
        lambda: x - x.sum(axis, keepdims=True),
        lambda: x + x.transpose(order).reshape(shape).reshape(x.shape),
        lambda: x.sum(axis, keepdims=True) + x.max(order[0], keepdims=True),
        lambda: xp.concatenate([x.min(axis, keepdims=True), x, xp.ones_like(x)], axis),
        lambda: xp.stack([x, -x], axis),
        lambda: xp.flip(x, axis)[::2],
        lambda: xp.pad(x, [(int(n == axis), 2 * int(n == order[0])) for n in range(x.ndim)]),
        lambda: xp.take(x, indices, axis),
        lambda: xp.take_along_axis(x, xp.argmax(x, axis, keepdims=True), axis),
        lambda: xp.tensordot(x, weights, (axis, 0)),
        lambda: xp.tensordot(weights, x, (0, axis)),
        lambda: x @ xp.sign(x).swapaxes(-1, -2),
        lambda: xp.where(x > 0, x, constant).transpose(others),
    ]
    y = steps[rng.integers(len(steps))]()
    return y if y.size < 3000 and y.ndim < 6 else x


@pytest.mark.parametrize("seeds", [range(60), range(60, 120)], ids=str)
def test_any_chain_of_rearrangements_gives_numpys_result(seeds):
    for seed in seeds:
        # Small whole numbers are exact in any order of summing.
        batch = np.float32(np.random.default_rng(seed).integers(-3, 4, (1 + seed % 3, 4, 6, 2)))

        def chain(xp, x, seed=seed):
            rng = np.random.default_rng(seed)
            for _ in range(6):
                x = random_step(xp, rng, x)
            return x

        _, (found,) = as_onnx(jax.vmap(lambda x, chain=chain: chain(jnp, x)), batch)
        expected = np.stack([chain(np, x) for x in batch])
        np.testing.assert_allclose(found, expected, rtol=1e-6, err_msg=f"seed {seed}")


def convolved(x):
    return convolve_reference(x, KERNEL, (1, 1), ((1, 1), (1, 1)))


def test_a_network_is_written_with_the_usual_operators():
    gain, shift = np.float32(RNG.normal(size=(2, 4)))

    def network(x):
        x = jax.nn.relu((convolved(x).reshape(-1, 4) * gain + shift).reshape(x.shape))
        coarse = jax.nn.relu6(convolved(average_pool(x, (2, 2), (2, 2), "same")) / gain - shift)
        x = jnp.concatenate([x + upsample(coarse, 2, (6, 8)), x], -1)
        return jax.nn.softmax(x.mean((1, 2)) @ KERNEL.reshape(8, -1) + 1)

    assert operators_of(jax.vmap(lambda x: network(x[None])[0]), IMAGES) == {
        **dict.fromkeys(["Transpose", "Relu", "AveragePool", "Clip", "Resize", "Add", "Concat"], 1),
        **dict.fromkeys(["GlobalAveragePool", "Reshape", "Gemm", "Softmax"], 1),
        "Conv": 2,
    }


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (y := convolved(x), 2 * y),
        lambda x: convolved(x) * IMAGES[0, :, :, :1],
        lambda x: convolved(x) + IMAGES[0, :, :1],
        lambda x: 1 - convolved(x),
    ],
    ids=["read twice", "by pixel", "by row", "subtracted"],
)
def test_only_what_a_layer_can_hold_is_folded_into_it(function):
    operators = operators_of(function, IMAGES)
    assert (operators["Conv"], operators["Mul"] + operators["Add"] + operators["Sub"]) == (1, 1)


def test_activations_become_their_operators():
    def activations(x):
        names = ("mish", "leaky_relu", "hard_swish", "exact_gelu")
        return hard_sigmoid(x), *(activate(name, x) for name in names)

    operators = operators_of(activations, 4 * IMAGES)
    assert {"Mish", "LeakyRelu", "HardSwish", "HardSigmoid", "Erf"} <= operators.keys()


def test_the_first_true_element_of_a_mask_is_found():
    assert operators_of(lambda x: jnp.argmax(x > 0, -1), IMAGES)["ArgMax"] == 1


def test_a_graph_that_the_runtime_cannot_load_is_refused():
    shapes = {"x": jax.ShapeDtypeStruct((BATCH, 2), np.float32)}
    graph = translated(lambda _, inputs: {"y": (inputs["x"] > 0) < (inputs["x"] > 1)}, (), shapes)
    with pytest.raises(UnsupportedError, match=r"(?s)cannot load.*bool.*--format stablehlo"):
        Model(graph, {"x": np.float32, "y": bool}).runner()


def test_indices_out_of_range_are_clipped_or_filled_as_in_jax():
    def looked_up(x, rows):
        table = jnp.asarray(KERNEL.reshape(9, 16))
        return table[rows], jnp.take(table, rows, 0), x.at[rows, rows[::-1]].get(mode="fill")

    operators_of(jax.vmap(looked_up), IMAGES, np.int32([[0, 5, 9], [-1, 7, 2], [-20, 3, 3]]))


@pytest.mark.parametrize(("candidates", "own_boxes"), [("all", False), (7, False), (7, True)])
def test_the_standard_nms_keeps_the_boxes_that_the_loop_keeps(candidates, own_boxes):
    """Whole coordinates and few scores give ties, empty boxes and IoUs of exactly the threshold."""
    rng = np.random.default_rng(0)
    starts, sides = rng.integers(0, 4, (2, 40, 12, 3 if own_boxes else 1, 2))
    found = np.float32(np.concatenate([starts, starts + sides], -1))
    scores = np.float32(rng.integers(0, 6, (40, 12, 3)) / 5)
    scores[0] = 0
    select = jax.vmap(SelectionConfig(candidates=candidates, iou=0.5, count=25).select)
    assert operators_of(select, found, scores)["NonMaxSuppression"] == 1
    assert not as_onnx(select, found[:1], scores[:1])[1][1].any()


def test_float16_keeps_large_numbers_and_coordinates_in_float32():
    anchors = np.float32(1000 * RNG.random((6, 8, 4)))

    def network(x):
        maps = jax.nn.relu(convolved(x))
        squares = jnp.square(1000 * maps).mean(-1, keepdims=True)
        boxes = maps + anchors
        return convolved(boxes - anchors + maps * jax.lax.rsqrt(squares + 1))

    _, (found,) = as_onnx(network, IMAGES / 10, change=lambda graph: to_float16(graph, []))
    expected = jax.jit(network)(IMAGES / 10)
    assert 1e-5 < np.abs(found - expected).max() < 0.02


def test_int8_biases_undo_the_mean_error_of_the_rounded_weights():
    """One large weight makes the steps coarse, so that all the others round to 0."""
    kernel = np.full((3, 3, 2, 4), 0.007, np.float32)
    kernel[0, 0, 0] = 1
    maps = np.float32([1, 2, 3, 5]) + IMAGES / 100

    def grouped(x):
        layout = ("NHWC", "HWIO", "NHWC")
        return 1 + jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", None, None, layout, 2)

    def quantise(graph):
        quantiser = Quantiser(graph)
        quantiser.observe(dict.fromkeys(quantiser.histograms, maps.transpose(0, 3, 1, 2)))
        quantiser.rewrite([])

    operators, (found,) = as_onnx(grouped, maps, change=quantise)
    assert operators["QuantizeLinear"] == 1
    np.testing.assert_allclose(found, grouped(maps), atol=0.03)  # Rounding alone gives 0.18 to 0.5.


def test_a_range_leaves_out_a_rare_outlier_and_holds_zero():
    values = np.float32(np.abs(RNG.normal(size=1_000_000)))
    histogram = Histogram()
    histogram.add(values)
    histogram.add(np.float32([20, np.nan, np.inf]))
    scale, zero_point = histogram.grid()
    assert zero_point == 0
    assert 4 < 255 * scale < 10

    histogram = Histogram()
    histogram.add(np.float32(RNG.uniform(-1, 3, 1000)))
    scale, zero_point = histogram.grid()
    assert math.isclose(255 * scale, 4, rel_tol=0.02)
    assert abs(int(zero_point) - 64) <= 1
    assert Histogram().grid() == (1, 0)
