"""Notes that more than one dialect gives."""

SHARDING = "Sharding changes no result. Set mesh.model and mesh.rules for it."
LABEL = "It is only a label or a place for output."
NO_DOWNLOADS = "Seedbed downloads nothing: the data must be prepared."
ANY_ORDER = "Every example is scored once, in any order."
FULL_SHUFFLE = "Seedbed shuffles the whole split anew in each epoch."
NOT_AUGMENTED = "Evaluation does not augment."
