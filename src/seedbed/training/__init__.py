"""The trainer, which runs an experiment and writes its run folder."""
