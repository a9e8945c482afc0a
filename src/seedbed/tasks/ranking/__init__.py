"""DLRM and DCN, for clicks and for any other label of a table."""
