"""Reads videos from files, from folders of frames and from records."""
