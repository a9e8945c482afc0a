"""The one trainer: an experiment in, a run folder out."""
