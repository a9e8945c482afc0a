"""Implements `seedbed report`, which compares runs in a table and on a self-contained page."""

from seedbed.reports.command import report

__all__ = ["report"]
