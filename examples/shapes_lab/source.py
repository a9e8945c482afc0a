"""A source: generated pictures of one shape each."""

import numpy as np

from seedbed.config import setting
from seedbed.data import Record, Source, SourceConfig

SIDE, RADIUS = 16, 4
NAMES = ("cross", "disc", "ring")


class Shapes(SourceConfig):
    count: int = setting("How many pictures.", gt=0)
    seed: int = setting("Give each split its own.", default=0, ge=0)

    def open(self) -> Source:
        return _Shapes(self)


class _Shapes(Source):
    labels: list[str]

    def __init__(self, config: Shapes) -> None:
        self._seed = config.seed
        self.labels = [NAMES[index % len(NAMES)] for index in range(config.count)]

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, index: int) -> Record:
        # Threads read in any order, so a record must follow from its index alone.
        rng, label = np.random.default_rng([self._seed, index]), self.labels[index]
        centre = rng.uniform(RADIUS, SIDE - RADIUS, 2)
        image = rng.integers(64, size=(SIDE, SIDE, 3), dtype=np.uint8)
        image[_mask(label, centre)] = rng.integers(160, 256, 3)
        return {"image": image, "label": label, "centre": centre}


def _mask(name: str, centre: np.ndarray) -> np.ndarray:
    y, x = np.abs(np.indices((SIDE, SIDE)) + 0.5 - centre[:, None, None])
    distance = np.hypot(y, x)
    kept = {"cross": np.minimum(y, x) < 1, "disc": True, "ring": distance > RADIUS - 1.5}
    return (distance < RADIUS) & kept[name]
