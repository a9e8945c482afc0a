"""Autoregressive modelling of sequences of pixels, bytes or token ids."""

from seedbed.tasks.sequence.attention import Attention, AttentionConfig, Head, Site
from seedbed.tasks.sequence.config import SequenceConfig
from seedbed.tasks.sequence.models import LanguageModel, ModelConfig
from seedbed.tasks.sequence.positions import Encoding, Extent, PositionsConfig

__all__ = [
    "Attention",
    "AttentionConfig",
    "Encoding",
    "Extent",
    "Head",
    "LanguageModel",
    "ModelConfig",
    "PositionsConfig",
    "SequenceConfig",
    "Site",
]
