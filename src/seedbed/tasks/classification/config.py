"""The settings of image classification."""

import collections
from typing import ClassVar, Literal, Self

import pydantic

from seedbed.backbones import BackboneConfig
from seedbed.backbones.base import BACKBONE_IN_TRAINING
from seedbed.backbones.resnet import ResNetConfig
from seedbed.checkpoints.hub.labels import spelt_as
from seedbed.config import Share, setting
from seedbed.data import Source
from seedbed.data.transforms import CenterCrop, Flip, ImageFormat, ImageTransform, RandomResizedCrop
from seedbed.errors import ConfigError, did_you_mean
from seedbed.nn import BatchNormConfig, VarianceScaling
from seedbed.task import WarmStart
from seedbed.tasks.classification.classes import balanced_weights, find_classes, names_used
from seedbed.tasks.classification.heteroscedastic import HeteroscedasticConfig, Link
from seedbed.tasks.classification.losses import (
    ClassificationLoss,
    SigmoidCrossEntropy,
    SoftmaxCrossEntropy,
)
from seedbed.tasks.classification.mixing import MixConfig
from seedbed.tasks.classification.task import Classification, MultiLabelClassification
from seedbed.tasks.classification.uncertainty import UncertainConfig
from seedbed.tasks.classification.warm_start import ClassifierWarmStart


class ClassificationConfig(UncertainConfig):
    training_only: ClassVar[tuple[str, ...]] = (
        "augment",
        "mix",
        "dropout",
        "head_init",
        "head_bias",
        "heteroscedastic.init",
        *BACKBONE_IN_TRAINING,
    )
    evaluation_only: ClassVar[tuple[str, ...]] = (
        "eval_transforms",
        "top_k",
        "temperature",
        "heteroscedastic.eval_samples",
    )
    warm_start: ClassVar[WarmStart] = ClassifierWarmStart()
    ensemble_type: ClassVar[str | None] = "seedbed.tasks.classification.ensemble:EnsembleConfig"

    backbone: BackboneConfig = setting("Its top level is pooled.", default=ResNetConfig(depth=18))
    dropout: Share = setting("The rate, before the head.", default=0.0)
    head_norm: BatchNormConfig | None = setting("A batch norm before the pooling.", default=None)
    head_init: VarianceScaling = setting(
        "The head's initial kernel.", default=VarianceScaling(scale=1.0, fan="in")
    )
    head_bias: float = setting(
        "The head's initial bias. -10 suits a sigmoid loss on thousands of classes.", default=0.0
    )
    heteroscedastic: HeteroscedasticConfig | None = setting(
        "Give the logits a learned noise. The loss decides between softmax and sigmoid.",
        default=None,
    )
    classes: tuple[str, ...] | None = setting(
        "Class names by id. Unset: the training split's.", default=None, min_length=2
    )
    num_classes: int | None = setting(
        "The head's outputs, which may be more than the classes. Unset: one a class.",
        default=None,
        ge=2,
        le=2**24,
    )
    label_offset: Literal["stored"] | pydantic.NonNegativeInt = setting(
        "The output that stands for the first class. stored: the number that the training records "
        "store for it, so that outputs are numbered as in Model Garden.",
        default=0,
    )
    label_indices: tuple[pydantic.NonNegativeInt, ...] | None = setting(
        "The head's output for each class, where the data has only some of the head's classes.",
        default=None,
        min_length=2,
    )
    multi_label: bool = setting("An image has any number of classes.", default=False)
    loss: ClassificationLoss = setting("Each example's loss.", default=SoftmaxCrossEntropy())
    loss_weight: float = setting("Multiplies it.", default=1.0, gt=0)
    class_weights: Literal["balanced"] | dict[str, pydantic.NonNegativeFloat] | None = setting(
        "Weights of the examples in the loss's mean, by class name (others have 1), or balanced.",
        default=None,
    )
    image: ImageFormat = setting("The model's input.", default=ImageFormat())
    augment: tuple[ImageTransform, ...] = setting(
        "Applied in order to training images, which are then resized if need be.",
        default=(RandomResizedCrop(), Flip()),
    )
    mix: MixConfig | None = setting("Mixup and cutmix, on training batches.", default=None)
    eval_transforms: tuple[ImageTransform, ...] = setting(
        "The same for evaluation and prediction.", default=(CenterCrop(),)
    )
    top_k: tuple[pydantic.PositiveInt, ...] = setting(
        "The ranks to score beside top-1. `predict` lists as many classes as the largest.",
        default=(5,),
    )
    temperature: float = setting(
        "Divides the logits in evaluation and prediction. `--calibrate` fits it.", default=1.0, gt=0
    )

    @property
    def head_size(self) -> int:
        return self.num_classes or len(self.classes or ())

    @property
    def outputs(self) -> int:
        """The logits that the loss and the scores see."""
        return len(self.label_indices or ()) or self.head_size

    @property
    def link(self) -> Link:
        is_binary = self.multi_label or isinstance(self.loss, SigmoidCrossEntropy)
        return "sigmoid" if is_binary else "softmax"

    def build(self) -> Classification:
        return (MultiLabelClassification if self.multi_label else Classification)(self)

    def for_data(self, train: Source) -> Self:
        offset = train.label_offset if self.label_offset == "stored" else self.label_offset
        classes = self.classes or find_classes(
            train, self.num_classes and self.num_classes - offset
        )
        if self.label_indices and (mistake := _misfit_of(self.label_indices, classes, offset)):
            raise ConfigError(f"task: {mistake}")
        weights = self.class_weights
        if weights == "balanced":
            weights = balanced_weights(train, classes)
        if mistake := _unknown_weighted_class(weights, classes):
            raise ConfigError(f"task: {mistake}")
        outputs = self.num_classes or offset + len(classes)
        return self.replace(
            classes=classes, num_classes=outputs, class_weights=weights, label_offset=offset
        )

    def with_labels_spelt_as(self, split: Source) -> Self:
        """Data sets spell ImageNet's classes in many ways."""
        if split.labels is None:
            return self
        classes = spelt_as(names_used(split), self.classes or ())
        numbered = list(split.classes or ())
        if len(numbered) == len(classes) and set(numbered) != set(classes):
            classes = numbered
        return self.replace(classes=classes)

    def without_data(self, replacement: Source) -> Self:
        # ImageNet heads traditionally have one output to spare.
        classes = replacement.classes or names_used(replacement)
        fits = self.label_indices or (self.num_classes, len(classes)) == (1001, 1000)
        return self.replace(classes=None, num_classes=self.num_classes if fits else None)

    def for_fake_data(self) -> Self:
        weighted = list(self.class_weights) if isinstance(self.class_weights, dict) else []
        count = len(self.label_indices or ()) or self.num_classes or max(10, len(weighted))
        made_up = tuple(dict.fromkeys([*weighted, *map(str, range(count))]))[:count]
        classes = self.classes or made_up
        return self.replace(classes=classes, num_classes=self.num_classes or len(classes))

    @pydantic.model_validator(mode="after")
    def _suits_several_labels(self) -> Self:
        if self.multi_label and isinstance(self.loss, SoftmaxCrossEntropy):
            raise ValueError(
                "multi_label needs a loss for each class. Set loss: sigmoid_cross_entropy."
            )
        if self.multi_label and self.class_weights:
            raise ValueError("class_weights weigh whole examples, so multi_label cannot have them.")
        return self

    @pydantic.model_validator(mode="after")
    def _label_indices_are_outputs(self) -> Self:
        if not (indices := self.label_indices):
            return self
        if len(set(indices)) < len(indices):
            raise ValueError("label_indices names an output twice. Give each class its own.")
        if max(indices) >= (self.num_classes or 0):
            raise ValueError(
                f"label_indices names output {max(indices)}. Set num_classes to the head's size, "
                "which must be larger."
            )
        offset = 0 if self.label_offset == "stored" else self.label_offset
        if mistake := _misfit_of(indices, self.classes, offset):
            raise ValueError(mistake)
        return self

    @pydantic.model_validator(mode="after")
    def _classes_agree(self) -> Self:
        if self.classes is None:
            return self
        name, count = collections.Counter(self.classes).most_common(1)[0]
        if count > 1:
            raise ValueError(f"classes lists {name!r} {count} times. List each class once.")
        if self.num_classes is not None and self.num_classes < len(self.classes):
            raise ValueError(f"num_classes is less than the {len(self.classes)} classes. Unset it.")
        if mistake := _unknown_weighted_class(self.class_weights, self.classes):
            raise ValueError(mistake)
        return self


def _misfit_of(
    indices: tuple[int, ...], classes: tuple[str, ...] | None, offset: int
) -> str | None:
    if classes and len(classes) != len(indices):
        return (
            f"label_indices names {len(indices)} outputs for {len(classes)} classes. Give one each."
        )
    return "label_indices already places the classes. Set label_offset to 0." if offset else None


def _unknown_weighted_class(weights: object, classes: tuple[str, ...]) -> str | None:
    unknown = sorted(weights.keys() - set(classes)) if isinstance(weights, dict) else []
    if not unknown:
        return None
    hint = did_you_mean(unknown[0], classes)
    return f"class_weights names {unknown[0]!r}, which is not a class. {hint}"
