"""Parses a preprocessing string, such as `decode|resize(384)|value_range(-1, 1)`."""

import ast
import dataclasses
import reprlib
import warnings
from typing import Any

from seedbed.importers.augmentation import INCEPTION_CROP

_MAX_LENGTH = 2000
_IMAGE = {"key": "image", "key_result": None}
_RANDOM = {**_IMAGE, "rng_key": "rng"}
_INCEPTION = {"resize_size": None, "area_min": 5, "area_max": 100, **_RANDOM}
_PARAMETERS: dict[str, dict[str, Any]] = {
    "decode": {"channels": 3, **_IMAGE},
    "resize": {"resize_size": None, **_IMAGE},
    "resize_small": {"smaller_size": None, **_IMAGE},
    "inception_crop": _INCEPTION,
    "decode_jpeg_and_inception_crop": _INCEPTION,
    "random_crop": {"crop_size": None, **_RANDOM},
    "central_crop": {"crop_size": None, **_IMAGE},
    "flip_lr": _RANDOM,
    "value_range": {
        "vmin": -1,
        "vmax": 1,
        "in_min": 0,
        "in_max": 255,
        "clip_values": False,
        **_IMAGE,
    },
    "onehot": {
        "depth": None,
        "multi": True,
        "on": 1,
        "off": 0,
        "key": "labels",
        "key_result": None,
    },
    "keep": {"keys": None},
}
"""Upstream's operations, each with its parameters in order and their defaults."""


class PipelineError(Exception):
    """A string cannot be translated. The message is the note for its key."""


@dataclasses.dataclass
class Pipeline:
    """What a preprocessing string does to an example, in Seedbed's terms."""

    transforms: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    size: tuple[int, int] | None = None
    """The height and width after the transforms."""
    mean: list[float] = dataclasses.field(default_factory=lambda: [0.0] * 3)
    std: list[float] = dataclasses.field(default_factory=lambda: [1 / 255] * 3)
    label_key: str = "label"
    depth: int | None = None
    """The length of the one-hot labels, if the string makes them."""
    on: float = 1.0
    off: float = 0.0


def parse_pipeline(text: str) -> Pipeline:
    """Translates a string, or raises a `PipelineError` that names the operation at fault."""
    if len(text) > _MAX_LENGTH:
        raise PipelineError(f"It is longer than the limit of {_MAX_LENGTH:,} characters.")
    pipeline = Pipeline()
    geometry = []
    is_rescaled = False
    for written in filter(None, map(str.strip, text.split("|"))):
        name, arguments = _operation(written)
        try:
            if name == "value_range" and not is_rescaled:
                _rescale(pipeline, **arguments)
                is_rescaled = True
            elif name == "onehot" and pipeline.depth is None:
                _label(pipeline, **arguments)
            elif name == "decode":
                _check(arguments["channels"] == 3)
            elif name != "keep":
                geometry.append((name, arguments))
        except (ArithmeticError, TypeError, ValueError):
            raise PipelineError(f"Seedbed cannot translate {reprlib.repr(written)}.") from None
    if all(name == "flip_lr" for name, _ in geometry):
        raise PipelineError("It gives the images no size. Add one, such as resize(224).")
    try:
        _reshape(pipeline, geometry)
    except (ArithmeticError, TypeError, ValueError):
        steps = "|".join(name for name, _ in geometry)
        raise PipelineError(f"Seedbed cannot translate {steps} with these sizes.") from None
    return pipeline


def _operation(written: str) -> tuple[str, dict[str, Any]]:
    """Returns an operation's name and all its arguments, but for those that name the image."""
    try:
        with warnings.catch_warnings(action="ignore"):
            call = ast.parse(written if "(" in written else f"{written}()", mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError(written)
        positional = [ast.literal_eval(each) for each in call.args]
        named = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError, OverflowError):
        raise PipelineError(f"{reprlib.repr(written)} is not NAME or NAME(VALUES).") from None
    name = call.func.id
    if name not in _PARAMETERS:
        raise PipelineError(f"Seedbed has no {name}. It supports: {', '.join(_PARAMETERS)}.")
    defaults = _PARAMETERS[name]
    if len(positional) > len(defaults) or named.keys() - defaults.keys():
        raise PipelineError(f"The arguments of {name} are {', '.join(defaults)}.")
    arguments = defaults | dict(zip(defaults, positional, strict=False)) | named
    if name != "onehot":
        for key, default in _RANDOM.items():
            if arguments.pop(key, default) not in (default, "image"):
                raise PipelineError(f"Seedbed applies {name} only to the feature named image.")
    return name, arguments


def _check(condition: bool) -> None:
    if not condition:
        raise ValueError


def _rescale(
    pipeline: Pipeline, vmin: float, vmax: float, in_min: Any, in_max: Any, clip_values: bool
) -> None:
    lows, highs = (x if isinstance(x, list | tuple) else [x] * 3 for x in (in_min, in_max))
    _check(len(lows) == 3)
    _check(not clip_values or (max(lows) <= 0 and min(highs) >= 255))
    spans = [(high - low) / (vmax - vmin) for low, high in zip(lows, highs, strict=True)]
    pipeline.std = [float(span / 255) for span in spans]
    pipeline.mean = [float((low - vmin * x) / 255) for low, x in zip(lows, spans, strict=True)]


def _label(
    pipeline: Pipeline, depth: int, multi: bool, on: float, off: float, key: str, key_result: Any
) -> None:
    _check(isinstance(key, str) and (key_result or key) == "labels")
    _check(bool(multi) or key != "labels")
    pipeline.label_key, pipeline.depth = key, _whole(depth)
    pipeline.on, pipeline.off = float(on), float(off)


def _whole(number: Any) -> int:
    _check(type(number) is int and 0 < number < 2**31)
    return int(number)


def _size(written: Any) -> tuple[int, int]:
    height, width = written if isinstance(written, list | tuple) else (written, written)
    return _whole(height), _whole(width)


def _reshape(pipeline: Pipeline, steps: list[tuple[str, dict[str, Any]]]) -> None:
    """Translates the crops and resizes. Seedbed's end at the model's size, so only one may."""
    flips = [{"type": "flip"} for name, _ in steps if name == "flip_lr"]
    match [step for step in steps if step[0] != "flip_lr"]:
        case [("resize", resize)]:
            pipeline.size = _size(resize["resize_size"])
        case [("inception_crop" | "decode_jpeg_and_inception_crop", crop), *rest] if not rest or (
            [name for name, _ in rest] == ["resize"] and crop["resize_size"] is None
        ):
            pipeline.size = _size((rest[0][1] if rest else crop)["resize_size"])
            area = [float(crop["area_min"] / 100), float(crop["area_max"] / 100)]
            pipeline.transforms.append(INCEPTION_CROP | {"area": area})
        case [("resize" | "resize_small" as how, resize), ("central_crop" | "random_crop", crop)]:
            pipeline.size = _size(crop["crop_size"])
            resized = _size(resize["resize_size" if how == "resize" else "smaller_size"])
            fraction = pipeline.size[0] / resized[0]
            _check(fraction <= 1 and fraction == pipeline.size[1] / resized[1])
            is_random = any(name == "random_crop" for name, _ in steps)
            pipeline.transforms.append(
                {
                    "type": "scale_and_crop",
                    "fraction": fraction,
                    "keep_aspect": how == "resize_small",
                    "position": "random" if is_random else "centre",
                }
            )
        case _:
            raise ValueError
    pipeline.transforms += flips
