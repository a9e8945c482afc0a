"""Tables of numbers and categories, read a batch at a time."""
