"""The kinds of causal self-attention, each for whole sequences and for one token at a time."""

from seedbed.tasks.sequence.attention.base import Attention, AttentionConfig, Head, Site

__all__ = ["Attention", "AttentionConfig", "Head", "Site"]
