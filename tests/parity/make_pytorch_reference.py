"""Writes reference/pytorch.json. Run it in an environment with torch, torchvision and timm."""

import functools
import json
from pathlib import Path

import timm
import torch
from timm.layers import SEModule
from timm.models import resnet
from torchvision.transforms import RandomResizedCrop


def trajectories():
    start, gradients, rates = torch.randn(4), torch.randn(5, 4), [0.1, 0.2, 0.05, 0.05, 0.01]
    gradients[:, 0] *= 1e-3  # Small enough for Adam's epsilon to show.
    adam = {"betas": (0.8, 0.95), "eps": 1e-3}
    makers = {
        "nesterov": functools.partial(torch.optim.SGD, momentum=0.9, nesterov=True),
        "adam": functools.partial(torch.optim.Adam, **adam),
        "adamw": functools.partial(torch.optim.AdamW, **adam),
    }
    cases = {}
    for name, make in makers.items():
        weight = start.clone().requires_grad_()
        optimizer, cases[name] = make([weight], lr=1, weight_decay=0.1), []
        for gradient, rate in zip(gradients, rates, strict=True):
            weight.grad, optimizer.param_groups[0]["lr"] = gradient.clone(), rate
            optimizer.step()
            cases[name].append(weight.tolist())
    return {"start": start.tolist(), "gradients": gradients.tolist(), "rates": rates, **cases}


def weighted_loss():
    logits, labels, weights = torch.randn(6, 3), torch.tensor([0, 2, 1, 1, 2, 2]), [1, 4, 0.5]
    loss = torch.nn.functional.cross_entropy(logits, labels, torch.tensor(weights))
    return {
        "logits": logits.tolist(),
        "labels": labels.tolist(),
        "weights": weights,
        "loss": loss.item(),
    }


def resnet_d(block):
    model = resnet.ResNet(
        block,
        (1, 1, 1, 1),
        channels=(2, 4, 8, 16),
        stem_type="deep",
        stem_width=1,
        avg_down=True,
        act_layer=torch.nn.SiLU,
        block_args={"attn_layer": functools.partial(SEModule, rd_ratio=0.25, rd_divisor=1)},
    )
    model.layer3 = model.layer4 = model.fc = torch.nn.Identity()
    tensors = {n: t for n, t in model.state_dict().items() if t.is_floating_point()}
    for name, tensor in tensors.items():
        draw = torch.rand_like(tensor) + 0.5 if "var" in name else torch.randn_like(tensor) * 0.7
        tensor.copy_(draw.round(decimals=2))
    images = torch.randn(1, 3, 18, 22).round(decimals=2)
    features = model.eval().forward_features(images)
    return {
        "tensors": {name: t.double().round(decimals=2).tolist() for name, t in tensors.items()},
        "images": images.permute(0, 2, 3, 1).double().round(decimals=2).tolist(),
        "features": features.permute(0, 2, 3, 1).tolist(),
    }


def backbone_sizes():
    def size(name):
        return sum(p.numel() for p in timm.create_model(name, num_classes=0).parameters())

    names = ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "resnet200"]
    return {name: size(name) for name in [*names, "resnet50d", "seresnet50"]}


def crop_quantiles():
    image = torch.empty(3, 375, 500)
    draws = [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(5000)]
    height, width = torch.tensor(draws, dtype=torch.float64).T[2:]
    at = torch.tensor([0.1, 0.25, 0.5, 0.75, 0.9], dtype=torch.float64)
    return {
        "image": [375, 500],
        "quantiles": at.tolist(),
        "area_fraction": (height * width / 375 / 500).quantile(at).tolist(),
        "width_over_height": (width / height).quantile(at).tolist(),
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    numbers = {
        "source": {"torch": torch.__version__, "timm": timm.__version__, "method": "run, CPU"},
        "optimizers": trajectories(),
        "weighted_loss": weighted_loss(),
        "resnet_d": {
            "basic": resnet_d(resnet.BasicBlock),
            "bottleneck": resnet_d(resnet.Bottleneck),
        },
        "backbone_sizes": backbone_sizes(),
        "random_crop_statistics": crop_quantiles(),
    }
    (Path(__file__).parent / "reference" / "pytorch.json").write_text(json.dumps(numbers) + "\n")
