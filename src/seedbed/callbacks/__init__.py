"""Code of the user's own that is told of a run's events."""

from seedbed.callbacks.base import Callback, CallbackConfig, LiveRun

__all__ = ["Callback", "CallbackConfig", "LiveRun"]
