"""Named arrays on disk: atomic, checksummed and pruned."""

from seedbed.checkpoints.layout import Checkpoint
from seedbed.checkpoints.store import CheckpointConfig, CheckpointStore

__all__ = ["Checkpoint", "CheckpointConfig", "CheckpointStore"]
