"""Optimizers, weight decay and learning-rate schedules."""

from seedbed.optim.optimizers import OptimizerConfig
from seedbed.optim.schedules import Schedule

__all__ = ["OptimizerConfig", "Schedule"]
