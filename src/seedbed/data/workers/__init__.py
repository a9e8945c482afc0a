"""Worker processes that make batches in shared memory."""
