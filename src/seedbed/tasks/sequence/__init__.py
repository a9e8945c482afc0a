"""Autoregressive modelling of sequences of pixels, bytes or token ids."""

from seedbed.tasks.sequence.config import SequenceConfig

__all__ = ["SequenceConfig"]
