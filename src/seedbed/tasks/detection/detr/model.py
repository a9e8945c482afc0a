"""DETR's model: a backbone, a transformer, and heads for each query's class and box."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Integer

from seedbed.nn import Dense, Mode, VarianceScaling
from seedbed.nn.padded import PaddedMode, covered
from seedbed.tasks.detection.detr.settings import DetrSettings
from seedbed.tasks.detection.detr.transformer import Tokens, Transformer, sine_positions
from seedbed.tasks.detection.set_loss import SetPredictions

_PYTORCH_INIT = VarianceScaling(scale=1 / 3, fan="in", distribution="uniform")


class Detr(nnx.Module):
    """Predicts a class and a box for each query, after each layer of the decoder."""

    def __init__(self, config: DetrSettings, rngs: nnx.Rngs) -> None:
        width = config.transformer.width
        self.backbone = config.backbone.build_for((*config.padded_size, 3), rngs)
        self.level = max(self.backbone.channels)
        self.mask_backbone = config.mask_backbone
        self.projection = Dense(self.backbone.channels[self.level], width, _PYTORCH_INIT)
        self.transformer = Transformer(config.transformer)
        self.per_class = nnx.Dict(scores=Dense(width, config.head_size, _PYTORCH_INIT))
        self.box0, self.box1 = (Dense(width, width, _PYTORCH_INIT) for _ in range(2))
        self.box2 = Dense(width, 4, _PYTORCH_INIT)

    def __call__(
        self,
        images: Float[Array, "batch height width 3"],
        extents: Integer[Array, "batch 2"],
        mode: Mode,
    ) -> SetPredictions:
        """`extents` are the height and width of the top left part that each image covers."""
        states = self.transformer(self._tokens(images, extents, mode), mode.fork("transformer"))
        hidden = jax.nn.relu(self.box1(jax.nn.relu(self.box0(states))))
        # In bfloat16, a coordinate would have only 256 values across the image.
        found = jax.nn.sigmoid(self.box2(hidden.astype(jnp.float32)))
        return SetPredictions(self.per_class["scores"](states), found)

    def _tokens(self, images: Array, extents: Array, mode: Mode) -> Tokens:
        frame = images.shape[1:3]
        mode = mode.fork("backbone")
        if self.mask_backbone:
            mode = PaddedMode.of(mode, extents, frame)
        features = self.projection(self.backbone(images, mode)[self.level])
        batch, *size, width = features.shape
        if self.mask_backbone:
            mask = covered(extents, tuple(size), 2**self.level)
        else:
            mask = _shrunk_mask(extents, frame, tuple(size))
        positions = sine_positions(mask, width).astype(features.dtype)
        values, positions = (x.reshape(batch, -1, width) for x in (features, positions))
        return Tokens(values, positions, mask.reshape(batch, -1))


def _shrunk_mask(
    extents: Integer[Array, "batch 2"], frame: tuple[int, ...], size: tuple[int, ...]
) -> Bool[Array, "batch rows columns"]:
    """Resizes the mask of the images' pixels by nearest neighbours, as upstream does."""
    rows, columns = (
        jnp.arange(size[axis]) * frame[axis] // size[axis] < extents[:, axis, None]
        for axis in (0, 1)
    )
    return rows[:, :, None] & columns[:, None]
