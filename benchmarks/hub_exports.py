"""Fine-tunes published models, exports them as hf, and loads them in timm or Transformers.

python benchmarks/hub_exports.py write OUT PHOTOS BOXES TEXT [NAME ...]
PEERS/bin/python benchmarks/hub_exports.py compare OUT

PHOTOS has a folder for each class, BOXES is a detection data set, and TEXT is a text file. The
second command needs torch, timm and transformers, and no Seedbed. For each folder it prints the
largest difference from the run's outputs: on the same prepared input, and from the raw input
through the library's own processor or tokenizer.
"""

import argparse
import base64
import io
import json
import sys
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

TOLERANCE = 1e-3
_BRIEFLY = ("train.steps=4", "train.batch_size=2", "eval.every=null", "eval.max_examples=2")
_CLASSIFIER = ("finetune", "task.image.size=112", "task.eval_transforms=[resize_and_crop]")
_LANGUAGE = ("finetune_lm", "task.lora={rank: 4}", "task.tokens.length=32")
_DETR = (
    "finetune_detr",
    "task.image.size=192",
    "task.shortest_side=128",
    "task.detections.min_score=0",
    "task.detections.iou=1",
)
MODELS = {
    "timm/resnet18.a1_in1k": ("finetune_resnet18",),
    "timm/efficientnet_b0.ra_in1k": _CLASSIFIER,
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": _CLASSIFIER,
    "timm/convnext_tiny.fb_in22k_ft_in1k": _CLASSIFIER,
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": _CLASSIFIER,
    "microsoft/resnet-50": _CLASSIFIER,
    "google/vit-base-patch16-224": _CLASSIFIER,
    "facebook/dinov2-small": _CLASSIFIER,
    "facebook/detr-resnet-50": _DETR,
    "distilbert/distilgpt2": _LANGUAGE,
    "HuggingFaceTB/SmolLM2-135M-Instruct": _LANGUAGE,
}


def write(options):
    import seedbed

    for name in options.names or MODELS:
        settings = MODELS[name]
        data = {_LANGUAGE: options.text, _DETR: options.boxes}.get(settings, options.photos)
        folder = options.out / name.partition("/")[2]
        out = options.out / "runs" / folder.name
        run = seedbed.train(*settings, f"init.weights=hf:{name}", *_BRIEFLY, data=data, out=out)
        run.export(folder, "hf")


def array(x):
    if "zlib" not in x:
        return np.array(x["values"], x["dtype"]).reshape(x["shape"])
    content = zlib.decompress(base64.b64decode(x["zlib"]))
    return np.frombuffer(content, x["dtype"]).reshape(x["shape"]).copy()


def loaded(kind, folder):
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def of_timm(folder, raw, inputs):
    import timm

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return [{"logits": model(x)} for x in (inputs["pixel_values"], transform(raw)[None])]


def of_classifier(folder, raw, inputs):
    import transformers

    model = loaded(transformers.AutoModelForImageClassification, folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return [model(**x) for x in (inputs, processor(raw, return_tensors="pt"))]


def of_detector(folder, raw, inputs):
    import transformers

    model = loaded(transformers.AutoModelForObjectDetection, folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    results = []
    for each in (inputs, processor(raw, return_tensors="pt")):
        (found,) = processor.post_process_object_detection(model(**each), 0, [raw.size[::-1]])
        order = found["scores"].argsort(descending=True)
        results.append({name: x[order][None] for name, x in found.items()})
    return results


def of_language_model(folder, raw, inputs):
    import transformers

    model = loaded(transformers.AutoModelForCausalLM, folder)
    ids = [inputs["input_ids"]]
    if (folder / "tokenizer.json").exists():
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        ids.append(tokenizer(raw, return_tensors="pt")["input_ids"][:, :-1])
    return [{"last_logits": model(x).logits[:, -1]} for x in ids]


def differences(folder):
    import torch

    example = json.loads((folder / "seedbed.json").read_text())["example"]
    (raw,) = example["raw"]
    if isinstance(raw, dict):
        raw = Image.open(io.BytesIO(base64.b64decode(raw["png"])))
    ours = {name: array(x) for name, x in example["outputs"].items()}
    if "architecture" in json.loads((folder / "config.json").read_text()):
        library = of_timm
    elif "boxes" in ours:
        library = of_detector
    else:
        library = of_classifier if "logits" in ours else of_language_model
    with torch.no_grad():
        inputs = {name: torch.from_numpy(array(x)) for name, x in example["inputs"].items()}
        answers = library(folder, raw, inputs)
    if "boxes" in ours:  # The best few, in fractions of the image. The rest are all but tied.
        ours = {
            name: x[:, :3] / (max(raw.size) if name == "boxes" else 1) for name, x in ours.items()
        }
        answers = [
            {name: x[:, :3] / (max(raw.size) if name == "boxes" else 1) for name, x in each.items()}
            for each in answers
        ]
    return [
        max(np.abs(each[name].numpy() - x).max() for name, x in ours.items()) for each in answers
    ]


def compare(options):
    failures = 0
    for description in sorted(options.out.glob("*/seedbed.json")):
        prepared, *from_raw = differences(description.parent)
        print(f"{description.parent.name:48}", *(f"{x:.1e}" for x in (prepared, *from_raw)))
        failures += not prepared <= TOLERANCE
    sys.exit(bool(failures))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command, paths in ((write, ("out", "photos", "boxes", "text")), (compare, ("out",))):
        own = commands.add_parser(command.__name__)
        own.set_defaults(command=command)
        for name in paths:
            own.add_argument(name, type=Path)
        if command is write:
            own.add_argument("names", nargs="*")
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
