"""Reads the checkpoints of the TensorFlow Model Garden.

Each part of a model has a name map in a file of its own, which `parts.py` lists.
"""
