"""The `Experiment`, which describes a run, and the folder in which a run is stored."""
