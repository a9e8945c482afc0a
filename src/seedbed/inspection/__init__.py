"""`seedbed data`: what training would find in a data set, and what is wrong with it."""

from seedbed.inspection.report import DataReport
from seedbed.inspection.survey import inspect_data

__all__ = ["DataReport", "inspect_data"]
