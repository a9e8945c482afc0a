"""The settings that DETR's task reads."""

from typing import ClassVar, Self

import jax.numpy as jnp
import pydantic
from jax import Array, lax
from jaxtyping import Float

from seedbed.config import Share, setting
from seedbed.data.transforms import ImageFormat
from seedbed.tasks.detection.config import DetectionConfig
from seedbed.tasks.detection.detr.augment import DetrAugment
from seedbed.tasks.detection.detr.transformer import TransformerConfig
from seedbed.tasks.detection.nms import NmsResult, SelectionConfig
from seedbed.tasks.detection.set_loss import SetLoss, SetMatcher

DROPOUTS = ("dropout", "attention_dropout", "hidden_dropout")


class QuerySelection(SelectionConfig):
    """Selects the queries that are reported. Each has its most likely class."""

    iou: float = setting(
        "A box is removed if its IoU with a better box of its class is at least this. With 1, "
        "none is, since DETR learns to leave out duplicates.",
        default=1.0,
        gt=0,
        le=1,
    )

    def inert_settings(self) -> dict[str, str]:
        return {"candidates": "iou is 1"} if self.iou == 1 else {}

    def select_queries(
        self, found: Float[Array, "queries 4"], scores: Float[Array, "queries classes"]
    ) -> NmsResult:
        """Returns one image's detections, best first. An unused slot scores 0."""
        classes = scores.argmax(1)
        if self.iou < 1:
            is_best = classes[:, None] == jnp.arange(scores.shape[1])
            return self.select(found[:, None], jnp.where(is_best, scores, 0))
        best, rows = lax.top_k(scores.max(1), min(self.limit, len(found)))
        return NmsResult(found[rows], jnp.where(best > self.min_score, best, 0), classes[rows])


class DetrSettings(DetectionConfig):
    """DETR's model, inputs and loss."""

    training_only: ClassVar[tuple[str, ...]] = (
        *DetectionConfig.training_only,
        *(f"transformer.{name}" for name in DROPOUTS),
    )

    image: ImageFormat = setting(
        "The model's input. An image is resized to fit this size, keeping its aspect ratio.",
        default=ImageFormat(size=(640, 640), interpolation="antialiased"),
    )
    shortest_side: int | None = setting(
        "An image's shorter side is resized to this, or to less if the image would not fit "
        "`image.size`. If unset, the image is as large as fits.",
        default=None,
        ge=1,
    )
    mask_backbone: bool = setting(
        "Hide the padding from a ResNet backbone too, so that an image gets the result that it "
        "has alone upstream. If false, only attention ignores it, as in upstream's batches.",
        default=True,
    )
    augment: DetrAugment = setting("The augmentation of training images.", default=DetrAugment())
    transformer: TransformerConfig = setting(
        "The transformer, which reads the backbone's last level.", default=TransformerConfig()
    )
    unused_outputs: tuple[pydantic.PositiveInt, ...] = setting(
        "The outputs of the head that stand for no class, such as a published model's N/A. They "
        "are never reported.",
        default=(),
    )
    num_classes: int | None = setting(
        "The number of outputs of the head, where output 0 is for no object and the classes "
        "follow in order. If unset, it is as many as they and `unused_outputs` need.",
        default=None,
        ge=2,
        le=2**16,
    )
    matching: SetMatcher = setting("Matches objects to queries.", default=SetMatcher())
    loss: SetLoss = setting(
        "The loss. The box terms are divided by the batch's number of objects.", default=SetLoss()
    )
    detections: QuerySelection = setting(
        "Selects the boxes that are reported.", default=QuerySelection()
    )
    ap_min_score: Share | None = setting(
        "AP counts the detections above this score, even if `detections.min_score` is higher. "
        "With null, it counts only those that are reported.",
        default=0.0,
    )

    @property
    def object_limit(self) -> int:
        return min(super().object_limit, self.transformer.queries)

    @property
    def head_size(self) -> int:
        return self.num_classes or super().head_size + len(self.unused_outputs)

    @property
    def outputs(self) -> tuple[int, ...]:
        usable = [n for n in range(1, self.head_size) if n not in self.unused_outputs]
        return tuple(usable[: len(self.classes)] if self.classes else usable)

    def detection_limits(self) -> dict[str, int]:
        return {"transformer.queries": self.transformer.queries} | super().detection_limits()

    @pydantic.model_validator(mode="after")
    def _every_class_has_an_output(self) -> Self:
        if self.classes and len(self.outputs) < len(self.classes):
            raise ValueError("num_classes must count unused_outputs too. Unset it.")
        return self
