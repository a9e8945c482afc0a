"""Networks that turn images into feature maps."""

from seedbed.backbones.base import Backbone, BackboneConfig

__all__ = ["Backbone", "BackboneConfig"]
