"""Mixup (Zhang et al., 2017) and cutmix (Yun et al., 2019)."""

from typing import Literal, Self

import jax
import jax.numpy as jnp
import pydantic
from jax import Array
from jaxtyping import Float

from seedbed.config import Config, setting


class MixConfig(Config):
    """Each example is mixed with its mirror in the batch, by a weight of its own."""

    mixup_alpha: float = setting("Of the weights' Beta distribution; 0 is off.", default=0.8, ge=0)
    cutmix_alpha: float = setting("The same for cutmix.", default=1.0, ge=0)
    probability: float = setting("That a batch is mixed.", default=1.0, ge=0, le=1)
    cutmix_share: float = setting(
        "Of mixed batches, where both kinds are on.", default=0.5, ge=0, le=1
    )
    cutmix_area: Literal["visible", "drawn"] = setting(
        "What weighs the targets. drawn is Model Garden's: a square, also where it is cut off.",
        default="visible",
    )

    def __call__(
        self,
        images: Float[Array, "batch h w 3"],
        targets: Float[Array, "batch classes"],
        key: Array,
    ) -> tuple[Array, Array]:
        is_mixed_key, kind_key, key = jax.random.split(key, 3)
        if self.mixup_alpha and self.cutmix_alpha:
            cuts = jax.random.bernoulli(kind_key, self.cutmix_share)
            both = zip(self._cutmix(images, key), self._mixup(images, key), strict=True)
            own_pixels, own_target = (jnp.where(cuts, cut, blended) for cut, blended in both)
        else:
            own_pixels, own_target = (self._mixup if self.mixup_alpha else self._cutmix)(
                images, key
            )
        is_mixed = jax.random.bernoulli(is_mixed_key, self.probability)

        def mix(values: Array, own: Array) -> Array:
            own = jnp.where(is_mixed, own, 1)[..., None]
            return own * values + (1 - own) * values[::-1]

        return mix(images, own_pixels), mix(targets, own_target)

    def inert_settings(self) -> dict[str, str]:
        inert = {} if self.cutmix_alpha else {"cutmix_area": "cutmix is off"}
        both = self.mixup_alpha and self.cutmix_alpha
        return inert if both else inert | {"cutmix_share": "only one kind is on"}

    def _mixup(self, images: Array, key: Array) -> tuple[Array, Array]:
        own = jax.random.beta(key, self.mixup_alpha, self.mixup_alpha, (len(images),))
        return own[:, None, None], own

    def _cutmix(self, images: Array, key: Array) -> tuple[Array, Array]:
        count, height, width, _ = images.shape
        share_key, centre_key = jax.random.split(key)
        share = jax.random.beta(share_key, self.cutmix_alpha, self.cutmix_alpha, (count, 1))
        full = jnp.array([height, height if self.cutmix_area == "drawn" else width])
        sides = (jnp.sqrt(share) * full).astype(jnp.int32)
        centres = jax.random.randint(centre_key, (count, 2), 0, jnp.array([height, width]))

        def covered(axis: int, size: int) -> Array:
            distance, reach = jnp.arange(size) - centres[:, axis, None], sides[:, axis, None] // 2
            return (-reach <= distance) & (distance < reach)

        own = 1 - (covered(0, height)[:, :, None] & covered(1, width)[:, None]).astype(jnp.float32)
        drawn = 1 - sides.prod(1) / (height * width)
        return own, drawn if self.cutmix_area == "drawn" else own.mean((1, 2))

    @pydantic.model_validator(mode="after")
    def _one_kind_is_on(self) -> Self:
        if not (self.mixup_alpha or self.cutmix_alpha):
            raise ValueError("both alphas are 0. To mix nothing, set it to null.")
        return self
