"""Writes reference/detr.json and reference/hub/detr/. It needs torch, timm and transformers."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessorPil

FOLDER = Path(__file__).parent / "reference"
TINY = FOLDER / "hub" / "detr"
PUBLISHED = "facebook/detr-resnet-50"
EXTENTS = [(37, 50), (22, 29), (30, 50)]
OBJECTS = [  # Labels, and boxes as the centre's x and y, the width and the height.
    ([1, 3, 3], [[0.3, 0.4, 0.2, 0.5], [0.7, 0.6, 0.4, 0.3], [0.5, 0.2, 0.6, 0.1]]),
    ([4], [[0.55, 0.45, 0.7, 0.8]]),
    ([], []),
]


def photo(height, width):
    """Smooth colours under noise. The tests draw the same."""
    rng = np.random.default_rng(0)
    blocks = np.kron(rng.integers(0, 200, (10, 10, 3)), np.ones((40, 40, 1), int))[:height, :width]
    return Image.fromarray((blocks + rng.integers(0, 56, blocks.shape)).astype(np.uint8))


def rounded(tensor):
    return tensor.detach().double().numpy().round(5).tolist()


def write_tiny_model():
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 12}
    config = DetrConfig(
        backbone_config=backbone,
        d_model=8,
        num_queries=6,
        dropout=0.0,
        id2label=dict(enumerate(["N/A", "cat", "N/A", "Sea lion", "dog"])),
        **{f"{part}_{key}": x for part in ("encoder", "decoder") for key, x in sizes.items()},
    )
    model = DetrForObjectDetection(config)
    # Norms and biases start as constants, which would hide a mix-up among them.
    for name, tensor in model.state_dict().items():
        noise = torch.rand_like(tensor) if "var" in name else torch.randn_like(tensor)
        tensor += (1.5 if "query_position" in name else 0.3) * noise
    model.save_pretrained(TINY)
    DetrImageProcessorPil(size={"shortest_edge": 35, "longest_edge": 60}).save_pretrained(TINY)


def answer(name, image):
    """The outputs for an image, through the model's own preprocessing and postprocessing."""
    processor = DetrImageProcessorPil.from_pretrained(name)
    with torch.no_grad():
        model = DetrForObjectDetection.from_pretrained(name).eval()
        outputs = model(**processor(image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
    return {
        "logits": rounded(outputs.logits[0, :10]),
        "centred": rounded(outputs.pred_boxes[0]),
        **{key: rounded(x) for key, x in found.items()},
    }


def training(norm_between_layers):
    """The loss terms of a padded batch. It also writes the gradients."""
    model = DetrForObjectDetection.from_pretrained(TINY, auxiliary_loss=norm_between_layers)
    model.train().requires_grad_(True)
    pixels = torch.tensor(np.random.default_rng(0).normal(size=(3, 37, 50, 3))).float()
    mask = torch.zeros(3, 37, 50, dtype=torch.long)
    for row, (height, width) in zip(mask, EXTENTS, strict=True):
        row[:height, :width] = 1
    pixels = (pixels * mask[..., None]).permute(0, 3, 1, 2)
    labels = [
        {"class_labels": torch.tensor(x, dtype=torch.long), "boxes": torch.tensor(y).reshape(-1, 4)}
        for x, y in OBJECTS
    ]
    if norm_between_layers:
        outputs = model(pixels, mask, labels=labels)
        loss, terms = outputs.loss, outputs.loss_dict
    else:  # The original DETR's auxiliary outputs, which leave the next layer's input alone.
        states = []
        for layer in model.model.decoder.layers:
            layer.register_forward_hook(lambda _, __, state: states.append(state))
        outputs = model(pixels, mask)
        normed = model.model.decoder.layernorm(torch.stack(states))
        earlier = model.class_labels_classifier(normed), model.bbox_predictor(normed).sigmoid()
        model.config.auxiliary_loss = True
        loss, terms, _ = model.loss_function(
            outputs.logits, labels, "cpu", outputs.pred_boxes, model.config, *earlier
        )
    loss.backward()
    name = "transformers" if norm_between_layers else "original"
    gradients = {name: x.grad.contiguous() for name, x in model.named_parameters()}
    save_file(gradients, FOLDER / "hub" / f"detr_gradients_{name}.safetensors")
    return {"loss": rounded(loss), **{key: rounded(x) for key, x in terms.items()}}


torch.manual_seed(0)
write_tiny_model()
reference = {
    "source": {module.__name__: str(module.__version__) for module in (torch, transformers)},
    "extents": EXTENTS,
    "objects": OBJECTS,
    "tiny": {
        f"{h}x{w}": answer(str(TINY), photo(h, w)) for h, w in ((57, 90), (130, 47), (20, 21))
    },
    "training": {"transformers": training(True), "original": training(False)},
    "published": answer(PUBLISHED, photo(301, 400)),
}
(FOLDER / "detr.json").write_text(json.dumps(reference, separators=(",", ":")) + "\n")
