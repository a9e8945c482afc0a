"""The timed models in PyTorch, under `torch.compile` and bfloat16 autocast."""

import itertools

import torch
from torch import nn
from torchvision import models

from gpu.timing import seconds_per_step

HAS_GPU = torch.cuda.is_available()
COLUMNS = 26


class Dlrm(nn.Module):
    """The dense part of Model Garden's DLRM for Criteo."""

    def __init__(self):
        super().__init__()
        self.bottom = _mlp(13, 512, 256, 64)
        self.top = _mlp(64 + (COLUMNS + 1) ** 2, 1024, 1024, 512, 256, 1)[:-1]

    def forward(self, numbers, rows):
        bottom = self.bottom(numbers.log1p())
        x = torch.cat([rows.to(bottom.dtype), bottom[:, None]], 1)
        return self.top(torch.cat([bottom, (x @ x.mT).tril(-1).flatten(1)], 1))[:, 0]


def _mlp(*widths):
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers))


def _compiled(model):
    # The tiny mode only tries the code, and compiling for a CPU would take minutes.
    return torch.compile(model, disable=not HAS_GPU)


def _classifier(model, batch, side):
    images = torch.randn(batch, 3, side, side).to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,))
    forward = _compiled(model.to(memory_format=torch.channels_last))
    return lambda: nn.functional.cross_entropy(forward(images), labels)


def resnet(batch, side, blocks, width):
    model = models.ResNet(models.resnet.Bottleneck, blocks, width_per_group=width)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9, weight_decay=1e-4, fused=True)
    return _classifier(model, batch, side), [optimizer]


def vit(batch, side, depth, width, heads):
    model = models.VisionTransformer(side, 16, depth, heads, width, 4 * width)
    return _classifier(model, batch, side), [torch.optim.AdamW(model.parameters(), fused=True)]


def dlrm(batch, rows):
    # One table for all columns is PyTorch's faster form. Its sparse gradient cannot be compiled.
    table, model = nn.Embedding(COLUMNS * rows, 64, sparse=True), Dlrm()
    ids = torch.randint(rows, (batch, COLUMNS)) + torch.arange(COLUMNS) * rows
    numbers, labels, forward = torch.rand(batch, 13), torch.rand(batch).round(), _compiled(model)

    def loss():
        return nn.functional.binary_cross_entropy_with_logits(forward(numbers, table(ids)), labels)

    dense = torch.optim.Adam(model.parameters(), fused=True)
    return loss, [dense, torch.optim.SGD(table.parameters(), 0.1)]


def time_step(model, shape, steps):
    """Returns the seconds of a train step on a batch that is on the device already."""
    device = "cuda" if HAS_GPU else "cpu"
    torch.backends.cudnn.benchmark = True
    with torch.device(device):
        loss, optimizers = {"resnet": resnet, "vit": vit, "dlrm": dlrm}[model](**shape)

    def step():
        with torch.autocast(device, torch.bfloat16):
            value = loss()
        value.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    wait = torch.cuda.synchronize if HAS_GPU else torch.cpu.synchronize
    return seconds_per_step(step, wait, steps)
