"""To be deleted."""

from seedbed.nn.ops.platform import portable

__all__ = ["portable"]
