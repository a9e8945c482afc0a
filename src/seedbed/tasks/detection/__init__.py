"""Object detection: what all detectors share, and a package for each."""
