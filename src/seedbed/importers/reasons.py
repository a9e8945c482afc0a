"""Holds the notes that more than one dialect attaches to keys."""

SHARDING = "Sharding does not affect results. Configure it with mesh.model and mesh.rules."
LABEL = "It is only a label or an output location."
NO_DOWNLOADS = "Seedbed does not download data sets, so the data must already be prepared."
ANY_ORDER = "Every example is scored once, in any order."
FULL_SHUFFLE = "Seedbed reshuffles the whole split in every epoch."
STANDARD_VALUE = "It has the standard value, which is the only one that Seedbed supports."
NOT_AUGMENTED = "Evaluation uses no augmentation."
