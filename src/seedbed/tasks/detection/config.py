"""The settings that detectors share."""

import collections
import itertools
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import jax.numpy as jnp
import pydantic
from jax import Array
from jaxtyping import Float

from seedbed.backbones import BackboneConfig
from seedbed.backbones.base import BACKBONE_IN_TRAINING, NORM_IN_TRAINING
from seedbed.backbones.fpn import FpnConfig
from seedbed.backbones.resnet import ResNetConfig
from seedbed.config import Share, setting
from seedbed.data import Example, Source
from seedbed.data.findings import Finding
from seedbed.data.formats import Formats
from seedbed.data.objects.discovery import OBJECTS
from seedbed.data.transforms import ImageFormat
from seedbed.errors import ConfigError, DataError, some_of
from seedbed.nn import Activation, BatchNormConfig
from seedbed.plurals import counted
from seedbed.task import Panel, ScoredSplit, TaskConfig, Tile
from seedbed.tasks.detection.anchors import AnchorConfig
from seedbed.tasks.detection.classes import (
    catalogue_of,
    find_classes,
    most_objects_in,
    refuse_case_variants,
)
from seedbed.tasks.detection.nms import COCO_LIMIT, SelectionConfig
from seedbed.tasks.detection.preparation import JitterConfig
from seedbed.tasks.detection.preview import object_classes, outlined_tile
from seedbed.tasks.detection.report import detector_panels

logger = logging.getLogger(__name__)

_Level = Annotated[int, pydantic.Field(ge=0, le=10)]
_COCO_CLASSES = 80
_COCO_OUTPUTS = 91  # Its ids have gaps.
_MAX_OBJECTS = 100_000
_STORED_FIELDS = {"backbone", "category_ids", "num_classes", "image", "max_objects", "detections"}
_FORMER_SELECTION_FIELDS = {"min_score", "candidates", "iou", "count"}


def _ascending(levels: tuple[int, int]) -> tuple[int, int]:
    if levels[0] > levels[1]:
        raise ValueError("give the lower level first.")
    return levels


Levels = Annotated[tuple[_Level, _Level], pydantic.AfterValidator(_ascending)]


class DetectionConfig(TaskConfig):
    """The settings that all detectors share, and how they are fitted to the data."""

    decoding_field: ClassVar[str | None] = "image"
    formats: ClassVar[Formats] = OBJECTS
    max_report_examples: ClassVar[int] = 500
    training_only: ClassVar[tuple[str, ...]] = (
        "augment",
        "round_pixels",
        *BACKBONE_IN_TRAINING,
        *(f"norm.{name}" for name in NORM_IN_TRAINING),
    )
    evaluation_only: ClassVar[tuple[str, ...]] = ("detections", "ap_min_score")
    scoring_only: ClassVar[tuple[str, ...]] = (
        *("ap_min_score", "excess_objects", "loss", "matching", "assignment"),
        *(f"{head}.{name}" for head in ("rpn", "box_head") for name in ("matching", "sample")),
    )
    background_outputs: ClassVar[int] = 1
    """The number of the head's outputs that stand for the background."""

    backbone: BackboneConfig = setting(
        "The feature extractor, which returns a feature map per level.",
        default=ResNetConfig(depth=50),
    )
    classes: tuple[str, ...] | None = setting(
        "The class names. If unset, they come from the training split.", default=None, min_length=1
    )
    category_ids: tuple[int, ...] | None = setting(
        "The data's id for each class. If unset, they come from the training split. If the data "
        "has no ids, classes are matched by name and numbered from 1.",
        default=None,
    )
    num_classes: int | None = setting(
        "The number of outputs of the head, where output 0 is the background. If every category "
        "id is a valid output above 0, the ids are used as outputs. If unset, it is one more than "
        "the number of classes.",
        default=None,
        ge=2,
        le=2**16,
    )
    image: ImageFormat = setting(
        "The model's input. An image is resized to fit this size, keeping its aspect ratio.",
        default=ImageFormat(size=(640, 640)),
    )
    round_pixels: bool = setting(
        "Round training images to whole values, so that they reach the device as bytes, at a "
        "quarter of the size.",
        default=False,
    )
    max_objects: int | None = setting(
        "The maximum number of objects in a training example. If unset, it is as many as the "
        "training split needs. Evaluation makes room for all objects of its split.",
        default=None,
        ge=1,
        le=_MAX_OBJECTS,
    )
    excess_objects: Literal["refuse", "background"] = setting(
        "What to do if a training image has more than `max_objects`: refuse the data, or let the "
        "loss treat the excess as background.",
        default="refuse",
    )
    detections: SelectionConfig = setting(
        "Selects the boxes that are reported.", default=SelectionConfig()
    )
    ap_min_score: Share | None = setting(
        "AP counts the detections above this score, even if `detections.min_score` is higher. "
        "With null, it counts only those that are reported.",
        default=0.05,
    )

    @property
    def object_limit(self) -> int:
        """The number of object slots in an example, which has a default before data is seen."""
        return self.max_objects or COCO_LIMIT

    @property
    def images_per_example(self) -> int:
        """The most images whose objects one training example can hold."""
        return 1

    def detection_limits(self) -> dict[str, int]:
        """Returns each setting that caps the detections of an image, with its value."""
        return {"detections.count": self.detections.limit}

    @property
    def head_size(self) -> int:
        """The number of outputs of the class head, including any for the background."""
        if not (self.num_classes or self.classes):
            raise ConfigError("The classes are not known. Give --data PATH, or task.num_classes.")
        return self.num_classes or len(self.classes or ()) + self.background_outputs

    @property
    def outputs(self) -> tuple[int, ...]:
        """The head's output for each class."""
        if self.category_ids and all(0 < n < self.head_size for n in self.category_ids):
            return self.category_ids
        return tuple(range(1, len(self.classes) + 1 if self.classes else self.head_size))

    @property
    def padded_size(self) -> tuple[int, int]:
        """The height and width of the images in a batch."""
        return self.image.size

    @property
    def stored_mask_size(self) -> int | None:
        """The side of each object's mask in a batch, for a detector that learns masks."""
        return None

    def for_data(self, train: Source) -> Self:
        if not most_objects_in(train):
            raise DataError(
                f"The training split of {train.place(0)} has no labelled object, apart from any "
                "crowds. Annotate its images, or check that the annotations are where they belong."
            )
        catalogue = catalogue_of(train)
        crowds = sum(map(len, catalogue.contents)) - int(catalogue.counts.sum())
        if crowds > 0:
            logger.info(
                "The training split has %s. Such objects are neither targets nor scored.",
                counted(crowds, "crowd or difficult object", "crowds or difficult objects"),
            )
        return self._with_classes_of(train)._with_limits_of(train)

    def for_scoring(self, source: Source) -> Self:
        """Returns the settings under which no limit or threshold lowers the source's scores."""
        if source.catalogue is None:
            return self
        most_objects = most_objects_in(source)
        detections = self.detections.for_objects(most_objects)
        max_objects = self.max_objects
        if self.ap_min_score is not None and self.ap_min_score < detections.min_score:
            detections = detections.replace(min_score=self.ap_min_score)
        if self.excess_objects == "refuse" and most_objects > self.object_limit:
            max_objects = min(most_objects, _MAX_OBJECTS)
        return self.replace(detections=detections, max_objects=max_objects)

    def _with_limits_of(self, train: Source) -> Self:
        """Fits the limits on objects and detections to the training split."""
        most_objects = most_objects_in(train)
        max_objects = self.max_objects or min(most_objects * self.images_per_example, _MAX_OBJECTS)
        if most_objects > max_objects and self.excess_objects == "refuse":
            counts = catalogue_of(train).counts
            crowded = [train.place(int(index)) for index in (counts > max_objects).nonzero()[0]]
            excess = counted(int((counts - max_objects).clip(0).sum()), "labelled object")
            raise ConfigError(
                f"task.max_objects is {max_objects}, but an image has {most_objects} objects, so "
                f"{excess} would train as background, in {some_of(crowded, 3)}. Set "
                "task.max_objects=null, which follows the data."
            )
        detections = self.detections.for_objects(most_objects)
        if detections.limit > self.detections.limit:
            logger.info(
                "An image has %d objects, so task.detections.count is %d, not COCO's %d.",
                most_objects,
                detections.limit,
                COCO_LIMIT,
            )
        return self.replace(max_objects=max_objects, detections=detections)

    def _without_limits_below(self, replacement: Source) -> Self:
        """Forgets a run's limit on objects if it is too small for the new data."""
        is_from_a_run = self.classes is not None and self.excess_objects == "refuse"
        if is_from_a_run and most_objects_in(replacement) > self.object_limit:
            return self.replace(max_objects=None)
        return self

    def _with_classes_of(self, train: Source) -> Self:
        """Fills in the classes and the size of the head from the training split."""
        if self.classes:
            return self.replace(num_classes=self.head_size)
        refuse_case_variants(train)
        names, ids = find_classes(train, self.num_classes if self.background_outputs else None)
        needed = len(names) + self.background_outputs
        outputs = self.num_classes or needed
        if outputs < needed:
            also = ", and the background needs an output too" if self.background_outputs else ""
            raise ConfigError(
                f"task.num_classes is {outputs}, but the data has {len(names)} classes{also}. "
                "Unset it."
            )
        return self.replace(classes=names, category_ids=ids, num_classes=outputs)

    def with_classes_by_id(self, source: Source) -> Self:
        """Model Garden's output for a class is its id. Only its YOLO closes COCO's gaps."""
        if self.classes or not self.num_classes:
            return self
        if not self.background_outputs and self.num_classes == _COCO_CLASSES:
            return self
        numbers = range(self.background_outputs, self.num_classes)
        names, ids = find_classes(source, None, by_id=numbers)
        return self.replace(classes=names, category_ids=ids) if ids == [*numbers] else self

    def without_data(self, replacement: Source) -> Self:
        names, ids = find_classes(replacement, None)
        is_numbered = ids is not None and ids[0] > 0 and ids[-1] + 1 == self.num_classes
        fits = is_numbered or (self.num_classes, len(names)) == (_COCO_OUTPUTS, _COCO_CLASSES)
        kept = self.num_classes if fits else None
        fitting = self._without_limits_below(replacement)
        return fitting.replace(classes=None, category_ids=None, num_classes=kept)

    def for_fake_data(self) -> Self:
        count = self.num_classes - self.background_outputs if self.num_classes else 10
        named = self.replace(classes=self.classes or [str(n + 1) for n in range(count)])
        return named.replace(num_classes=named.head_size)

    def report_panels(self, split: ScoredSplit) -> Iterable[Panel]:
        """Shows COCO's curves, the operating point, and the detections in a few images."""
        selection = self.for_scoring(split.source).detections
        has_masks = bool(self.stored_mask_size)
        return detector_panels(split, self.classes or (), self.category_ids, has_masks, selection)

    def preview_tile(self, example: Example, caption: str) -> Tile:
        """Shows an augmented image with its objects outlined."""
        return outlined_tile(example, caption, self.classes or (), self.outputs)

    def classes_by_record(self, source: Source) -> Iterable[Sequence[str]]:
        """Returns the classes of each record's objects."""
        return object_classes(source, self.classes or (), self.category_ids)

    def label_findings(self, sources: Mapping[str, Source]) -> Iterable[Finding]:
        """Finds nothing, since `check_split` already names every unknown category."""
        return ()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _keep_a_stored_runs_meaning(cls, value: Any) -> Any:
        """Makes a run stored before the limits followed the data train and score as it did.

        Such a config is recognised because it lists its classes and every field of that time, but
        no later field.
        """
        if not (
            isinstance(value, dict) and value.get("classes") and value.keys() >= _STORED_FIELDS
        ):
            return value
        selection = value["detections"]
        if isinstance(selection, dict) and selection.keys() == _FORMER_SELECTION_FIELDS:
            return {"excess_objects": "background", "ap_min_score": None} | value
        return value

    @pydantic.model_validator(mode="after")
    def _classes_agree(self) -> Self:
        for key in ("classes", "category_ids"):
            for value, count in collections.Counter(getattr(self, key) or ()).most_common(1):
                if count > 1:
                    raise ValueError(f"{key} lists {value!r} {count} times. List each once.")
        if self.category_ids is not None and len(self.category_ids) != len(self.classes or ()):
            raise ValueError("give as many category_ids as classes.")
        if self.classes and self.head_size < len(self.classes) + self.background_outputs:
            also = " and the background" if self.background_outputs else ""
            raise ValueError(f"num_classes must count the classes{also}. Unset it.")
        return self


class PyramidConfig(DetectionConfig):
    """The settings of a detector with anchors on each level of a feature pyramid."""

    augment: JitterConfig = setting("The augmentation of training images.", default=JitterConfig())
    levels: Levels = setting(
        "The lowest and the highest pyramid level. Level L has a stride of 2^L.", default=(3, 7)
    )
    neck: FpnConfig | None = setting(
        "The feature pyramid network. Use null with SpineNet, which needs none.",
        default=FpnConfig(),
    )
    anchors: AnchorConfig = setting("The anchors of each cell.", default=AnchorConfig())
    norm: BatchNormConfig = setting(
        "The batch norm of the neck and the heads.",
        default=BatchNormConfig(momentum=0.99, epsilon=1e-3),
    )
    activation: Activation = setting("The activation of the neck and the heads.", default="relu")

    @pydantic.model_validator(mode="after")
    def _levels_suit_the_neck(self) -> Self:
        if self.neck and self.neck.kind == "nas" and self.levels != (3, 7):
            raise ValueError("NAS-FPN's wiring is for five levels. Set levels to [3, 7].")
        return self

    @property
    def level_range(self) -> range:
        """The pyramid levels, from the lowest to the highest."""
        return range(self.levels[0], self.levels[1] + 1)

    @property
    def padded_size(self) -> tuple[int, int]:
        height, width = (side + -side % 2 ** self.levels[1] for side in self.image.size)
        return height, width

    def all_anchors(self) -> Float[Array, "anchors 4"]:
        """Returns the anchors of all levels, starting with the lowest level."""
        return jnp.concatenate([self.anchors.at(x, self.padded_size) for x in self.level_range])

    def spans(self) -> dict[int, slice]:
        """Returns the slice of `all_anchors` that belongs to each level."""
        counts = [self.anchors.count(level, self.padded_size) for level in self.level_range]
        ends = itertools.pairwise([0, *itertools.accumulate(counts)])
        return {level: slice(*span) for level, span in zip(self.level_range, ends, strict=True)}
