"""Weights that were trained elsewhere, and how they are loaded into a model.

A format (`formats/`) recognises and opens a location. A converter (`models/`) translates one
upstream architecture into Seedbed's settings and paths. `loading` fits the result to a model.
"""

from seedbed.pretrained.converter import HubConverter, HubFiles, TensorFlowConverter
from seedbed.pretrained.formats.repository import Repository
from seedbed.pretrained.models.torch_layout import convert_torch_tensors
from seedbed.pretrained.opening import open_weights

__all__ = [
    "HubConverter",
    "HubFiles",
    "Repository",
    "TensorFlowConverter",
    "convert_torch_tensors",
    "open_weights",
]
