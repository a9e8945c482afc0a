"""Models in the Hugging Face hub's layout: timm's ResNets, and Transformers' ResNet and ViT."""

from seedbed.checkpoints.hub.model import HubModel, is_hub_model
from seedbed.checkpoints.hub.repository import SCHEME

__all__ = ["SCHEME", "HubModel", "is_hub_model"]
