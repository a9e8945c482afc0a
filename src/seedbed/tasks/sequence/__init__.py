"""Predicting each token of a sequence from those before it: pixels, bytes or ids."""

from seedbed.tasks.sequence.config import SequenceConfig

__all__ = ["SequenceConfig"]
