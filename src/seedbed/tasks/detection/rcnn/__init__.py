"""Mask R-CNN (He et al., 2017), which without masks is Faster R-CNN."""
