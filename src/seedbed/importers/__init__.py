"""Configs of other frameworks. Nothing that such a file names is ever imported or run."""
