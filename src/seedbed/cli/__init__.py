"""The command line: it parses and prints, and leaves the work to the public functions."""

from seedbed.cli.commands import main

__all__ = ["main"]
