"""Videos, in files, in folders of frames and in records."""
