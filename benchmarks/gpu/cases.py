"""What is killed and resumed, and what is timed."""

_RESNET = "task.backbone={type: resnet, blocks: [1, 1, 1, 1], width: 16}"
_IMAGES = ("task.image.size=64", "task.num_classes=10")
FAMILIES = {
    "resnet": ("resnet50_imagenet", *_IMAGES, _RESNET),
    "vit": ("quick_heteroscedastic", "task.backbone.depth=2"),
    "retinanet": ("quick_retinanet",),
    "maskrcnn": ("quick_maskrcnn",),
    "yolo": ("quick_yolo",),
    "detr": (
        *("finetune_detr", _RESNET, "task.image.size=64", "optimizer.frozen=[]"),
        *("task.transformer.encoder_layers=1", "task.transformer.decoder_layers=2"),
    ),
    "reformer": ("quick_reformer",),
    "decoder": ("quick_gpt", "task.model.kv_heads=2", "train.precision=bfloat16"),
    "video": ("quick_video",),
    "dlrm": ("dlrm_criteo_small", f"task.table_rows={[50] * 26}", "train.batch_size=256"),
}
"""A small recipe of each family. DLRM's tables are small so that a batch repeats their rows."""

TIMED = {
    "resnet": {"batch": 128, "side": 224, "blocks": [3, 4, 6, 3], "width": 64},
    "vit": {"batch": 64, "side": 224, "depth": 12, "width": 768, "heads": 12},
    "dlrm": {"batch": 16_384, "rows": 100_000},
}
"""ResNet-50, ViT-B/16, and Criteo's DLRM with `rows` rows in each of its 26 tables."""
TIMED_TINY = {
    "resnet": {"batch": 4, "side": 32, "blocks": [1, 1, 1, 1], "width": 4},
    "vit": {"batch": 4, "side": 32, "depth": 1, "width": 16, "heads": 2},
    "dlrm": {"batch": 16, "rows": 50},
}
