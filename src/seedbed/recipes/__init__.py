"""Lists the built-in recipes, which are named experiments.

The table holds only strings, so that listing the recipes does not import JAX.
"""

from typing import NamedTuple


class Recipe(NamedTuple):
    """A named experiment. `function` is the `module:function` that builds it."""

    function: str
    description: str
    with_data: str | None = None
    """The function to use instead when `--data` is given."""
    for_data: str | None = None
    """A function of the experiment and the training split of `--data`. It returns values by dotted
    key, for the settings that follow the data unless the user states them."""


def _mirrored_with_data(function: str, description: str) -> Recipe:
    """Returns a classifier that mirrors the images of `--data`, but not the built-in digits."""
    return Recipe(function, description, f"{function}_on_photos")


RECIPES = {
    "digits": Recipe(
        "seedbed.recipes.classification:digits",
        "A tiny ResNet on the built-in handwritten digits; seconds on a CPU.",
    ),
    "quick_resnet": _mirrored_with_data(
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
    "finetune": _mirrored_with_data(
        "seedbed.recipes.classification:finetune",
        "The first classifier to try: timm's EfficientNet-B0, fine-tuned at 160 px on your photos.",
    ),
    "finetune_resnet18": _mirrored_with_data(
        "seedbed.recipes.classification:finetune_resnet18",
        "timm's ImageNet ResNet-18, fine-tuned at 128 px on your own photos; minutes on a CPU.",
    ),
    "quick_vit": _mirrored_with_data(
        "seedbed.recipes.uncertainty:quick_vit",
        "A small Vision Transformer at 32 px; minutes on a CPU.",
    ),
    "quick_heteroscedastic": _mirrored_with_data(
        "seedbed.recipes.uncertainty:quick_heteroscedastic",
        "A small Vision Transformer with a heteroscedastic head, for noisy labels; "
        "minutes on a CPU.",
    ),
    "quick_sngp": _mirrored_with_data(
        "seedbed.recipes.uncertainty:quick_sngp",
        "A small Vision Transformer with a spectral norm and a Gaussian-process head; "
        "minutes on a CPU.",
    ),
    "quick_batchensemble": _mirrored_with_data(
        "seedbed.recipes.uncertainty:quick_batchensemble",
        "A small Vision Transformer that is an ensemble of three; minutes on a CPU.",
    ),
    "vit_b16_imagenet21k": Recipe(
        "seedbed.recipes.uncertainty:vit_b16_imagenet21k",
        "Uncertainty Baselines' ViT-B/16 for ImageNet-21k: 90 epochs at batch 1,024.",
    ),
    "vit_b16_imagenet21k_heteroscedastic": Recipe(
        "seedbed.recipes.uncertainty:vit_b16_imagenet21k_heteroscedastic",
        "Uncertainty Baselines' ViT-B/16 for ImageNet-21k, with a 50-factor heteroscedastic head.",
    ),
    "vit_b16_imagenet21k_sngp": Recipe(
        "seedbed.recipes.uncertainty:vit_b16_imagenet21k_sngp",
        "Uncertainty Baselines' ViT-B/16 for ImageNet-21k, with a Gaussian-process head.",
    ),
    "vit_b16_imagenet21k_hetsngp": Recipe(
        "seedbed.recipes.uncertainty:vit_b16_imagenet21k_hetsngp",
        "Uncertainty Baselines' ViT-B/16 for ImageNet-21k, with a HetSNGP head.",
    ),
    "vit_b16_imagenet21k_batchensemble": Recipe(
        "seedbed.recipes.uncertainty:vit_b16_imagenet21k_batchensemble",
        "Uncertainty Baselines' ViT-B/16 for ImageNet-21k, as a BatchEnsemble of three members.",
    ),
    "vit_b16_finetune": Recipe(
        "seedbed.recipes.uncertainty:vit_b16_finetune",
        "ViT-B/16 fine-tuned on TFDS ImageNet at 512 px, from Google's ImageNet-21k weights.",
    ),
    "finetune_detector": Recipe(
        "seedbed.recipes.detection:finetune_detector",
        "The first detector to try: a RetinaNet on timm's ResNet-18, at 384 px on your photos.",
    ),
    "quick_retinanet": Recipe(
        "seedbed.recipes.detection:quick_retinanet",
        "A small RetinaNet on generated scenes; with --data, it starts from timm's ResNet-18.",
        "seedbed.recipes.detection:quick_retinanet_on_photos",
    ),
    "quick_maskrcnn": Recipe(
        "seedbed.recipes.detection:quick_maskrcnn",
        "A small Mask R-CNN on generated scenes; with --data, it starts from timm's ResNet-18.",
        "seedbed.recipes.detection:quick_maskrcnn_on_photos",
    ),
    "quick_yolo": Recipe(
        "seedbed.recipes.detection:quick_yolo",
        "A small YOLOv4 with fitted anchors, on generated scenes; with --data, it starts "
        "from timm's ResNet-18.",
        "seedbed.recipes.detection:quick_yolo_on_photos",
    ),
    "retinanet_resnetfpn_coco": Recipe(
        "seedbed.recipes.coco:retinanet_resnetfpn_coco",
        "Model Garden's RetinaNet on COCO, from timm's ResNet-50 instead of upstream's checkpoint.",
        "seedbed.recipes.coco:retinanet_resnetfpn_on_photos",
    ),
    "retinanet_spinenet_coco": Recipe(
        "seedbed.recipes.coco:retinanet_spinenet_coco",
        "Model Garden's SpineNet-49 RetinaNet on COCO, from scratch: 350 epochs at batch 256.",
        "seedbed.recipes.coco:retinanet_spinenet_on_photos",
    ),
    "maskrcnn_resnetfpn_coco": Recipe(
        "seedbed.recipes.coco:maskrcnn_resnetfpn_coco",
        "Model Garden's Mask R-CNN on COCO at 1,024 px, from timm's ResNet-50 instead of "
        "upstream's checkpoint.",
        "seedbed.recipes.coco:maskrcnn_resnetfpn_on_photos",
    ),
    "maskrcnn_spinenet_coco": Recipe(
        "seedbed.recipes.coco:maskrcnn_spinenet_coco",
        "Model Garden's SpineNet-49 Mask R-CNN on COCO, from scratch: 350 epochs at batch 256.",
        "seedbed.recipes.coco:maskrcnn_spinenet_on_photos",
    ),
    "yolo_v4_coco": Recipe(
        "seedbed.recipes.coco:yolo_v4_coco",
        "The Purdue fork's YOLOv4 on COCO at 416 px, from scratch. Unlike in the fork, the step "
        "count is an integer, the warm-up is 64,000 steps instead of 0, and the batch of 1 is "
        "not split over two GPUs.",
        "seedbed.recipes.coco:yolo_v4_on_photos",
    ),
    "yolo_v4_tiny_coco": Recipe(
        "seedbed.recipes.coco:yolo_v4_tiny_coco",
        "The Purdue fork's YOLOv4-tiny on COCO, from scratch: 500,200 steps at batch 64.",
        "seedbed.recipes.coco:yolo_v4_tiny_on_photos",
    ),
    "detr_resnet50_coco": Recipe(
        "seedbed.recipes.coco:detr_resnet50_coco",
        "DETR on COCO, from timm's ResNet-50 instead of torchvision's: 300 epochs at batch 64.",
    ),
    "finetune_detr": Recipe(
        "seedbed.recipes.detection:finetune_detr",
        "The published DETR, fine-tuned at 320 px on your own photos with its backbone frozen.",
    ),
    "quick_gpt": Recipe(
        "seedbed.recipes.sequence:quick_gpt",
        "A small decoder of bytes, from scratch on your own text; minutes on a CPU.",
    ),
    "finetune_lm": Recipe(
        "seedbed.recipes.sequence:finetune_lm",
        "The published distilgpt2, briefly fine-tuned on your own text; minutes on a CPU.",
    ),
    "quick_reformer": Recipe(
        "seedbed.recipes.sequence:quick_reformer",
        "A small Reformer for 32 px images, text or token ids; minutes on a CPU.",
    ),
    "reformer_imagenet64": Recipe(
        "seedbed.recipes.sequence:reformer_imagenet64",
        "Trax's Reformer on ImageNet64, at 12,288 tokens per image, with causal LSH.",
    ),
    "quick_video": Recipe(
        "seedbed.recipes.video:quick_video",
        "A small ResNet3D on generated clips; with --data, it starts from timm's ResNet-18.",
        "seedbed.recipes.video:quick_video_on_files",
    ),
    "video_classification": Recipe(
        "seedbed.recipes.video:video_classification",
        "Model Garden's ResNet3D-50 for your own videos, with the Kinetics recipes' optimizer.",
    ),
    "video_classification_kinetics400": Recipe(
        "seedbed.recipes.video:video_classification_kinetics400",
        "Model Garden's ResNet3D-50 for Kinetics-400, on 64 frames: 44 epochs at batch 1,024.",
    ),
    "video_classification_kinetics600": Recipe(
        "seedbed.recipes.video:video_classification_kinetics600",
        "Model Garden's ResNet3D-50 for Kinetics-600, on 64 frames: 44 epochs at batch 1,024.",
    ),
    "quick_dlrm": Recipe(
        "seedbed.recipes.ranking:quick_dlrm",
        "A small DLRM for click logs, or any table with a label; seconds on a CPU.",
        for_data="seedbed.recipes.ranking:settings_for_table",
    ),
    "quick_dcn": Recipe(
        "seedbed.recipes.ranking:quick_dcn",
        "A small DCN with two low-rank cross layers, for click logs or any table with a label.",
        for_data="seedbed.recipes.ranking:settings_for_table",
    ),
    "dlrm_criteo": Recipe(
        "seedbed.recipes.ranking:dlrm_criteo",
        "Model Garden's DLRM for Criteo's terabyte of logs, with 48 GB of embeddings.",
    ),
    "dcn_criteo": Recipe(
        "seedbed.recipes.ranking:dcn_criteo",
        "Model Garden's DCN for Criteo's terabyte of logs, with a full-rank cross layer.",
    ),
    "dlrm_criteo_small": Recipe(
        "seedbed.recipes.ranking:dlrm_criteo_small",
        "Model Garden's DLRM for Criteo at embedding width 8, with 6 GB of embeddings.",
    ),
}


def list_recipes() -> dict[str, str]:
    """Returns the description of every built-in recipe, by name."""
    return {name: recipe.description for name, recipe in RECIPES.items()}
