"""The settings of image classification, and the checks that they agree with each other."""

import collections
from typing import ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array

from seedbed.backbones import BackboneConfig
from seedbed.backbones.base import BACKBONE_IN_TRAINING, DROP_RATES
from seedbed.backbones.resnet import ResNetConfig
from seedbed.config import Share, setting
from seedbed.data.transforms import (
    CenterCrop,
    Flip,
    ImageFormat,
    ImageTransform,
    RandomResizedCrop,
    levels_after,
)
from seedbed.errors import did_you_mean
from seedbed.nn import BatchNormConfig, VarianceScaling
from seedbed.nn.batch_ensemble import BatchEnsembleConfig
from seedbed.nn.spectral_norm import SpectralNormConfig
from seedbed.tasks.classification.gaussian_process import GaussianProcessConfig
from seedbed.tasks.classification.heteroscedastic import HeteroscedasticConfig, Link
from seedbed.tasks.classification.losses import (
    ClassificationLoss,
    SigmoidCrossEntropy,
    SoftmaxCrossEntropy,
)
from seedbed.tasks.classification.mixing import MixConfig
from seedbed.tasks.classification.uncertainty import UncertainConfig


class ClassificationSettings(UncertainConfig):
    """The fields of `ClassificationConfig`, which are all that the task reads."""

    decoding_field: ClassVar[str | None] = "image"
    training_only: ClassVar[tuple[str, ...]] = (
        "augment",
        "mix",
        "round_pixels",
        "dropout",
        "head_init",
        "head_bias",
        "heteroscedastic.init",
        *(f"gaussian_process.{name}" for name in ("length_scale", "ridge", "momentum", "examples")),
        "spectral_norm.iterations",
        "batch_ensemble.init",
        "batch_ensemble.deviation",
        *BACKBONE_IN_TRAINING,
    )
    scoring_only: ClassVar[tuple[str, ...]] = (
        "loss.label_smoothing",
        "loss_weight",
        "class_weights",
    )
    evaluation_only: ClassVar[tuple[str, ...]] = (
        "eval_transforms",
        "top_k",
        "temperature",
        "heteroscedastic.eval_samples",
        "gaussian_process.mean_field_factor",
        "dropout_samples",
    )

    backbone: BackboneConfig = setting(
        "The feature extractor. Its highest level is pooled.", default=ResNetConfig(depth=18)
    )
    dropout: Share = setting("The dropout rate before the head.", default=0.0)
    head_norm: BatchNormConfig | None = setting(
        "An optional batch norm before the pooling.", default=None
    )
    head_init: VarianceScaling = setting(
        "The initializer of the head's kernel.", default=VarianceScaling(scale=1.0, fan="in")
    )
    head_bias: float = setting(
        "The head's initial bias. -10 suits a sigmoid loss on thousands of classes.", default=0.0
    )
    heteroscedastic: HeteroscedasticConfig | None = setting(
        "Adds learned noise to the logits. The loss decides between softmax and sigmoid.",
        default=None,
    )
    gaussian_process: GaussianProcessConfig | None = setting(
        "Puts random features before the head, and tracks their covariance. With `spectral_norm` "
        "this is SNGP, and with `heteroscedastic` too it is HetSNGP.",
        default=None,
    )
    spectral_norm: SpectralNormConfig | None = setting(
        "Bounds the largest singular value of each kernel in the backbone.", default=None
    )
    batch_ensemble: BatchEnsembleConfig | None = setting(
        "Trains an ensemble whose members share their kernels. It needs a ViT or a ResNet.",
        default=None,
    )
    dropout_samples: int | None = setting(
        "Evaluation and prediction average this many passes with dropout and stochastic depth on, "
        "which is Monte Carlo dropout.",
        default=None,
        ge=2,
        le=1024,
    )
    classes: tuple[str, ...] | None = setting(
        "The class names in the order of their ids. If unset, they come from the training split.",
        default=None,
        min_length=2,
    )
    num_classes: int | None = setting(
        "The number of outputs of the head, which may exceed the number of classes. If unset, "
        "there is one per class.",
        default=None,
        ge=2,
        le=2**24,
    )
    label_offset: Literal["stored"] | pydantic.NonNegativeInt = setting(
        "The output that stands for the first class. With `stored`, it is the number that the "
        "training records store for that class, as in Model Garden.",
        default=0,
    )
    label_indices: tuple[pydantic.NonNegativeInt, ...] | None = setting(
        "The head's output for each class, if the data has only some of the head's classes.",
        default=None,
        min_length=2,
    )
    multi_label: bool = setting("Whether an image can have any number of classes.", default=False)
    loss: ClassificationLoss = setting("The loss of each example.", default=SoftmaxCrossEntropy())
    loss_weight: float = setting("The factor by which the loss is multiplied.", default=1.0, gt=0)
    class_weights: Literal["balanced"] | dict[str, pydantic.NonNegativeFloat] | None = setting(
        "The weight of each class's examples in the mean loss, by class name, or `balanced`. "
        "Classes that are not listed have a weight of 1.",
        default=None,
    )
    image: ImageFormat = setting(
        "The size and normalisation of the model's input.", default=ImageFormat()
    )
    augment: tuple[ImageTransform, ...] = setting(
        "The transforms applied in order to training images, which are then resized if necessary.",
        default=(RandomResizedCrop(), Flip()),
    )
    round_pixels: bool = setting(
        "Round augmented training images to whole values, so that they reach the device as bytes, "
        "at a quarter of the size. Images that are whole already always do.",
        default=False,
    )
    mix: MixConfig | None = setting("Applies mixup and cutmix to training batches.", default=None)
    eval_transforms: tuple[ImageTransform, ...] = setting(
        "The transforms applied in order to images for evaluation and prediction.",
        default=(CenterCrop(),),
    )
    top_k: tuple[pydantic.PositiveInt, ...] = setting(
        "The values of k for top-k accuracy, besides 1. `predict` lists as many classes as the "
        "largest.",
        default=(5,),
    )
    temperature: float = setting(
        "Divides the logits in evaluation and prediction. `--calibrate` fits it.", default=1.0, gt=0
    )

    @property
    def head_size(self) -> int:
        """The number of outputs of the head."""
        return self.num_classes or len(self.classes or ())

    @property
    def outputs(self) -> int:
        """The number of logits that the loss and the scores see."""
        return len(self.label_indices or ()) or self.head_size

    @property
    def link(self) -> Link:
        """The function that turns logits into probabilities."""
        is_binary = self.multi_label or isinstance(self.loss, SigmoidCrossEntropy)
        return "sigmoid" if is_binary else "softmax"

    @property
    def gives_only_logits(self) -> bool:
        """Whether the model runs once for each image, and reports no variance."""
        return not (self.gaussian_process or self.batch_ensemble or self.dropout_samples)

    @property
    def backbone_drops(self) -> bool:
        """Whether the backbone has dropout or stochastic depth. A user's own is assumed to."""
        is_built_in = self.backbone.type_name() in BackboneConfig.types
        return not is_built_in or any(getattr(self.backbone, name, 0) for name in DROP_RATES)

    def selected(self, logits: Array) -> Array:
        """Returns the head's outputs that `label_indices` picks, or else all of them."""
        return logits[..., np.array(self.label_indices)] if self.label_indices else logits

    def by_class_id(self, logits: Array, training: bool) -> Array:
        """Puts the logits in the order of the class ids, and applies the temperature."""
        if not training:
            logits = logits / self.temperature
        if self.label_offset and self.label_offset != "stored":
            logits = jnp.roll(logits, -self.label_offset, -1)
        return logits

    def inert_settings(self) -> dict[str, str]:
        inert = super().inert_settings()
        for name in self.backbone.detector_settings:
            inert[f"backbone.{name}"] = "only a detector uses it"
        if levels_after(self.augment) == "unbounded":
            inert["round_pixels"] = "task.augment may give values that a byte cannot hold"
        return inert

    @pydantic.model_validator(mode="after")
    def _check_multi_label(self) -> Self:
        if self.multi_label and isinstance(self.loss, SoftmaxCrossEntropy):
            raise ValueError(
                "multi_label needs a loss for each class. Set loss: sigmoid_cross_entropy."
            )
        if self.multi_label and self.class_weights:
            raise ValueError(
                "class_weights apply to whole examples, so multi_label cannot use them."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_dropout_samples(self) -> Self:
        if self.dropout_samples and not (self.dropout or self.backbone_drops):
            raise ValueError(
                "dropout_samples needs a model that is trained with dropout. Train with "
                "task.dropout or the backbone's dropout or stochastic_depth, or unset it."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _check_label_indices(self) -> Self:
        indices = self.label_indices
        if not indices:
            return self
        if len(set(indices)) < len(indices):
            raise ValueError("label_indices names an output twice. Give each class its own.")
        if max(indices) >= (self.num_classes or 0):
            raise ValueError(
                f"label_indices names output {max(indices)}. Set num_classes to the head's size, "
                "which must be larger."
            )
        offset = 0 if self.label_offset == "stored" else self.label_offset
        if problem := label_indices_problem(indices, self.classes, offset):
            raise ValueError(problem)
        return self

    @pydantic.model_validator(mode="after")
    def _check_classes(self) -> Self:
        if self.classes is None:
            return self
        name, count = collections.Counter(self.classes).most_common(1)[0]
        if count > 1:
            raise ValueError(f"classes lists {name!r} {count} times. List each class once.")
        if self.num_classes is not None and self.num_classes < len(self.classes):
            raise ValueError(f"num_classes is less than the {len(self.classes)} classes. Unset it.")
        if problem := class_weights_problem(self.class_weights, self.classes):
            raise ValueError(problem)
        return self


def label_indices_problem(
    indices: tuple[int, ...], classes: tuple[str, ...] | None, offset: int
) -> str | None:
    """Returns a message if `label_indices` conflicts with the classes or with the offset."""
    if classes and len(classes) != len(indices):
        return (
            f"label_indices names {len(indices)} outputs for {len(classes)} classes. Give one each."
        )
    if offset:
        return "label_indices already places the classes. Set label_offset to 0."
    return None


def class_weights_problem(weights: object, classes: tuple[str, ...]) -> str | None:
    """Returns a message if `class_weights` names something that is not a class."""
    unknown = sorted(weights.keys() - set(classes)) if isinstance(weights, dict) else []
    if not unknown:
        return None
    hint = did_you_mean(unknown[0], classes)
    return f"class_weights names {unknown[0]!r}, which is not a class. {hint}"
