"""`seedbed sweep`: many runs of one config, compared on their validation split."""

from seedbed.sweeps.command import sweep

__all__ = ["sweep"]
