"""Prints reference/trax_more.json. It needs jax 0.4.21, trax 1.4.1 without its dependencies, and
benchmarks/speed on PYTHONPATH.
"""

import json

import jax
import numpy as np
import trax_alone  # noqa: F401

# isort: split
from trax import layers, optimizers, shapes
from trax.layers.research import efficient_attention
from trax.models import transformer

rng = np.random.default_rng(0)


def drawn(*shape):
    return rng.normal(0, 0.5, shape).round(3).astype(np.float32)


def adafactor(**settings):
    optimizer = optimizers.Adafactor(**settings)
    weights = initial = [drawn(2, 3, 4), drawn(3, 2), drawn(4) / 1000]
    slots, options = optimizer.tree_init(weights)
    gradients, rates = [[drawn(*x.shape) * n for x in weights] for n in (1, 9, 1)], [0.1, 0.2, 0.05]
    for step, (gradient, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        options["learning_rate"] = rate
        weights, slots, _ = optimizer.tree_update(step, gradient, weights, slots, options)
    return {
        "settings": settings,
        "initial": initial,
        "gradients": gradients,
        "rates": rates,
        "final": weights,
    }


def transformer_lm():
    sizes = {"vocab_size": 11, "d_model": 8, "d_ff": 12, "n_layers": 2, "n_heads": 2, "max_len": 9}
    model, tokens = transformer.TransformerLM(**sizes, mode="eval"), rng.integers(11, size=(2, 7))
    model.init(shapes.signature(tokens))
    model.weights = jax.tree_util.tree_map(lambda x: drawn(*x.shape), model.weights)
    weights = jax.tree_util.tree_leaves(model.weights)
    return {"config": sizes, "tokens": tokens, "weights": weights, "logits": model(tokens)}


def factorised_hash():
    vectors, key = drawn(20, 4), jax.random.PRNGKey(0)
    buckets, _ = efficient_attention.hash_vecs(vectors, [4, 6], 2, key)
    return {"vectors": vectors, "rotations": jax.random.normal(key, (4, 2, 5)), "buckets": buckets}


def local_attention():
    layer = layers.SelfAttention(2, 4, 3, causal=True, chunk_len=3, n_chunks_before=2, mode="eval")
    layer.init(shapes.signature(x := drawn(1, 15, 6)))
    return {"x": x, "weights": layer.weights, "y": layer(x)}


found = {
    "source": {"package": "trax", "version": "1.4.1", "method": "make_trax_reference.py"},
    "adafactor": [
        adafactor(),
        adafactor(factored=False, do_momentum=True, beta1=0.8, weight_decay_rate=0.01),
        adafactor(multiply_by_parameter_scale=False, do_clipping=False, decay_rate=0.95),
    ],
    "transformer_lm": transformer_lm(),
    "factorised_hash": factorised_hash(),
    "local_attention": local_attention(),
    "sin_cos": layers.SinCosPositionalEncoding(mode="eval")(np.zeros((1, 5, 6), np.float32)),
}
print(json.dumps(found, default=lambda x: np.asarray(x, np.float64).round(7).tolist()))
