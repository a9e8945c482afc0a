"""Lists the converters: those of installed packages, and then the built-in ones."""

import logging

from seedbed.config.plugins import installed_entry_points
from seedbed.pretrained.converter import HubConverter, TensorFlowConverter
from seedbed.pretrained.models.timm_convnext import TimmConvNext
from seedbed.pretrained.models.timm_efficientnet import TimmEfficientNet
from seedbed.pretrained.models.timm_mobilenet import TimmMobileNet
from seedbed.pretrained.models.timm_resnet import TimmResNet
from seedbed.pretrained.models.timm_vit import TimmVit
from seedbed.pretrained.models.transformers_detr import TransformersDetr
from seedbed.pretrained.models.transformers_dinov2 import TransformersDinov2
from seedbed.pretrained.models.transformers_gpt2 import TransformersGpt2
from seedbed.pretrained.models.transformers_llama import TransformersLlama
from seedbed.pretrained.models.transformers_resnet import TransformersResNet
from seedbed.pretrained.models.transformers_vit import TransformersVit

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "seedbed.converters"

Converter = HubConverter | TensorFlowConverter

# The first match wins. In a bare file, the ResNets and Transformers' ViT are recognised by names
# that other families have too, so those come later.
_BUILT_IN = (
    TimmConvNext,
    TimmEfficientNet,
    TimmMobileNet,
    TimmVit,
    TransformersDinov2,
    TransformersResNet,
    TransformersVit,
    TimmResNet,
    TransformersDetr,
    TransformersGpt2,
    TransformersLlama,
)


def hub_converters() -> list[HubConverter]:
    """Returns the converters of hub models and safetensors files, in the order to try them."""
    return [each for each in _converters() if isinstance(each, HubConverter)]


def tensorflow_converters() -> list[TensorFlowConverter]:
    """Returns the installed converters of TensorFlow checkpoints, in the order to try them."""
    return [each for each in _converters() if isinstance(each, TensorFlowConverter)]


def _converters() -> list[Converter]:
    """Installed converters come first, so that one can take a model that a built-in one refuses."""
    converters: list[Converter] = []
    for entry_point in installed_entry_points(ENTRY_POINT_GROUP):
        try:
            converter = entry_point.load()()
            if not isinstance(converter, Converter):
                raise TypeError("it is neither a HubConverter nor a TensorFlowConverter")
        except Exception as error:  # One broken package must not block everyone else's weights.
            logger.warning(
                "The converter %s is skipped (%s: %s). Fix or uninstall its package.",
                entry_point.value,
                type(error).__name__,
                error,
            )
        else:
            converters.append(converter)
    return converters + [built_in() for built_in in _BUILT_IN]
