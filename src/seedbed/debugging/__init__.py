"""Explains a divergence, by replaying the step at which it happened."""
