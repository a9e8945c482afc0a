"""Object detection: the parts that all detectors share, and a package for each detector."""
