"""Losses that detectors share, element by element."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from seedbed.data import Batch
from seedbed.metrics import Mean


def focal(logits: Array, targets: Array, alpha: float, gamma: float) -> Array:
    """`targets` are 0 or 1."""
    right = jnp.where(targets, logits, -logits)
    log_likelihood = jax.nn.log_sigmoid(right)
    # In logarithms, since the power's gradient is not finite at 0 for a gamma below 1.
    doubt = jnp.exp(gamma * (log_likelihood - right))
    return -jnp.where(targets, alpha, 1 - alpha) * doubt * log_likelihood


def huber(predictions: Array, targets: Array, delta: float) -> Array:
    """Not divided by delta, unlike the smooth L1 loss."""
    return optax.huber_loss(predictions, targets, delta=delta)


def term(
    totals: Float[Array, " batch"], counts: Float[Array, " batch"], batch: Batch, extra: float = 0
) -> Mean:
    """The sum of the totals over that of the counts, plus `extra`.

    `extra` goes with example 0, so that it counts once however a batch or a split is cut up.
    """
    counts = counts + extra * (batch["id"] == 0)
    return Mean(*(jnp.where(batch["valid"], x, 0).sum(dtype=jnp.float32) for x in (totals, counts)))
