"""Implements `seedbed data`, which describes a data set and finds what is wrong with it."""

from seedbed.inspection.report import DataReport
from seedbed.inspection.survey import inspect_data

__all__ = ["DataReport", "inspect_data"]
