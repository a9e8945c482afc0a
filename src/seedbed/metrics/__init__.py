"""Metrics as states that merge, so that batch size and padding cannot change a score."""

from seedbed.metrics.base import Mean, Metric, add_states

__all__ = ["Mean", "Metric", "add_states"]
