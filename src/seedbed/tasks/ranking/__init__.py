"""Click-through rate prediction with DLRM and DCN."""
