"""The fixed boxes that a detector's outputs refine."""

import math

import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array
from jaxtyping import Float

from seedbed.config import Config, setting


class AnchorConfig(Config):
    """The anchors that are centred on each cell of a feature map."""

    size: float = setting(
        "The side of the smallest anchor, in strides of its level.", default=4.0, gt=0
    )
    scales: int = setting("The number of anchor sizes per octave.", default=3, ge=1, le=16)
    aspects: tuple[pydantic.PositiveFloat, ...] = setting(
        "The aspect ratios, as width divided by height.",
        default=(0.5, 1.0, 2.0),
        min_length=1,
        max_length=16,
    )

    @property
    def per_cell(self) -> int:
        """The number of anchors in each cell."""
        return self.scales * len(self.aspects)

    def count(self, level: int, image: tuple[int, int]) -> int:
        """Returns the number of anchors that a level has for an image of this size."""
        return self.per_cell * math.prod(_cells(level, image))

    def at(self, level: int, image: tuple[int, int]) -> Float[Array, "anchors 4"]:
        """Returns a level's anchors, which are not clipped to the image.

        They are ordered by row, column, scale and aspect ratio, like a head's outputs.
        """
        sides = self.size * 2 ** (level + np.arange(self.scales)[:, None] / self.scales)
        stretch = np.sqrt(self.aspects)
        half = np.stack([sides / stretch, sides * stretch], -1).reshape(-1, 2) / 2
        cells = _cells(level, image)
        steps = [(jnp.arange(n) + 0.5) * (side / n) for side, n in zip(image, cells, strict=True)]
        centres = jnp.stack(jnp.meshgrid(*steps, indexing="ij"), -1)[:, :, None]
        return jnp.concatenate([centres - half, centres + half], -1).reshape(-1, 4)


def _cells(level: int, image: tuple[int, int]) -> list[int]:
    """Returns the height and width of a level's feature map."""
    return [math.ceil(side / 2**level) for side in image]
