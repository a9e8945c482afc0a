"""Tiny detectors, and data sets for them."""

import json

import numpy as np
from PIL import Image

import seedbed
from seedbed.resolve.experiment import load_config

_RECIPES = "seedbed.recipes.detection"  # By their names, they would download weights for --data.
_TINY = (
    *("task.backbone={type: resnet, blocks: [1], width: 4}", "task.levels=[2, 2]"),
    *("task.neck.width=8", "task.image.size=24", "task.anchors={scales: 1, aspects: [1]}"),
    *("task.max_objects=4", "task.detections.count=5", "schedule.learning_rate=0.02"),
    *("train.steps=12", "log.every=1", "eval.every=null", "checkpoint.every=null"),
    "eval.max_examples=64",
    # A bias before a batch norm has only rounding for a gradient, which Adam would magnify.
    "optimizer.epsilon=1e-4",
)
TINY_RETINANET = (f"{_RECIPES}:quick_retinanet", *_TINY, "task.head={depth: 1, width: 16}")
TINY_MASK_RCNN = (
    *(f"{_RECIPES}:quick_maskrcnn", *_TINY, "task.rpn={depth: 0, sample: {count: 8}}"),
    *(f"task.rpn.{x}={{candidates: 12, count: 6}}" for x in ("proposals", "eval_proposals")),
    "task.box_head={dense_depth: 1, dense_width: 16, align: {size: 2}, sample: {count: 8}}",
    "task.masks={depth: 0, width: 4, count: 2, stored_size: 8, align: {size: 2}}",
)
TINY_YOLO = (
    *(f"{_RECIPES}:quick_yolo", "task.backbone={type: resnet, blocks: [1], width: 4}"),
    *("task.levels=[2, 2]", "task.neck={width: 16, depth: 0}", "task.anchors=[[6, 8], [9, 11]]"),
    *("task.anchors_per_level=2", "task.image.size=24", "task.augment.mosaic.probability=0.5"),
    *("task.augment.hue=0.1", "task.loss.darknet_gradient=true", "task.loss.max_delta=5"),
    *_TINY[5:],
)
TINY_CASCADE = (
    *(*TINY_MASK_RCNN, "task.box_head.cascade=[0.6]", "task.box_head.class_agnostic=true"),
    *("task.box_head.ensemble=true", "task.box_head.depth=0", "task.masks.separable=true"),
    *("task.rpn.separable=true", "task.rpn.eval_proposals.candidates=all"),
)
TINY_NAS_FPN = (
    *(*TINY_RETINANET, "task.backbone.blocks=[1, 1]", "task.levels=[3, 7]", "task.head.depth=0"),
    *("task.neck.kind=nas", "task.neck.repeats=1", "task.detections.candidates=all"),
    *("task.image.size=128", "task.detections.count=20"),
)
TINY_SCALED_YOLO = (
    *(*TINY_YOLO, "task.loss.kind=scaled", "task.loss.weight=20"),
    *("task.loss.max_delta=null", "task.sizing=squared", "task.scale_xy=2", "task.neck.kind=csp"),
    *("task.assignment.neighbours=true", "task.augment.mixup=0.3", "task.augment.mosaic.size=2"),
)
TINY_VARIANTS = {
    "Cascade R-CNN": TINY_CASCADE,
    # With untrained statistics, its many sums would saturate the outputs without this epsilon.
    "NAS-FPN": (*TINY_NAS_FPN, "task.norm.epsilon=3", "task.detections.min_score=0"),
    "Scaled-YOLOv4": (*TINY_SCALED_YOLO, "task.detections.min_score=0"),
}
TINY_DETR = (
    *("finetune_detr", "init.weights=null", "optimizer=adam", _TINY[0], _TINY[3], *_TINY[5:]),
    *(f"task.transformer.{x}" for x in ("queries=6", "width=16", "heads=2", "mlp_width=16")),
    *(f"task.transformer.{x}" for x in ("encoder_layers=1", "decoder_layers=2")),
    *("task.transformer.hidden_dropout=0.05", "task.augment.crop=0.3"),
    "schedule.learning_rate=0.005",
)


def task_for(source, *settings):
    """`settings` start with a recipe."""
    task = load_config(settings[0], settings[1:]).task.for_data(source).build()
    task.check_split(source)
    return task


def write_coco(file, objects, size=(40, 60), categories=None):
    """`objects` has a list for each image, of annotations that are painted white into it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for number, found in enumerate(objects):
        pixels, name = np.zeros((*size, 3), np.uint8), f"{file.stem}{number}.png"
        for each in found:
            x, y, width, height = (max(int(value), 0) for value in each["bbox"])
            pixels[y : y + height, x : x + width] = 255
            annotations.append(
                {"id": len(annotations), "image_id": number, "category_id": 1} | each
            )
        Image.fromarray(pixels).save(file.parent / name)
        images.append({"id": number, "file_name": name, "height": size[0], "width": size[1]})
    categories = categories or {1: "cat", 7: "dog", 90: "yak"}
    listed = [{"id": number, "name": name} for number, name in categories.items()]
    file.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": listed})
    )
    return file


def outlined(x, y, width, height, category=1):
    corners = [x, y, x + width, y, x + width, y + height, x, y + height]
    return {"bbox": [x, y, width, height], "segmentation": [corners], "category_id": category}


def train_on_rectangles(folder):
    """Writes three splits of white rectangles, and as `run` a RetinaNet that finds them."""
    rng = np.random.default_rng(0)
    for name, count in {"train": 40, "val": 8, "test": 8}.items():
        places = np.hstack([rng.integers(1, 20, (count, 2)), rng.integers(14, 20, (count, 2))])
        objects = [[outlined(*x, 90)] for x in places.tolist()]
        write_coco(folder / "data" / f"{name}.json", objects)
    settings = (*TINY_RETINANET, "train.steps=100", "train.batch_size=8")
    seedbed.train(*settings, data=folder / "data", out=folder / "run")
