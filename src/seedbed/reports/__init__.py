"""`seedbed report`: a table of runs, and one HTML page that needs nothing else."""

from seedbed.reports.command import report

__all__ = ["report"]
