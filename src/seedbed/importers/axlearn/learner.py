"""`learner.*`: the optimizer, its schedule, its decay and the average."""

import re

from seedbed.config.pattern import Pattern
from seedbed.config.validation import validate
from seedbed.config.yaml_io import Document
from seedbed.importers.axlearn.parse import class_of, expect, items
from seedbed.importers.ledger import Ledger, Section
from seedbed.importers.reasons import LABEL
from seedbed.nn import Blueprint
from seedbed.tasks.classification import ClassificationConfig

_THEIR_WORDS = {"kernel": "weight", "shortcut": "downsample", "head": "classifier"}


def read_learner(root: Section) -> None:
    learner = root["learner"]
    expect(learner, "Learner")
    learner.inert("It only adds summaries.", "enable_per_variable_summaries")
    learner.inert("This model always has a loss.", "ignore_undefined_loss")
    _read_ema(learner["ema"])

    optimizer = learner["optimizer"]
    if class_of(optimizer) == "chain":
        expect(optimizer, "chain")
        *before, optimizer = [optimizer[x] for x in items(optimizer, "args")] or [optimizer]
        for clip in before[:1]:
            expect(clip, "clip_by_global_norm", target="optimizer.clip_global_norm")
            clip.copy("max_norm", "optimizer.clip_global_norm", float | None)
            clip.changed("eps", "Seedbed adds nothing to the norm.")
    _read_optimizer(optimizer)
    _read_schedule(optimizer["learning_rate"])
    if learner.stated("ignore_undefined_loss"):
        root.put("schedule.first_step", 1)
        note = "schedule.first_step: the AXLearn that writes ignore_undefined_loss counts from 1"
        root.ledger.assumed["the first update's step"] = 1, note


def upstream_path(path: str, has_v1_stem: bool = False) -> str:
    """AXLearn's name for one of the model's parameters."""
    if has_v1_stem:
        path = re.sub(r"(?<=stem/....)[1-4]", lambda m: f"1_{'abcd'[int(m[0]) - 1]}", path)
    words = _THEIR_WORDS | {"gate": "squeeze_excitation"}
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
        optimizer.only("mu_dtype", "jax.numpy.float32", None)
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
    if (default := scales.map("default_scale", target, float, 1.0)) != 1:
        rules.append((".*", default))
    theirs = _upstream_paths(scales.ledger) if rules else {}
    scales.put(target, [{"pattern": _our_pattern(x, theirs), "scale": scale} for x, scale in rules])


def _upstream_paths(ledger: Ledger) -> dict[str, str]:
    """By Seedbed's."""
    if ledger.mistakes:
        return {}
    places = {path[1:]: at for path, at in ledger.draft.places.items() if path[:1] == ("task",)}
    task = validate(
        Document(ledger.draft.tree["task"], {(): ledger.source} | places), ClassificationConfig
    )
    has_v1_stem = ledger.draft.tree["task"]["backbone"].get("stem") == "v1"
    paths = Blueprint(task.build().build_model).param_shapes
    return {path: upstream_path(path, has_v1_stem) for path in paths}


def _our_pattern(pattern: str, theirs: dict[str, str]) -> str:
    """The plainest pattern that selects the same tensors here."""
    selected = [path for path, their in theirs.items() if re.fullmatch(pattern, their)]
    renamed = pattern
    for ours, their in _THEIR_WORDS.items():
        renamed = renamed.replace(their, ours)
    for candidate in (pattern, renamed):
        if [path for path in theirs if re.fullmatch(candidate, path)] == selected:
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
    if (later := rate.map("decay_begin_step", "schedule.decay_start", int | None) or 0) > start:
        rate.put("schedule.decay_start", start := later)
    length = rate.map("max_step", "schedule.decay_length", int) - start
    rate.put("schedule.decay_length", length, "max_step")


def _read_ema(ema: Section) -> None:
    if not ema.stated("decay") or (
        ema.stated("decay") == [ema.key("decay")] and ema.get("decay") is None
    ):
        ema.inert("Without a decay, no average is kept.")
        return
    expect(ema, "param_ema")
    ema.put("ema", {"ramp": False, "starts_from": "zero"})
    if class_of(ema["decay"]):
        expect(ema["decay"], "ema_schedule")
        ema["decay"].copy("decay", "ema.decay", float, 0.9999)
        ema["decay"].copy("warmup_steps", "ema.mean_until", int, 1)
    else:
        ema.copy("decay", "ema.decay", float)
