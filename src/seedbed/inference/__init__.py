"""Runs a model forward: to predict for new inputs, and to score it on a split."""
