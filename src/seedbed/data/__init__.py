"""Reads data sets from files, and turns them into batches."""

from seedbed.data.paths import LocalPath
from seedbed.data.source import Batch, Example, Fetch, Record, Source, SourceConfig

__all__ = ["Batch", "Example", "Fetch", "LocalPath", "Record", "Source", "SourceConfig"]
