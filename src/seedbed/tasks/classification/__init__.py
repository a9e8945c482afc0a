"""Image classification."""

from seedbed.tasks.classification.config import ClassificationConfig
from seedbed.tasks.classification.losses import ClassificationLoss
from seedbed.tasks.classification.task import Classification

__all__ = ["Classification", "ClassificationConfig", "ClassificationLoss"]
