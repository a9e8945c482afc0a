"""Video classification, which extends image classification to clips."""
