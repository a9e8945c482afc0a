"""TensorFlow's record files, read at random and without TensorFlow."""
