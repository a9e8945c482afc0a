"""The kinds of location that can hold weights, and the readers of their files."""
