"""The examples, predictions and scores that all detectors share."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from seedbed.data import Batch, Example, Fetch, Record, Source
from seedbed.data.distortions import DrawnOperations
from seedbed.data.image_decoding import decoding_as
from seedbed.data.images import read_image
from seedbed.data.in_memory import images_in
from seedbed.data.objects import masks
from seedbed.data.objects.annotations import Objects
from seedbed.data.pixel_ops import rounded
from seedbed.errors import DataError, InputError, some_of
from seedbed.metrics import Metric
from seedbed.nn import Mode
from seedbed.nn.ops.local import per_example
from seedbed.plurals import counted
from seedbed.scores import Scores
from seedbed.task import OutputRequest, Task, exported_images
from seedbed.task.standalone import images as image_script
from seedbed.task.thresholds import Threshold
from seedbed.tasks.detection import rows, videos
from seedbed.tasks.detection.classes import Classes, catalogue_of, most_objects_in
from seedbed.tasks.detection.config import DetectionConfig, PyramidConfig
from seedbed.tasks.detection.nms import NmsResult
from seedbed.tasks.detection.operating_point import (
    MatchedImage,
    OperatingCurve,
    with_operating_point,
)
from seedbed.tasks.detection.outputs import report_detections
from seedbed.tasks.detection.policies import distorted
from seedbed.tasks.detection.preparation import JitterConfig, Placement
from seedbed.tasks.detection.results import detections_in
from seedbed.tasks.detection.scoring import NAMES, Collected, Scorer

logger = logging.getLogger(__name__)


class Detection(Task):
    """The base class of detection tasks.

    In a batch, `classes` holds the head's output for each object, and 0 marks an empty slot.
    """

    preprocessing_script = image_script

    def __init__(self, config: DetectionConfig) -> None:
        self._config = config
        self.image_decoding = config.image
        self._outputs = np.array(config.outputs, np.int32)
        self._classes = Classes(self.labels, config.category_ids)
        self._mask_size = config.stored_mask_size
        self._suppresses = True
        self._scores_a_threshold = False  # Training does not, since each set is scored alone.
        self._threshold: Threshold = None

    def detections(self, outputs: Any) -> tuple[NmsResult, Array | None]:
        """Returns each image's detections in the model's frame, and any mask probabilities.

        By default, it applies non-maximum suppression to the `candidates`.
        """
        boxes, scores = self.candidates(outputs)
        return per_example(self._config.detections.select)(boxes[:, :, None], scores), None

    def candidates(self, outputs: Any) -> tuple[Array, Array]:
        """Returns each image's boxes before suppression, and their scores for every class."""
        raise InputError(
            "--no-nms applies only to a one-stage detector. A second stage reads the proposals "
            "that NMS has chosen."
        )

    def without_nms(self) -> Self:
        """Returns a copy that predicts the `candidates`, for a runtime that suppresses them."""
        other = copy.copy(self)
        other._suppresses = False
        return other

    @property
    def labels(self) -> tuple[str, ...]:
        return self._config.classes or ()

    def check_split(self, source: Source) -> None:
        self._classes.check(source)
        catalogue = catalogue_of(source)
        limit = self._config.object_limit
        objects = int(catalogue.counts.sum())
        with_masks = int(catalogue.masks.sum())
        crowded = np.flatnonzero(catalogue.counts > limit)
        if len(crowded) and self._config.excess_objects == "background":
            logger.warning(
                "The loss treats %s past task.max_objects=%d as background, in %s. Raise it to %d.",
                counted(int((catalogue.counts[crowded] - limit).sum()), "object"),
                limit,
                some_of([source.place(int(index)) for index in crowded], 3),
                catalogue.counts.max(),
            )
        if self._mask_size and objects and not with_masks:
            raise DataError(
                f"The split of {source.place(0)} has boxes but no masks. Set task.masks=null, "
                "which makes the model a Faster R-CNN."
            )
        if self._mask_size and with_masks < objects:
            logger.warning(
                "The split of %s has %s without a mask. Such objects count only as boxes.",
                source.place(0),
                counted(objects - with_masks, "object"),
            )

    def blank_example(self) -> Example:
        size = self._config.image.size
        image = np.zeros((*self._config.padded_size, 3), np.float32)
        return {"image": image} | self._without_objects(Placement.fitting(size, size))

    def fake_example(self, rng: np.random.Generator) -> Example:
        example = self.blank_example()
        size = np.array(self._config.image.size)
        example["image"] = 255 * rng.random(example["image"].shape, np.float32)
        count = min(self._config.object_limit, 7)
        starts, sides = rng.uniform(0.1, 0.5, (2, count, 2)) * size
        example["boxes"][:count] = np.concatenate([starts, starts + sides], 1)
        example["classes"][:count] = rng.choice(self._outputs, count)
        if self._mask_size:
            example["masks"][:count, : self._mask_size // 2] = 255
            example["has_mask"][:count] = True
        return example

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        if training and self._config.round_pixels:
            return batch | {"image": rounded(batch["image"])}
        return batch

    def images(self, batch: Batch, mode: Mode) -> Array:
        """Returns the batch's images, normalised and in the compute dtype."""
        return self._config.image.normalise(batch["image"]).astype(mode.dtype)

    def predictions(self, outputs: Any, batch: Batch) -> dict[str, Array]:
        scale = jnp.tile(batch["scale"], 2)[:, None]
        if not self._suppresses:
            boxes, scores = self.candidates(outputs)
            return {"boxes": boxes / scale, "scores": scores, "size": batch["size"]}
        kept, probabilities = self.detections(outputs)
        found = {
            "boxes": kept.boxes / scale,
            "scores": kept.scores,
            "classes": kept.groups,
            "size": batch["size"],
        }
        if probabilities is not None:
            found["masks"] = jnp.round(255 * probabilities).astype(jnp.uint8)
        return found

    def metrics(self, outputs: Any, batch: Batch) -> dict[str, Metric]:
        marks = {name: batch[name] for name in ("id", "valid")}
        return {"detections": Collected((self.predictions(outputs, batch) | marks,))}

    def scores_against(self, metrics: Mapping[str, Metric], source: Source) -> Scores:
        if source.is_fake:
            return {}
        scorer = Scorer(self.labels, bool(self._mask_size), self._config.detections.limit)
        matched = []
        for row in metrics["detections"].compute():
            with decoding_as(self.image_decoding):
                record = source.read(int(row["id"]))
            truth = record["objects"]
            size = record["image"].shape[:2]
            classes, found = self._classes.ids_of(truth.categories), detections_in(row)
            scorer.add(size, truth, classes, found)
            if self._scores_a_threshold:
                matched.append(MatchedImage(truth, classes, found))
        scores = scorer.scores()
        if self._scores_a_threshold:
            curve = OperatingCurve(matched, self.labels, self._config.detections.min_score)
            scores = with_operating_point(scores, curve.scores(self._threshold))
        if note := self._caveat(most_objects_in(source)):
            scores["note"] = note
        return scores

    def scored_at(self, threshold: Threshold) -> Self:
        """Returns a copy whose scores include the precision, recall and F1 at `threshold`."""
        other = copy.copy(self)
        other._scores_a_threshold, other._threshold = True, threshold
        return other

    def reporting_down_to(self, min_score: float) -> Task:
        """Lowers `detections.min_score`, as far as scoring does."""
        config = self._config
        if config.ap_min_score is None:
            return self
        lowest = max(min_score, config.ap_min_score)
        if lowest >= config.detections.min_score:
            return self
        return config.replace(detections=config.detections.replace(min_score=lowest)).build()

    def score_names(self, metrics: Mapping[str, Metric]) -> list[str]:
        names = list(NAMES)
        if self._mask_size:
            names += [f"mask_{name}" for name in NAMES]
        return names

    def report_predictions(
        self, request: OutputRequest, predictions: Iterable[tuple[Scores, Record | None]]
    ) -> Iterator[Scores]:
        """Keeps the detections above `--min-score`, and writes the files of `-o`."""
        return report_detections(request, predictions)

    def prediction_rows(self, prediction: Scores, min_score: float | None) -> list[tuple[Any, ...]]:
        """Returns the label, score and box of each confident detection, or one empty row."""
        return rows.printed_rows(prediction, min_score)

    def table_columns(self, files: Sequence[str]) -> dict[str, type]:
        """Returns the columns of a table of detections."""
        return rows.table_columns(files)

    def table_rows(self, prediction: Scores) -> list[Scores]:
        """Returns a row for each detection, or one empty row."""
        return rows.table_rows(prediction)

    def input_files(self, folder: Path) -> list[str]:
        return videos.images_or_videos_in(folder)

    def frames_in(self, file: Path) -> Iterator[Record] | None:
        """Returns the frames of a video, or None for an image."""
        return videos.frames_in(file)

    def read_input(self, file: Path) -> Record:
        return {"image": read_image(file)}

    def examples_in(self, values: Any) -> Source:
        return images_in(values)

    def preprocessing(self) -> Scores:
        config = self._config
        settings = exported_images.described_format(config.image)
        return {
            "image": "RGB, resized to fit `frame`, on a canvas of `padded_size` in the colour "
            f"`fill`. {exported_images.PIXELS}",
            "placement": "It keeps its shape, in the top left corner.",
            "size": "The original height and width.",
            "scale": "The resized height and width over those.",
            "fit": "top_left",
            "frame": settings.pop("size"),
            "padded_size": list(config.padded_size),
            "fill": (np.array(config.image.mean, np.float32) * 255).tolist(),
            **settings,
        }

    def example_inputs(self) -> Sequence[Any]:
        return [exported_images.colour_chart(self._config.image.size)]

    def refusals(self, batch: Batch) -> dict[str, Array]:
        return exported_images.pixel_refusals(batch["image"])

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        ids = self._config.category_ids or range(1, len(self.labels) + 1)
        found = [
            {"label": self.labels[each["class_id"]], "category_id": ids[each["class_id"]], **each}
            for each in detections_in(prediction)
        ]
        height, width = prediction["size"].tolist()
        return {"width": width, "height": height, "detections": found}

    def _caveat(self, most_objects: int) -> str | None:
        """Says why the AP of a split is undefined, or lower than the model deserves."""
        if not most_objects:
            return "AP is undefined, as the split has no objects"
        for key, limit in self._config.detection_limits().items():
            if limit < most_objects:
                return f"task.{key}={limit} lowers AP, as an image has {most_objects} objects"
        return None

    def _distorted(self, record: Record, augment: JitterConfig, rng: np.random.Generator) -> Record:
        """Applies `augment.policy`, if there is one, to a record's image and objects."""
        if not isinstance(augment.policy, DrawnOperations):
            return record
        objects = record.get("objects") or Objects.of([])
        if not self._mask_size:  # This saves decoding and warping masks that nothing reads.
            objects = objects._replace(masks=[None] * len(objects.masks))
        image, objects = distorted(augment.policy, record["image"], objects, rng)
        return {"image": image, "objects": objects}

    def _placed(self, record: Record, placement: Placement) -> Example:
        """Returns the example that has a record's image and objects where `placement` puts them."""
        config = self._config
        size = placement.original
        example = self._without_objects(placement) | {
            "image": placement.image(record["image"], config.image, config.padded_size)
        }
        objects = record.get("objects") or Objects.of([])
        boxes = placement.boxes(objects.boxes).astype(np.float32)
        is_visible = (boxes[:, 2:] > boxes[:, :2]).all(1) & ~objects.is_crowd
        classes = self._classes.ids_of(objects.categories)
        for slot, row in enumerate(np.flatnonzero(is_visible)[: config.object_limit]):
            example["boxes"][slot] = boxes[row]
            example["classes"][slot] = self._outputs[classes[row]]
            if self._mask_size and objects.masks[row] is not None:
                mask = masks.decode(objects.masks[row], size)
                example["masks"][slot] = placement.mask(mask, boxes[row], self._mask_size)
                example["has_mask"][slot] = True
        return example

    def _without_objects(self, placement: Placement) -> Example:
        """Returns an example without its image, in which all object slots are empty."""
        count = self._config.object_limit
        side = self._mask_size
        example = {
            "size": np.array(placement.original, np.int32),
            "scale": placement.scale.astype(np.float32),
            "boxes": np.zeros((count, 4), np.float32),
            "classes": np.zeros(count, np.int32),
        }
        if side:
            example["masks"] = np.zeros((count, side, side), np.uint8)
            example["has_mask"] = np.zeros(count, bool)
        return example


class PyramidDetection(Detection):
    """A detector whose images keep their aspect ratio, in the top left corner of the frame."""

    _config: PyramidConfig

    def example(
        self, fetch: Fetch, index: int, rng: np.random.Generator, training: bool
    ) -> Example:
        config = self._config
        record = fetch(index)
        size = record["image"].shape[:2]
        if not training:
            return self._placed(record, Placement.fitting(size, config.image.size))
        record = self._distorted(record, config.augment, rng)
        return self._placed(record, config.augment.draw(size, config.image.size, rng))
