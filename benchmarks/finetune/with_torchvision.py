"""Fine-tunes torchvision's RetinaNet, and prints a line of JSON after each evaluation.

    python -m finetune.with_torchvision JOB.json

It has the recipe's backbone weights, image size, levels, widths, anchors, optimizer and length, so
that the two differ in their implementation and little else.
"""

import contextlib
import io
import json
import math
import sys
import time
from pathlib import Path

import timm
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torchvision import tv_tensors
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelP6P7
from torchvision.transforms import v2

LEVELS = (3, 4, 5, 6, 7)


class Pyramid(nn.Module):
    def __init__(self, weights: str, width: int) -> None:
        super().__init__()
        self.body = timm.create_model(weights, True, features_only=True, out_indices=(-3, -2, -1))
        self.neck = FeaturePyramidNetwork(
            self.body.feature_info.channels(), width, LastLevelP6P7(width, width)
        )
        self.out_channels = width

    def forward(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        self.body.eval()  # Small batches give poor statistics.
        return self.neck({str(n): x for n, x in enumerate(self.body(images))})


def read(example: dict) -> tuple[torch.Tensor, dict]:
    image = v2.functional.to_image(Image.open(example["file"]).convert("RGB"))
    corners = torch.tensor(example["boxes"]).reshape(-1, 4)
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.shape[1:])
    return image, {"boxes": boxes, "labels": torch.tensor(example["labels"], dtype=torch.int64)}


def as_coco(number: int, boxes: list, labels: list) -> list[dict]:
    return [
        {"image_id": number, "category_id": label, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        | {"area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
        for (x0, y0, x1, y1), label in zip(boxes, labels, strict=True)
    ]


@torch.inference_mode()
def average_precision(model: RetinaNet, examples: list[dict], classes: int) -> float:
    model.eval()
    objects, detections = [], []
    for number, example in enumerate(examples):
        objects += as_coco(number, example["boxes"], example["labels"])
        found = {name: x.tolist() for name, x in model([read(example)[0] / 255])[0].items()}
        rows = as_coco(number, found["boxes"], found["labels"])
        detections += [x | {"score": s} for x, s in zip(rows, found["scores"], strict=True)]
    model.train()
    if not detections:
        return 0.0
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": n} for n in range(len(examples))],
            "categories": [{"id": n} for n in range(classes)],
            "annotations": [x | {"id": n} for n, x in enumerate(objects, 1)],
        }
        truth.createIndex()
        scores = COCOeval(truth, truth.loadRes(detections), "bbox")
        scores.evaluate()
        scores.accumulate()
        scores.summarize()
    return float(scores.stats[0])


def build(job: dict) -> RetinaNet:
    octave = [job["anchor_size"] * 2 ** (n / job["scales"]) for n in range(job["scales"])]
    sizes = tuple(tuple(round(x * 2**level) for x in octave) for level in LEVELS)
    side = max(job["size"])
    model = RetinaNet(
        Pyramid(job["weights"], job["width"]),
        job["classes"],
        min_size=side,
        max_size=side,
        anchor_generator=AnchorGenerator(sizes, ((0.5, 1, 2),) * len(LEVELS)),
        detections_per_img=100,
    )
    for tower in (model.head.classification_head, model.head.regression_head):
        tower.conv = tower.conv[: job["depth"]]
        for block in tower.conv:  # As in torchvision's second version of the model.
            block.insert(1, nn.GroupNorm(8, job["width"]))
    for name, parameter in model.backbone.body.named_parameters():
        parameter.requires_grad = not name.startswith(
            ("conv1", "bn1", "layer1", "stem", "stages_0")
        )
    return model.to(memory_format=torch.channels_last)


def main(job: dict) -> None:
    torch.manual_seed(0)
    model, steps, rate = build(job), job["steps"], job["learning_rate"]
    body = set(model.backbone.body.parameters())
    groups = [
        {
            "params": [p],
            "lr": rate * (job["backbone_scale"] if p in body else 1),
            "weight_decay": job["weight_decay"] * (p.ndim > 1),
        }
        for p in model.parameters()
        if p.requires_grad
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    warmup = steps // 10

    def factor(step: int) -> float:
        if step < warmup:
            return step / warmup
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    augment = v2.Compose(
        [
            v2.RandomAffine(0, scale=job["jitter"]),
            v2.RandomHorizontalFlip(),
            v2.ClampBoundingBoxes(),
            v2.SanitizeBoundingBoxes(min_size=2),
        ]
    )
    order = torch.utils.data.RandomSampler(job["train"], num_samples=steps * job["batch_size"])
    batches = torch.utils.data.BatchSampler(order, job["batch_size"], drop_last=True)
    for step, rows in enumerate(batches, 1):
        images, targets = zip(*(augment(*read(job["train"][row])) for row in rows), strict=True)
        optimizer.zero_grad()
        sum(model([x / 255 for x in images], list(targets)).values()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        schedule.step()
        if step in job["evaluations"]:
            score = average_precision(model, job["validation"], job["classes"])
            print(json.dumps({"step": step, "score": score, "time": time.time()}), flush=True)
    if job["test"]:
        print(json.dumps({"test": average_precision(model, job["test"], job["classes"])}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
