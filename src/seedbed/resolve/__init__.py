"""From what a user typed (CONFIG, `key=value` and `--data`) to an `Experiment` and its data."""
