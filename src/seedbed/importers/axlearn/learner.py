"""Reads `learner.*`: the optimizer, the learning-rate schedule, weight decay and the EMA."""

import re

from seedbed.config.pattern import Pattern
from seedbed.config.validation import validate
from seedbed.config.yaml_io import Document
from seedbed.importers.axlearn.parse import class_of, expect, items
from seedbed.importers.ledger import Ledger, Section
from seedbed.importers.reasons import LABEL
from seedbed.nn import Blueprint
from seedbed.tasks.classification import ClassificationConfig

_UPSTREAM_NAMES = {"kernel": "weight", "shortcut": "downsample", "head": "classifier"}


def read_learner(root: Section) -> None:
    """Translates the optimizer, its schedule and the moving average of the weights."""
    learner = root["learner"]
    expect(learner, "Learner")
    learner.inert("It only adds summaries.", "enable_per_variable_summaries")
    learner.inert("This model always has a loss.", "ignore_undefined_loss")
    _read_ema(learner["ema"])

    optimizer = learner["optimizer"]
    if class_of(optimizer) == "chain":
        expect(optimizer, "chain")
        *before, optimizer = [optimizer[item] for item in items(optimizer, "args")] or [optimizer]
        if before:
            clip = before[0]
            expect(clip, "clip_by_global_norm", target="optimizer.clip_global_norm")
            clip.copy("max_norm", "optimizer.clip_global_norm", float | None)
            clip.changed("eps", "Seedbed adds no epsilon to the gradient norm.")
    _read_optimizer(optimizer)
    _read_schedule(optimizer["learning_rate"])
    if learner.stated("ignore_undefined_loss"):
        root.put("schedule.first_step", 1)
        note = "schedule.first_step: AXLearn versions with ignore_undefined_loss count from 1"
        root.ledger.assumed["the first update's step"] = 1, note


def upstream_path(path: str, has_v1_stem: bool = False) -> str:
    """Returns AXLearn's name for the parameter at a Seedbed path."""
    if has_v1_stem:
        path = re.sub(r"(?<=stem/....)[1-4]", lambda match: f"1_{'abcd'[int(match[0]) - 1]}", path)
    words = _UPSTREAM_NAMES | {"gate": "squeeze_excitation"}
    return "/".join(words.get(part, part) for part in path.split("/"))


def _read_optimizer(optimizer: Section) -> None:
    kind = expect(optimizer, "sgd_optimizer", "adamw_optimizer", target="optimizer.type")
    optimizer.put("optimizer.type", kind.removesuffix("_optimizer"))
    decay = optimizer.copy("weight_decay", "optimizer.weight_decay", float, 0.0)
    if kind == "sgd_optimizer":
        optimizer.copy("momentum", "optimizer.momentum", float, 0.0)
        if optimizer.map("decouple_weight_decay", "optimizer.decay_mode", bool) and decay:
            optimizer.put("optimizer.decay_mode", "decoupled")
    else:
        for name, ours in {"b1": "beta1", "b2": "beta2", "eps": "epsilon"}.items():
            optimizer.copy(name, f"optimizer.{ours}", float)
        optimizer.require("mu_dtype", "jax.numpy.float32", None)
    scales = optimizer["weight_decay_per_param_scale"]
    if not decay:
        optimizer.inert(
            "weight_decay is 0.", "decouple_weight_decay", "weight_decay_per_param_scale"
        )
    elif scales.stated():
        _read_decay_scales(scales)


def _read_decay_scales(scales: Section) -> None:
    target = "optimizer.decay_scales"
    expect(scales, "per_param_scale_by_path")
    scales.inert(LABEL, "description")
    rules = [
        (scales.map(f"{rule}[0]", target, Pattern), scales.map(f"{rule}[1]", target, float))
        for rule in items(scales, "scale_by_path")
    ]
    default = scales.map("default_scale", target, float, 1.0)
    if default != 1:
        rules.append((".*", default))
    upstream_paths = _upstream_paths(scales.ledger) if rules else {}
    translated = [
        {"pattern": _our_pattern(pattern, upstream_paths), "scale": scale}
        for pattern, scale in rules
    ]
    scales.put(target, translated)


def _upstream_paths(ledger: Ledger) -> dict[str, str]:
    """Returns AXLearn's name for each of the model's parameters, keyed by Seedbed's path."""
    if ledger.errors:
        return {}
    places = {
        path[1:]: place for path, place in ledger.draft.places.items() if path[:1] == ("task",)
    }
    task = validate(
        Document(ledger.draft.tree["task"], {(): ledger.source} | places), ClassificationConfig
    )
    has_v1_stem = ledger.draft.tree["task"]["backbone"].get("stem") == "v1"
    paths = Blueprint(task.build().build_model).param_shapes
    return {path: upstream_path(path, has_v1_stem) for path in paths}


def _our_pattern(pattern: str, upstream_paths: dict[str, str]) -> str:
    """Returns the simplest pattern that selects the same parameters under Seedbed's names."""
    selected = [
        path for path, upstream in upstream_paths.items() if re.fullmatch(pattern, upstream)
    ]
    renamed = pattern
    for ours, upstream in _UPSTREAM_NAMES.items():
        renamed = renamed.replace(upstream, ours)
    for candidate in (pattern, renamed):
        if [path for path in upstream_paths if re.fullmatch(candidate, path)] == selected:
            return candidate
    return "|".join(selected)


def _read_schedule(rate: Section) -> None:
    if rate.stated() in ([], [rate.prefix]):
        rate.put("schedule.type", "constant")
        rate.copy("", "schedule.learning_rate", float)
        return
    expect(rate, "cosine_with_linear_warmup", target="schedule.type")
    rate.put("schedule.type", "cosine")
    if class_of(rate) != "cosine_with_linear_warmup":
        rate.unsupported("", f"Seedbed does not read the schedule {class_of(rate)}.")
        return
    rate.copy("peak_lr", "schedule.learning_rate", float)
    rate.copy("begin_value", "schedule.warmup_from", float, 0.0)
    rate.copy("alpha", "schedule.final_factor", float, 0.0)
    start = rate.copy("warmup_steps", "schedule.warmup", int, 500)
    decay_start = rate.map("decay_begin_step", "schedule.decay_start", int | None) or 0
    if decay_start > start:
        start = decay_start
        rate.put("schedule.decay_start", start)
    length = rate.map("max_step", "schedule.decay_length", int) - start
    rate.put("schedule.decay_length", length, "max_step")


def _read_ema(ema: Section) -> None:
    decay_keys = ema.stated("decay")
    if not decay_keys or (decay_keys == [ema.key("decay")] and ema.get("decay") is None):
        ema.inert("No moving average is kept, because decay is not set.")
        return
    expect(ema, "param_ema")
    ema.put("ema", {"ramp": False, "starts_from": "zero"})
    if class_of(ema["decay"]):
        expect(ema["decay"], "ema_schedule")
        ema["decay"].copy("decay", "ema.decay", float, 0.9999)
        ema["decay"].copy("warmup_steps", "ema.mean_until", int, 1)
    else:
        ema.copy("decay", "ema.decay", float)
