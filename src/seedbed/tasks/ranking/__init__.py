"""Click-through ranking: DLRM and DCN."""
