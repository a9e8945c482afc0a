"""Images that are packed into a few large files: Parquet, tar shards and NumPy arrays."""
