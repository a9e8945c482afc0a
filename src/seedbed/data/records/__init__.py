"""Reads TensorFlow's record files with random access, and without TensorFlow."""
