"""Named experiments. The table holds only text, so that listing it imports no JAX."""

from typing import NamedTuple


class Recipe(NamedTuple):
    function: str
    description: str


RECIPES = {
    "digits": Recipe(
        "seedbed.recipes.classification:digits",
        "A tiny ResNet on the built-in handwritten digits; seconds on a CPU.",
    ),
    "quick_resnet": Recipe(
        "seedbed.recipes.classification:quick_resnet",
        "A small ResNet at 32 px for your own photos; minutes on a CPU.",
    ),
    "resnet50_imagenet": Recipe(
        "seedbed.recipes.classification:resnet50_imagenet",
        "AXLearn's ResNet-50 on TFDS ImageNet, in bfloat16: 90 epochs at batch 1,024.",
    ),
    "darknet53_imagenet": Recipe(
        "seedbed.recipes.classification:darknet53_imagenet",
        "Model Garden's Darknet53 with mish on TFDS ImageNet, in float16: 80 epochs at batch 16.",
    ),
}


def list_recipes() -> dict[str, str]:
    """Each recipe's description, by name."""
    return {name: recipe.description for name, recipe in RECIPES.items()}
