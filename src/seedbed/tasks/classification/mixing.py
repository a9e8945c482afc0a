"""Mixup (Zhang et al., 2017) and cutmix (Yun et al., 2019)."""

from typing import Literal, Self

import jax
import jax.numpy as jnp
import pydantic
from jax import Array
from jaxtyping import Float, Real

from seedbed.config import Config, setting


class MixConfig(Config):
    """Mixes each example with its counterpart in the reversed batch, by its own random weight."""

    mixup_alpha: float = setting(
        "The parameter of the Beta distribution of mixup's weights. 0 turns mixup off.",
        default=0.8,
        ge=0,
    )
    cutmix_alpha: float = setting(
        "The parameter of the Beta distribution of cutmix's areas. 0 turns cutmix off.",
        default=1.0,
        ge=0,
    )
    probability: float = setting("The probability that a batch is mixed.", default=1.0, ge=0, le=1)
    cutmix_share: float = setting(
        "The fraction of mixed batches that use cutmix, if both kinds are on.",
        default=0.5,
        ge=0,
        le=1,
    )
    cutmix_area: Literal["visible", "drawn"] = setting(
        "The area that weights the targets. `drawn` follows Model Garden: the patch is a square, "
        "and counts in full even if the image's edge cuts it off.",
        default="visible",
    )

    def __call__(
        self,
        images: Real[Array, "batch h w channels"],
        targets: Float[Array, "batch classes"],
        key: Array,
    ) -> tuple[Array, Array]:
        """Returns the mixed images and targets."""
        is_mixed_key, kind_key, key = jax.random.split(key, 3)
        if self.mixup_alpha and self.cutmix_alpha:
            uses_cutmix = jax.random.bernoulli(kind_key, self.cutmix_share)
            both = zip(self._cutmix(images, key), self._mixup(images, key), strict=True)
            own_pixels, own_target = (jnp.where(uses_cutmix, cut, blended) for cut, blended in both)
        elif self.mixup_alpha:
            own_pixels, own_target = self._mixup(images, key)
        else:
            own_pixels, own_target = self._cutmix(images, key)
        is_mixed = jax.random.bernoulli(is_mixed_key, self.probability)

        def mix(values: Array, own: Array) -> Array:
            own = jnp.where(is_mixed, own, 1)[..., None]
            return own * values + (1 - own) * values[::-1]

        return mix(images, own_pixels), mix(targets, own_target)

    def inert_settings(self) -> dict[str, str]:
        inert = {}
        if not self.cutmix_alpha:
            inert["cutmix_area"] = "cutmix is off"
        if not (self.mixup_alpha and self.cutmix_alpha):
            inert["cutmix_share"] = "only one kind is on"
        return inert

    def _mixup(self, images: Array, key: Array) -> tuple[Array, Array]:
        """Returns the weights with which each example keeps its own pixels and its own target."""
        own = jax.random.beta(key, self.mixup_alpha, self.mixup_alpha, (len(images),))
        return own[:, None, None], own

    def _cutmix(self, images: Array, key: Array) -> tuple[Array, Array]:
        """Returns a mask of the pixels that each example keeps, and the weight of its target."""
        count, height, width, _ = images.shape
        share_key, centre_key = jax.random.split(key)
        share = jax.random.beta(share_key, self.cutmix_alpha, self.cutmix_alpha, (count, 1))
        full = jnp.array([height, height if self.cutmix_area == "drawn" else width])
        sides = (jnp.sqrt(share) * full).astype(jnp.int32)
        centres = jax.random.randint(centre_key, (count, 2), 0, jnp.array([height, width]))

        def covered(axis: int, size: int) -> Array:
            distance = jnp.arange(size) - centres[:, axis, None]
            reach = sides[:, axis, None] // 2
            return (-reach <= distance) & (distance < reach)

        own = 1 - (covered(0, height)[:, :, None] & covered(1, width)[:, None]).astype(jnp.float32)
        if self.cutmix_area == "drawn":
            return own, 1 - sides.prod(1) / (height * width)
        return own, own.mean((1, 2))

    @pydantic.model_validator(mode="after")
    def _one_kind_is_on(self) -> Self:
        if not (self.mixup_alpha or self.cutmix_alpha):
            raise ValueError("both alphas are 0. To mix nothing, set it to null.")
        return self
