"""What the tests of sequence models share."""

import jax
import jax.numpy as jnp
import numpy as np

from seedbed.nn import Blueprint, Mode
from seedbed.tasks.sequence import SequenceConfig

TINY_REFORMER = (
    "task.tokens.size=4",
    "task.model={type: reformer, width: 16, depth: 1, heads: 2, mlp_width: 16}",
    "task.model.attention=[{type: lsh, chunk: 8}]",
    *("train.steps=12", "train.batch_size=4", "log.every=1"),
    *("eval.every=null", "checkpoint.every=null"),
)
"""Overrides that make `quick_reformer` train in seconds."""

TINY_GIN = """\
import trax.layers
n_layers = 2
train.model = @trax.models.ReformerLM
train.optimizer = @trax.optimizers.Adam
train.steps = 4
batcher.batch_size_per_device = 1
data_streams.dataset_name = 't2t_image_imagenet64_gen_flat_rev'
ReformerLM.vocab_size = 256
ReformerLM.max_len = 12288
ReformerLM.n_layers = %n_layers
"""


def mode_for(rows, training=False, dtype=jnp.float32):
    return Mode(training, jax.random.key(3), jnp.arange(rows, dtype=jnp.uint32), dtype=dtype)


def language_model(length, vocabulary=7, **model):
    """A blueprint, and weights that are far enough from their start for every part to matter."""
    sizes = {"type": "reformer", "width": 8, "depth": 2, "heads": 2, "mlp_width": 12}
    tokens = {"type": "ids", "length": length}
    if isinstance(model.get("attention"), str | dict):
        model["attention"] = [model["attention"]]
    config = SequenceConfig(tokens=tokens, vocabulary=vocabulary, model=sizes | model)
    blueprint, rng = Blueprint(config.build().build_model), np.random.default_rng(0)
    params = blueprint.initial(0)[0]
    return blueprint, {k: x + np.float32(rng.normal(0, 0.2, x.shape)) for k, x in params.items()}


def logits_of(blueprint, params, tokens):
    return jax.jit(lambda *x: blueprint.assemble(x[0], {})(*x[1:]))(
        params, tokens, mode_for(len(tokens))
    )


def decoded_logits(blueprint, params, tokens):
    """`logits_of`, a token at a time."""

    def decode(params, tokens, mode):
        model, previous = blueprint.assemble(params, {}), jnp.pad(tokens, ((0, 0), (1, 0)))[:, :-1]
        return jax.lax.scan(
            lambda memory, inputs: model.step(memory, *inputs, mode)[::-1],
            model.start(*tokens.shape, mode),
            (previous.T, jnp.arange(tokens.shape[1])),
        )[1].swapaxes(0, 1)

    return jax.jit(decode)(params, tokens, mode_for(len(tokens)))
