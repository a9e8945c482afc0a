"""The video classification tasks."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seedbed.data import Batch, Example, Record, Source
from seedbed.data.in_memory import videos_in
from seedbed.data.video.folder import videos_under
from seedbed.data.video.frames import open_video
from seedbed.nn import Mode
from seedbed.scores import Scores
from seedbed.task.exported_images import PIXELS
from seedbed.tasks.classification.model import Classifier, Passes, Valid
from seedbed.tasks.classification.settings import ClassificationSettings
from seedbed.tasks.classification.task import Classification, MultiLabelClassification
from seedbed.tasks.classification.video.sampling import Clip, Views


class VideoClassification(Classification):
    """Predicts one class per video.

    A batch's `image` holds uint8 clips. In evaluation, it has an extra axis for the views of each
    video.
    """

    reads_videos = True

    preprocessing_script = None

    def __init__(self, config: ClassificationSettings, clip: Clip, views: Views) -> None:
        super().__init__(config)
        self.clip = clip
        self.views = views
        self._makes_views = False

    def for_evaluation(self) -> Self:
        other = copy.copy(self)
        other._makes_views = True
        return other

    def blank_example(self) -> Example:
        return {"image": np.zeros(self._batch_row_shape, np.uint8), "label": self._encoded([])}

    def fake_example(self, rng: np.random.Generator) -> Example:
        pixels = rng.integers(256, size=self._batch_row_shape, dtype=np.uint8)
        return {"image": pixels, "label": self._encoded([int(rng.integers(len(self.labels)))])}

    def mix_batch(self, batch: Batch, key: Array) -> Batch:
        if self.config.mix is None:
            return batch
        # Frames are treated as channels, so that cutmix pastes the same patch into all of them.
        by_pixel = jnp.moveaxis(batch["image"], 1, 3)
        mixed = super().mix_batch(batch | {"image": by_pixel.reshape(*by_pixel.shape[:3], -1)}, key)
        return mixed | {"image": jnp.moveaxis(mixed["image"].reshape(by_pixel.shape), 3, 1)}

    def input_files(self, folder: Path) -> list[str]:
        return videos_under(str(folder))[0]

    def read_input(self, file: Path) -> Record:
        return {"video": open_video(file)}

    def examples_in(self, values: Any) -> Source:
        return videos_in(values)

    def preprocessing(self) -> Scores:
        image = "RGB bytes of (views, frames, height, width, 3), cut as `clip` and `views` say."
        own = {"clip": self.clip.to_tree(), "views": self.views.to_tree()}
        return super().preprocessing() | own | {"image": f"{image} {PIXELS}"}

    def example_inputs(self) -> Sequence[Any]:
        """The picture moves, so that a wrong choice of frames shows."""
        (chart,) = super().example_inputs()
        return [np.stack([np.roll(chart, n, axis=1) for n in range(self.clip.frames + 3)])]

    @property
    def _input_shape(self) -> tuple[int, ...]:
        return (self.clip.frames, *self.config.image.size, 3)

    @property
    def _batch_row_shape(self) -> tuple[int, ...]:
        if not self._makes_views:
            return self._input_shape
        views = self.views
        frames, *size, channels = self._input_shape
        return (views.clips * views.crops, views.frames or frames, *(views.size or size), channels)

    def _pixels(self, record: Record, rng: np.random.Generator, training: bool) -> np.ndarray:
        """Returns one clip in training, and all views of the video otherwise."""
        config = self.config
        video = record["video"]
        if training:
            indices = self.clip.indices(len(video), rng)[None]
        else:
            indices = self.views.indices(len(video), self.clip)
        rng_state = rng.bit_generator.state

        def crops_of(frame: np.ndarray) -> np.ndarray:
            rng.bit_generator.state = rng_state  # Every frame gets the same random transforms.
            for transform in config.augment if training else config.eval_transforms:
                frame = transform(frame, config.image, rng)
            if training:
                crops = [config.image.resize(frame)]
            else:
                crops = self.views.crops_of(frame, config.image)
            # Model Garden rounds down. The 1e-3 keeps a rounding error from costing a whole level.
            return np.clip(np.stack(crops) + 1e-3, 0, 255).astype(np.uint8)

        wanted, places = np.unique(indices, return_inverse=True)
        crops = np.stack([crops_of(frame) for frame in video.frames(wanted.tolist())], axis=1)
        views = crops[:, places.reshape(indices.shape)].reshape(
            -1, indices.shape[1], *crops.shape[2:]
        )
        return views[0] if training else views

    def _logits(self, model: Classifier, pixels: Array, mode: Mode) -> Array:
        def logits_of(clips: Array) -> Array:
            return super(VideoClassification, self)._logits(model, clips, mode)

        if pixels.ndim == 5:
            return logits_of(pixels)
        # The views run one after another, so that thirty need no more memory than one.
        return self.pooled(jax.lax.map(logits_of, jnp.moveaxis(pixels, 1, 0)))

    def _passes(self, model: Classifier, pixels: Array, valid: Valid, mode: Mode) -> Passes:
        def of(clips: Array) -> Passes:
            return super(VideoClassification, self)._passes(model, clips, valid, mode)

        if pixels.ndim == 5:
            return of(pixels)
        views = jax.lax.map(of, jnp.moveaxis(pixels, 1, 0))
        means = jax.tree.map(lambda x: x.mean(0), (views.embedding, views.gp_variance))
        return Passes(self.pooled(views.logits), *means)


class MultiLabelVideo(VideoClassification, MultiLabelClassification):
    """Predicts any number of classes per video."""
