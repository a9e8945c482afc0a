"""From files to batches."""

from seedbed.data.source import Batch, Example, Fetch, Record, Source, SourceConfig

__all__ = ["Batch", "Example", "Fetch", "Record", "Source", "SourceConfig"]
