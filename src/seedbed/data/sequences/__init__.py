"""Data for sequence models: text, token ids, and images that need no labels."""
