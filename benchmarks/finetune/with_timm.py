"""Fine-tunes a classifier with timm, and prints a line of JSON after each evaluation.

    python -m finetune.with_timm JOB.json

It has the recipe's weights, small new head, frozen statistics, image size, augmentation, optimizer
and length, and runs in PyTorch's faster `channels_last` layout.
"""

import json
import sys
import time
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms


class Photos(Dataset):
    def __init__(self, examples: list[dict], transform: transforms.Compose) -> None:
        self.examples, self.transform = examples, transform

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        example = self.examples[index]
        return self.transform(Image.open(example["file"]).convert("RGB")), example["label"]


def train_with_frozen_statistics(model: torch.nn.Module) -> None:
    model.train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()


@torch.inference_mode()
def top1(model: torch.nn.Module, photos: Photos) -> float:
    model.eval()
    hits = sum(int((model(x).argmax(1) == y).sum()) for x, y in DataLoader(photos, 32))
    train_with_frozen_statistics(model)
    return hits / len(photos)


def main(job: dict) -> None:
    torch.manual_seed(0)
    size, steps, batch_size = job["size"], job["steps"], job["batch_size"]
    shape = {"img_size": size} if "vit" in job["weights"] else {}
    model = timm.create_model(job["weights"], pretrained=True, num_classes=job["classes"], **shape)
    classifier = model.get_classifier()
    torch.nn.init.normal_(classifier.weight, std=(0.01 / classifier.in_features) ** 0.5)
    model.to(memory_format=torch.channels_last)
    train_with_frozen_statistics(model)
    config = model.pretrained_cfg
    to_input = [transforms.ToTensor(), transforms.Normalize(config["mean"], config["std"])]
    augment = [transforms.RandomResizedCrop(size, (0.7, 1)), transforms.RandomHorizontalFlip()]
    plain = transforms.Compose(
        [transforms.Resize(min(size)), transforms.CenterCrop(size), *to_input]
    )
    train = Photos(job["train"], transforms.Compose(augment + to_input))

    optimizer = create_optimizer_v2(
        model,
        "adamw",
        job["learning_rate"],
        weight_decay=job["weight_decay"],
        layer_decay=job["layer_decay"],
    )
    head = set(classifier.parameters())
    for group in optimizer.param_groups:
        if head.intersection(group["params"]):
            group["lr_scale"] *= 10
    schedule = CosineLRScheduler(
        optimizer, steps - steps // 10, warmup_t=steps // 10, warmup_prefix=True, t_in_epochs=False
    )

    order = RandomSampler(train, num_samples=steps * batch_size)
    for step, (images, labels) in enumerate(DataLoader(train, batch_size, sampler=order), 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step_update(step)
        if step in job["evaluations"]:
            score = top1(model, Photos(job["validation"], plain))
            print(json.dumps({"step": step, "score": score, "time": time.time()}), flush=True)
    if job["test"]:
        print(json.dumps({"test": top1(model, Photos(job["test"], plain))}))


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
