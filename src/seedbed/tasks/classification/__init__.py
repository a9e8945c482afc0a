"""Image classification."""

from seedbed.tasks.classification.losses import ClassificationLoss
from seedbed.tasks.classification.task import Classification, ClassificationConfig

__all__ = ["Classification", "ClassificationConfig", "ClassificationLoss"]
