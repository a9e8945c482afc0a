"""Writes reference/backbones.json.xz. It needs torch, timm and transformers.

Its arguments are the names of the timm models that Seedbed reads, which are the keys of each
timm converter's `backbones`.
"""

import json
import lzma
import sys
import tempfile
from pathlib import Path

import timm
import torch
import transformers
from make_hub_reference import answer, photo, rounded
from named_weights import images, named_weights
from safetensors.torch import load_file, save_file

FILE = Path(__file__).parent / "reference" / "backbones.json.xz"
CLASSES = 5
SMALL_MEMBERS = {
    "convnext_atto": (64, 96),
    "convnextv2_atto": (64, 96),
    "tf_efficientnet_b0": (50, 64),
    "tf_efficientnet_lite0": (50, 64),
    "tf_efficientnetv2_b0": (50, 64),
    "mobilenetv2_050": (50, 64),
    "mobilenetv3_small_050": (50, 64),
    "tf_mobilenetv3_small_minimal_100": (50, 64),
    "mobilenetv4_conv_small_035": (50, 64),
}
NARROW_VITS = (
    "vit_tiny_patch16_224",
    "deit_tiny_distilled_patch16_224",
    "deit3_small_patch16_224",
    "vit_giant_patch14_reg4_dinov2",
)
PUBLISHED = (
    "timm/convnext_tiny.fb_in22k_ft_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "timm/tf_efficientnetv2_b0.in1k",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
)


def shapes_of(tensors):
    return {name: list(x.shape) for name, x in tensors.items() if x.is_floating_point()}


def weights_for(shapes):
    return {name: torch.tensor(named_weights(name, shape)) for name, shape in shapes.items()}


def batch(size):
    return torch.tensor(images(*size)).permute(0, 3, 1, 2)


def timm_shapes(name):
    with torch.device("meta"):
        model = timm.create_model(name, num_classes=CLASSES)
    blocks = getattr(model, "blocks", [None])
    heads = blocks[0].attn.num_heads if hasattr(blocks[0], "attn") else None
    size = model.pretrained_cfg["input_size"][1:]
    return {"size": size, "heads": heads, "shapes": shapes_of(model.state_dict())}


def timm_outputs(name, size, **options):
    model = timm.create_model(name, num_classes=CLASSES, **options).eval()
    shapes = shapes_of(model.state_dict())
    model.load_state_dict(weights_for(shapes), strict=False)
    found = {"size": size, "shapes": shapes, "logits": rounded(model(batch(size)))}
    if name in SMALL_MEMBERS:
        maps = model.forward_intermediates(batch(size), intermediates_only=True)[-4:]
        if name.startswith("convnext"):  # Detectors put a layer norm on each of its levels.
            maps = [torch.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1) for x in maps]
        found["levels"] = [rounded(x[0, :, -1, -1]) for x in maps]
    return found


def dinov2_outputs(config, folder):
    """The tensors go through a file, since their names there are not those in memory."""
    auto = transformers.AutoModelForImageClassification
    auto.from_config(config).save_pretrained(folder)
    shapes = shapes_of(load_file(folder / "model.safetensors"))
    save_file(weights_for(shapes), folder / "model.safetensors", {"format": "pt"})
    size = (12, 28)
    return {
        "config": json.loads((folder / "config.json").read_text()),
        "size": size,
        "shapes": shapes,
        "logits": rounded(auto.from_pretrained(folder).eval()(batch(size)).logits),
    }


def small_dinov2s():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"image_size": 20, "patch_size": 4, "num_labels": CLASSES}
    configs = (
        transformers.Dinov2Config(**sizes),
        transformers.Dinov2WithRegistersConfig(**sizes, use_swiglu_ffn=True),
    )
    with tempfile.TemporaryDirectory() as folder:
        return {x.model_type: dinov2_outputs(x, Path(folder, x.model_type)) for x in configs}


def published_dinov2(name, image):
    inputs = transformers.BitImageProcessorPil.from_pretrained(name)(image, return_tensors="pt")
    return rounded(transformers.AutoModel.from_pretrained(name).eval()(**inputs).pooler_output[0])


def main():
    torch.set_grad_enabled(False)
    narrow = {"embed_dim": 12, "depth": 2, "num_heads": 2, "patch_size": 4, "img_size": 12}
    libraries = (torch, timm, transformers)
    reference = {
        "source": {module.__name__: str(module.__version__) for module in libraries},
        "timm_shapes": {x: timm_shapes(x) for x in sys.argv[1:] if timm.is_model(x)},
        "timm": {name: timm_outputs(name, size) for name, size in SMALL_MEMBERS.items()},
        "timm_vits": {name: timm_outputs(name, (12, 12), **narrow) for name in NARROW_VITS},
        "dinov2": small_dinov2s(),
        "published": {name: answer(name, photo(301, 400)) for name in PUBLISHED},
        "facebook/dinov2-small": published_dinov2("facebook/dinov2-small", photo(301, 400)),
    }
    FILE.write_bytes(lzma.compress(json.dumps(reference, separators=(",", ":")).encode()))


if __name__ == "__main__":
    main()
