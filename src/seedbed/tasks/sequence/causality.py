"""Checks that a language model from a user's package cannot see the tokens that it predicts."""

import functools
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
    names = dict.fromkeys(x.type_name() for x in (config, *kinds) if not is_built_in(x))
    rng = generator(0, "causality")
    params, buffers = blueprint.initial(0)
    params = {path: _randomised_if_zero(values, rng) for path, values in params.items()}
    probe = _Probe(blueprint, jax.device_put((params, buffers)), vocabulary, extent.length, rng)
    with jax.default_matmul_precision("highest"):
        position = probe.first_leak()
        mixes_documents = config.can_pack and probe.mixes_documents()
    if position is not None:
        raise ConfigError(
            f"task.model: {' with '.join(names)} sees the tokens that it has to predict, so its "
            f"scores would mean nothing. Changing the tokens from position {position:,} on changed "
            "the logits up to that position. Seedbed does not shift the input: the features at a "
            "position predict the token at the same position. Start `features` with "
            "`tokens = jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)))`, and let no layer read later "
            "positions."
        )
    if mixes_documents:
        raise ConfigError(
            f"task.model: {' with '.join(names)} says that it can_pack, but a packed document got "
            "other logits than it has alone. Wherever `segments` changes, read the start token, "
            "count positions from 0 again, and hide the earlier tokens."
        )


def _causal_form(kind: AttentionConfig) -> AttentionConfig:
    if isinstance(kind, Lsh) and not kind.is_causal:
        return kind.replace(causal=True, chunks_before=max(kind.chunks_before, 1))
    return kind


class _Probe:
    """Runs a model on random sequences, and compares the logits of a few positions."""

    def __init__(
        self,
        blueprint: Blueprint,
        weights: tuple[Arrays, Arrays],
        vocabulary: int,
        length: int,
        rng: np.random.Generator,
    ) -> None:
        self._vocabulary, self._length, self._rng = vocabulary, length, rng

        @jax.jit
        def logits_at(weights: Any, positions: Array, tokens: Array, *segments: Array) -> Array:
            model = blueprint.assemble(*weights)
            mode = Mode(False, jax.random.key(0), jnp.zeros(1, jnp.uint32))
            features = model.features(tokens, mode, *segments)
            return model.head(features[:, positions]).astype(jnp.float32)

        self._logits_at = functools.partial(logits_at, weights)

    def first_leak(self) -> int | None:
        """Returns a position such that the tokens from there on affect the logits up to there."""
        # Neighbouring positions expose a leak within groups of tokens, wherever the groups begin.
        middle, last = self._length // 2, self._length - 1
        for position in sorted({min(x, last) for x in (0, 1, middle, middle + 1, last)}):
            if all(self._leaks_at(position) for _ in range(_TRIALS)):
                return position
        return None

    def mixes_documents(self) -> bool:
        """Returns whether the second of two packed documents has other logits than it has alone."""
        tokens, first = self._tokens(), self._length // 2
        segments = np.where(np.arange(self._length) < first, 1, 2)[None]
        compared = np.minimum(np.arange(_POSITIONS_COMPARED), self._length - first - 1)
        alone = self._logits_at(compared, np.roll(tokens, -first, axis=1))
        return _differ(alone, self._logits_at(first + compared, tokens, segments))

    def _leaks_at(self, position: int) -> bool:
        tokens = self._tokens()
        changed = tokens.copy()
        count = self._length - position
        changed[0, position:] += self._rng.integers(1, max(self._vocabulary, 2), count, np.int32)
        compared = np.maximum(position - np.arange(_POSITIONS_COMPARED), 0)
        before = self._logits_at(compared, tokens)
        return _differ(before, self._logits_at(compared, changed % self._vocabulary))

    def _tokens(self) -> np.ndarray:
        return self._rng.integers(self._vocabulary, size=(1, self._length), dtype=np.int32)


def _differ(first: Array, second: Array) -> bool:
    before, after = np.asarray(first), np.asarray(second)
    is_finite = np.isfinite(before) & np.isfinite(after)  # A model may mask some logits.
    if not is_finite.any():
        return False
    before, after = before[is_finite], after[is_finite]
    return bool(np.abs(after - before).max() > _TOLERANCE * np.median(np.abs(before)))


def _randomised_if_zero(values: Any, rng: np.random.Generator) -> np.ndarray:
    """Replaces an all-zero parameter with noise, as it would hide a leak until it is trained."""
    values = np.asarray(values)
    return values if values.any() else rng.normal(0, 0.1, values.shape).astype(values.dtype)
