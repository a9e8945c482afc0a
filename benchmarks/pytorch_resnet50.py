"""The peer of resnet50_step.py. It needs only torch, whose CPU build torchvision often refuses."""

from collections.abc import Callable

import torch
from torch import nn


def conv_norm(inputs: int, outputs: int, window: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            conv_norm(inputs, width, 1),
            nn.ReLU(inplace=True),
            conv_norm(width, width, 3, stride),
            nn.ReLU(inplace=True),
            conv_norm(width, 4 * width, 1),
        )
        reshapes = inputs != 4 * width
        self.shortcut = conv_norm(inputs, 4 * width, 1, stride) if reshapes else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet50() -> nn.Module:
    layers, channels = [conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(channels, 64 << stage, 2 if stage and not block else 1))
            channels = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def pytorch_step(
    batch_size: int, side: int, channels_last: bool
) -> tuple[Callable[[], float], int]:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = resnet50().to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, weight_decay=1e-4)
    images = torch.randn(batch_size, 3, side, side).to(memory_format=layout)
    labels = torch.randint(1000, (batch_size,))

    def step() -> float:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, sum(x.numel() for x in model.parameters())
