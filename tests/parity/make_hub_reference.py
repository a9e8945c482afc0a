"""Writes reference/hub.json and reference/hub/. It needs torch, timm and transformers."""

import functools
import json
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from transformers import AutoModelForImageClassification

FOLDER = Path(__file__).parent / "reference"
LABELS = {"id2label": dict(enumerate(["crane, the bird", "hen", "crane, the bird", "owl"]))}
PUBLISHED = (
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
)


def photo(height, width):
    """Smooth colours under noise. The tests draw the same."""
    rng = np.random.default_rng(0)
    blocks = np.kron(rng.integers(0, 200, (10, 10, 3)), np.ones((40, 40, 1), int))[:height, :width]
    return Image.fromarray((blocks + rng.integers(0, 56, blocks.shape)).astype(np.uint8))


def rounded(tensor):
    return tensor.double().numpy().round(5).tolist()


def shaken(model):
    """Norms and biases start as constants, which would hide a mix-up among them."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor += 0.3 * (torch.rand_like(tensor) if "var" in name else torch.randn_like(tensor))
    return model.eval()


def processor_of(name, config):
    if config.model_type == "vit":
        return transformers.ViTImageProcessorPil.from_pretrained(name)
    return transformers.ConvNextImageProcessorPil.from_pretrained(name)


def answer(name, image):
    """The logits for an image, through the model's own preprocessing."""
    if name.startswith("timm/"):
        model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return rounded(model(prepare(image)[None])[0])
    model = AutoModelForImageClassification.from_pretrained(name).eval()
    return rounded(model(**processor_of(name, model.config)(image, return_tensors="pt")).logits[0])


def tiny_transformers():
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    vit = transformers.ViTConfig(
        **sizes, intermediate_size=12, image_size=12, patch_size=4, **LABELS
    )
    resnet = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8, 16], depths=[1, 2], **LABELS
    )
    processors = {
        "vit": transformers.ViTImageProcessorPil(size={"height": 12, "width": 12}),
        "resnet": transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}),
    }
    found = {}
    for config in (resnet, vit):
        folder = FOLDER / "hub" / config.model_type
        model = shaken(AutoModelForImageClassification.from_config(config))
        model.save_pretrained(folder)
        processors[config.model_type].save_pretrained(folder)
        found[config.model_type] = answer(str(folder), photo(57, 90))
    larger = model(inputs(20, 16), interpolate_pos_encoding=True).logits
    return found | {"vit at 20 x 16": rounded(larger)}


def tiny_timm():
    deep = {"stem_width": 32, "stem_type": "deep", "avg_down": True}
    gate = functools.partial(timm.layers.SEModule, rd_ratio=1 / 4, rd_divisor=1)
    gated = {"block_args": {"attn_layer": gate}}
    found = {}
    for name, (block, options) in {
        "basic": (BasicBlock, {}),
        "se_d": (Bottleneck, deep | gated),
    }.items():
        model = ResNet(block, (1, 1, 1, 1), 4, channels=(2, 4, 8, 16), **options)
        model = shaken(model).bfloat16()
        save_file(model.state_dict(), FOLDER / "hub" / f"timm_{name}.safetensors")
        found[name] = rounded(model.float()(inputs(36, 36)))
    return found


def inputs(height, width):
    images = np.random.default_rng(0).normal(size=(2, height, width, 3)).astype(np.float32)
    return torch.tensor(images).permute(0, 3, 1, 2)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    reference = {
        "source": {
            module.__name__: str(module.__version__) for module in (torch, timm, transformers)
        },
        "transformers": tiny_transformers(),
        "timm": tiny_timm(),
        "published": {name: answer(name, photo(301, 400)) for name in PUBLISHED},
    }
    (FOLDER / "hub.json").write_text(json.dumps(reference, separators=(",", ":")) + "\n")
