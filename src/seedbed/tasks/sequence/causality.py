"""Checks that a language model from a user's package cannot see the tokens that it predicts."""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from seedbed.devices import memory
from seedbed.errors import ConfigError
from seedbed.nn import Arrays, Blueprint, Mode
from seedbed.seeding import generator
from seedbed.tasks.sequence.attention.base import AttentionConfig
from seedbed.tasks.sequence.attention.lsh import Lsh
from seedbed.tasks.sequence.models import ModelConfig, is_built_in
from seedbed.tasks.sequence.positions import Extent

logger = logging.getLogger(__name__)

_POSITIONS_COMPARED = 16
_TOLERANCE = 1e-3  # This is relative to a typical logit. Rounding in float32 is far smaller.
_TRIALS = 2  # Rounding can move a token to another hash bucket, but hardly twice in a row.


def refuse_a_model_that_looks_ahead(config: ModelConfig, vocabulary: int, extent: Extent) -> None:
    """Raises ConfigError if the logits at a position depend on the token there, or on later ones.

    It runs the untrained model on a few random sequences. Seedbed's own parts are known to pass.
    """
    # Trax's LSH looks ahead by the user's choice, but the model around it still must not.
    kinds = [_causal_form(kind) for kind in config.attention]
    if all(map(is_built_in, (config, *kinds))) or not all(kind.is_causal for kind in kinds):
        return
    config = config.replace(attention=tuple(kinds))

    def build(rngs: nnx.Rngs) -> nnx.Module:
        model = config.build(vocabulary, extent)
        if not (hasattr(model, "features") and hasattr(model, "head")):
            raise ConfigError(
                f"task.model: {type(model).__name__} needs a method features(tokens, mode) and a "
                "layer called head, which turns the features into logits."
            )
        return model

    blueprint = Blueprint(build)
    if 12 * sum(x.size for x in blueprint.param_shapes.values()) > memory.capacity():
        logger.warning("The model does not fit one device, so its causality is not checked.")
        return
    position = _first_leak(blueprint, vocabulary, extent.length)
    if position is not None:
        names = dict.fromkeys(x.type_name() for x in (config, *kinds) if not is_built_in(x))
        raise ConfigError(
            f"task.model: {' with '.join(names)} sees the tokens that it has to predict, so its "
            f"scores would mean nothing. Changing the tokens from position {position:,} on changed "
            "the logits up to that position. Seedbed does not shift the input: the features at a "
            "position predict the token at the same position. Start `features` with "
            "`tokens = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)))`, and let no layer read later "
            "positions."
        )


def _causal_form(kind: AttentionConfig) -> AttentionConfig:
    if isinstance(kind, Lsh):
        return kind.replace(causal=True, chunks_before=max(kind.chunks_before, 1))
    return kind


def _first_leak(blueprint: Blueprint, vocabulary: int, length: int) -> int | None:
    """Returns a position such that the tokens from there on affect the logits up to there."""
    rng = generator(0, "causality")
    params, buffers = blueprint.initial(0)
    params = {path: _randomised_if_zero(values, rng) for path, values in params.items()}
    weights = jax.device_put((params, buffers))

    @jax.jit
    def logits_up_to(weights: tuple[Arrays, Arrays], tokens: Array, position: Array) -> Array:
        model = blueprint.assemble(*weights)
        features = model.features(tokens, Mode(False, jax.random.key(0), jnp.zeros(1, jnp.uint32)))
        compared = jnp.maximum(position - jnp.arange(_POSITIONS_COMPARED), 0)
        return model.head(features[:, compared]).astype(jnp.float32)

    def leaks_at(position: int) -> bool:
        tokens = rng.integers(vocabulary, size=(1, length), dtype=np.int32)
        changed = tokens.copy()
        changed[0, position:] += rng.integers(1, max(vocabulary, 2), length - position, np.int32)
        before = np.asarray(logits_up_to(weights, tokens, position))
        after = np.asarray(logits_up_to(weights, changed % vocabulary, position))
        is_finite = np.isfinite(before) & np.isfinite(after)  # A model may mask some logits.
        if not is_finite.any():
            return False
        before, after = before[is_finite], after[is_finite]
        return bool(np.abs(after - before).max() > _TOLERANCE * np.median(np.abs(before)))

    # Neighbouring positions expose a leak within groups of tokens, wherever the groups begin.
    middle = length // 2
    positions = sorted({min(x, length - 1) for x in (0, 1, middle, middle + 1, length - 1)})
    with jax.default_matmul_precision("highest"):
        for position in positions:
            if all(leaks_at(position) for _ in range(_TRIALS)):
                return position
    return None


def _randomised_if_zero(values: Any, rng: np.random.Generator) -> np.ndarray:
    """Replaces an all-zero parameter with noise, as it would hide a leak until it is trained."""
    values = np.asarray(values)
    return values if values.any() else rng.normal(0, 0.1, values.shape).astype(values.dtype)
