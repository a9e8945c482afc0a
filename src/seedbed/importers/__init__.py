"""Translates the configs of other frameworks into Seedbed experiments.

Nothing that such a file names is ever imported or run. `translate` picks the dialect, whose readers
record what happens to each key in a `Ledger`. The result is an `ImportReport`.
"""
