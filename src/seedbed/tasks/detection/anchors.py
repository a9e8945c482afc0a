"""The fixed boxes that a detector's outputs refine."""

import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array
from jaxtyping import Float

from seedbed.config import Config, setting


class AnchorConfig(Config):
    size: float = setting("The smallest one's side, in strides of its level.", default=4.0, gt=0)
    scales: int = setting("Sizes in each octave.", default=3, ge=1, le=16)
    aspects: tuple[pydantic.PositiveFloat, ...] = setting(
        "Widths over heights.", default=(0.5, 1.0, 2.0), min_length=1, max_length=16
    )

    @property
    def per_cell(self) -> int:
        return self.scales * len(self.aspects)

    def count(self, level: int, image: tuple[int, int]) -> int:
        return self.per_cell * -(-image[0] // 2**level) * -(-image[1] // 2**level)

    def at(self, level: int, image: tuple[int, int]) -> Float[Array, "anchors 4"]:
        """By row, column, scale and aspect, as a head's channels are. They are not clipped."""
        sides = self.size * 2 ** (level + np.arange(self.scales)[:, None] / self.scales)
        stretch = np.sqrt(self.aspects)
        half = np.stack([sides / stretch, sides * stretch], -1).reshape(-1, 2) / 2
        cells = [-(-side // 2**level) for side in image]
        steps = [(jnp.arange(n) + 0.5) * (side / n) for side, n in zip(image, cells, strict=True)]
        centres = jnp.stack(jnp.meshgrid(*steps, indexing="ij"), -1)[:, :, None]
        return jnp.concatenate([centres - half, centres + half], -1).reshape(-1, 4)
