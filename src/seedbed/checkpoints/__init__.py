"""Seedbed's own checkpoints: named arrays that are saved atomically, checksummed and pruned."""

from seedbed.checkpoints.layout import Checkpoint
from seedbed.checkpoints.policy import CheckpointConfig
from seedbed.checkpoints.store import CheckpointStore, open_store

__all__ = ["Checkpoint", "CheckpointConfig", "CheckpointStore", "open_store"]
