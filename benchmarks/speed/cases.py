"""What is compared with what."""

from typing import NamedTuple


class Case(NamedTuple):
    shapes: tuple[dict, ...]
    """The arguments of every program. A case's result is that of its worst shape."""
    peers: tuple[str, ...]
    """As ENVIRONMENT:PROGRAM. The fastest counts."""
    target: float | None
    ours: str = "step"


ENVIRONMENTS = {
    "pytorch": ["torch==2.14.1 torchvision==0.29.1 timm transformers pycocotools onnxscript"],
    "garden": [
        "numpy<2.4 tensorflow-cpu==2.20.0 tensorflow-datasets gin-config pyyaml scipy pandas "
        "immutabledict importlib_resources pycocotools pillow<11.3 matplotlib tf_slim "
        "opencv-python-headless sentencepiece",
        "--no-deps tf-keras==2.20.1 tf-models-official==2.20.0 tensorflow-model-optimization "
        "tensorflow-hub",
    ],
    "trax": [
        "jax==0.4.21 jaxlib==0.4.21 numpy<2 scipy<1.12 gin-config absl-py funcsigs six psutil",
        "--no-deps trax==1.4.1",
    ],
}
"""Each line is one `pip install`."""

_PYTORCH = ("pytorch:eager", "pytorch:channels_last", "pytorch:compiled")
_WITHOUT_CONVOLUTIONS = ("pytorch:eager", "pytorch:compiled")
_GARDEN = ("garden:step",)


def _images(model: str, batch: int, side: int, **more: int) -> dict:
    return {"model": model, "batch": batch, "side": side, **more}


CASES = {
    "resnet50": Case((_images("resnet50", 8, 128), _images("resnet50", 16, 224)), _PYTORCH, 1.4),
    "resnet50_garden": Case((_images("resnet50_garden", 8, 128),), _GARDEN, 2),
    "darknet53": Case((_images("darknet53", 8, 128),), _GARDEN, 2),
    "retinanet": Case((_images("retinanet", 2, 256),), _GARDEN, 1.8),
    "vit": Case((_images("vit", 8, 224),), _WITHOUT_CONVOLUTIONS, 1.2),
    "convnext": Case((_images("convnext", 8, 160),), _PYTORCH, 1.2),
    "efficientnet": Case((_images("efficientnet", 16, 160),), _PYTORCH, 1.2),
    "maskrcnn": Case((_images("maskrcnn", 1, 256),), _GARDEN, 2),
    "resnet3d": Case((_images("resnet3d", 2, 112, frames=16),), _GARDEN, 2),
    "reformer": Case(({"model": "reformer", "batch": 1, "tokens": 3072},), ("trax:step",), 2),
    "gpt2": Case(
        ({"model": "gpt2", "batch": 2, "tokens": 256},),
        ("pytorch:gpt2", "pytorch:gpt2_compiled"),
        1.2,
    ),
    "dlrm": Case(({"model": "dlrm", "batch": 4096, "rows": 10**7},), _WITHOUT_CONVOLUTIONS, 2),
    "jpeg": Case(({"batch": 64, "side": 224},), ("garden:jpeg", "pytorch:jpeg"), 1.5, "jpeg"),
    "loop": Case(({"steps": 10},), ("seedbed:bare_steps",), 0.92, "loop"),
    "generate": Case(
        ({"name": "distilbert/distilgpt2", "prompt": "Once upon a time", "tokens": 64},),
        ("pytorch:generate", "pytorch:generate_compiled"),
        1.5,
        "generate",
    ),
    "predict": Case(
        ({"name": "timm/resnet18.a1_in1k", "calls": 16},),
        ("pytorch:predict", "pytorch:predict_compiled"),
        1.2,
        "predict",
    ),
}
