"""Typed configs: the base classes, YAML, overrides and error messages."""

from seedbed.config.base import Choice, Config, Share, setting
from seedbed.config.duration import Clock, Duration, Interval

__all__ = ["Choice", "Clock", "Config", "Duration", "Interval", "Share", "setting"]
