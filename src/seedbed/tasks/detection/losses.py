"""The losses that detectors share."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Real

from seedbed.data import Batch
from seedbed.metrics import Mean


def focal(logits: Array, targets: Array, alpha: float, gamma: float) -> Array:
    """Returns the elementwise focal loss (Lin et al., 2017), for targets of 0 or 1."""
    signed_logits = jnp.where(targets, logits, -logits)
    log_likelihood = jax.nn.log_sigmoid(signed_logits)
    # This works in log space, as the power's gradient is not finite at 0 for a gamma below 1.
    modulation = jnp.exp(gamma * (log_likelihood - signed_logits))
    return -jnp.where(targets, alpha, 1 - alpha) * modulation * log_likelihood


def huber(predictions: Array, targets: Array, delta: float) -> Array:
    """Returns the elementwise Huber loss. Unlike the smooth L1 loss, it is not divided by delta."""
    return optax.huber_loss(predictions, targets, delta=delta)


def term(
    totals: Real[Array, " batch"], counts: Real[Array, " batch"], batch: Batch, extra: float = 0
) -> Mean:
    """Returns a loss term: the sum of `totals`, divided by the sum of `counts` plus `extra`.

    `extra` is attached to example 0, so that it counts once however a batch or a split is divided.
    """
    counts = counts + extra * (batch["id"] == 0)
    total = jnp.where(batch["valid"], totals, 0).sum(dtype=jnp.float32)
    count = jnp.where(batch["valid"], counts, 0).sum(dtype=jnp.float32)
    return Mean(total, count)
