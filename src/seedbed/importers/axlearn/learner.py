"""Reads `learner.*`: the optimizer, its clipping and weight decay, and the moving average."""

import pydantic

from seedbed.importers.axlearn.layers import FLOAT32
from seedbed.importers.axlearn.names import has_fused_projections
from seedbed.importers.axlearn.scales import read_scales
from seedbed.importers.axlearn.schedules import read_schedule
from seedbed.importers.axlearn.sections import class_of, expect, items
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import ONLY_SUMMARIES

_DECAY = "optimizer.weight_decay"
_RECENT_KEYS = (
    "learner.ignore_undefined_loss",
    "model.decoder.transformer.layer.self_attention.attention.kv_cache",
)


def read_learner(root: Section) -> None:
    """Translates the optimizer, its schedule and the moving average of the weights."""
    learner = root["learner"]
    expect(learner, "Learner")
    learner.inert(ONLY_SUMMARIES, "enable_per_variable_summaries")
    _read_ema(learner["ema"])

    optimizer = _read_clipping(learner["optimizer"])
    readers = {
        "sgd_optimizer": _read_sgd,
        "adamw_optimizer": _read_adamw,
        "adamw_decoupled_optimizer": _read_decoupled_adamw,
        "adastar_optimizer": _read_adastar,
        "adafactor_optimizer": _read_adafactor,
    }
    kind = expect(optimizer, *readers, target="optimizer.type")
    if class_of(optimizer) in (kind, ""):
        read_scales(optimizer, has_decay=readers[kind](optimizer) != 0)
    else:
        optimizer.unsupported("", f"Seedbed does not read the optimizer {class_of(optimizer)}.")

    if learner.get("ignore_undefined_loss", bool, False):
        note = "Seedbed treats a loss that is not finite as a divergence: see recovery.max_retries."
        learner.changed("ignore_undefined_loss", note)
    else:
        learner.inert("Seedbed stops at a loss that is not finite, too.", "ignore_undefined_loss")
    _count_steps(root)


def _count_steps(root: Section) -> None:
    """AXLearn has counted its updates from 1 since May 2025, which no key of a config states."""
    if sign := next(filter(root.stated, _RECENT_KEYS), None):
        root.put("schedule.first_step", 1)
        note = f"schedule.first_step: AXLearn versions with {sign.rpartition('.')[2]} count from 1"
        root.ledger.assumed["the first update's step"] = 1, note
        if class_of(root["learner.ema.decay"]) == "ema_schedule":
            note = "It is ema.mean_until. This AXLearn counts the initial zeros into that mean."
            root.changed("learner.ema.decay.warmup_steps", note)


def _read_clipping(optimizer: Section) -> Section:
    """Translates the clipping that comes before an optimizer, and returns that optimizer."""
    target = "optimizer.clip_global_norm"
    if class_of(optimizer) == "skip_and_clip_by_global_norm":
        clip, optimizer = optimizer, optimizer["inner"]
        expect(clip, "skip_and_clip_by_global_norm", target=target)
        if class_of(clip["drop_norm"]):
            clip.unsupported("drop_norm", "Seedbed skips updates only above a fixed norm.")
        elif clip.copy("drop_norm", "optimizer.skip_above_norm", float | None):
            note = "It is optimizer.skip_above_norm. The schedule does not wait for a skipped step."
            clip.changed("drop_norm", note)
    elif class_of(optimizer) == "chain":
        expect(optimizer, "chain")
        *before, optimizer = [optimizer[item] for item in items(optimizer, "args")] or [optimizer]
        if not before:
            return optimizer
        clip = before[0]
        expect(clip, "clip_by_global_norm", target=target)
        clip.require("drop_norm", None, feature="update with gradients that were set to zero")
    else:
        return optimizer
    clip.copy("max_norm", target, float | None)
    clip.changed("eps", "Seedbed adds no epsilon to the gradient norm.")
    return optimizer


# Each of these readers returns the rate of the weight decay.


def _read_sgd(optimizer: Section) -> float:
    optimizer.put("optimizer.type", "sgd")
    optimizer.copy("momentum", "optimizer.momentum", float, 0.0)
    decay: float = optimizer.copy("weight_decay", _DECAY, float, 0.0)
    if not decay:
        optimizer.inert("weight_decay is 0.", "decouple_weight_decay")
    elif optimizer.map("decouple_weight_decay", "optimizer.decay_mode", bool):
        optimizer.put("optimizer.decay_mode", "decoupled")
    read_schedule(optimizer["learning_rate"])
    return decay


def _read_adamw(optimizer: Section) -> float:
    _read_adam(optimizer)
    read_schedule(optimizer["learning_rate"])
    decay: float = optimizer.copy("weight_decay", _DECAY, float, 0.0)
    return decay


def _read_decoupled_adamw(optimizer: Section) -> float:
    _read_adam(optimizer)
    return _read_independent_decay(optimizer)


def _read_adam(optimizer: Section) -> None:
    optimizer.put("optimizer.type", "adamw")
    for name, ours in {"b1": "beta1", "b2": "beta2", "eps": "epsilon"}.items():
        optimizer.copy(name, f"optimizer.{ours}", float)
    optimizer.require("mu_dtype", FLOAT32, None)


def _read_adastar(optimizer: Section) -> float:
    optimizer.put("optimizer.type", "adastar")
    optimizer.inert(ONLY_SUMMARIES, "verbosity")
    optimizer.copy("eps", "optimizer.epsilon", float)
    optimizer.copy("eps_square", "optimizer.square_epsilon", float)
    clips = optimizer.copy("raw_update_clipping_threshold", "optimizer.clip_rms", float | None)
    if clips and has_fused_projections(optimizer.ledger):
        optimizer.put("optimizer.clip_together", "(query|key|value)(?=/)")
    corrected = []
    for name, average, setting in (
        ("gradient", "gradients", "beta1"),
        ("gradient_square", "squares", "beta2"),
        ("update", "updates", "momentum"),
    ):
        target, debias = f"optimizer.{setting}", f"{name}_ema_debias"
        decay = optimizer.map(f"{name}_ema_decay", target, float | None)
        optimizer.put(target, decay or 0, f"{name}_ema_decay")
        if not decay:
            optimizer.inert(f"{name}_ema_decay is not set.", debias)
        elif optimizer.map(debias, "optimizer.bias_corrected", bool | None):
            corrected.append(average)
    optimizer.put("optimizer.bias_corrected", corrected)
    return _read_independent_decay(optimizer)


def _read_independent_decay(optimizer: Section) -> float:
    """Reads a rate and a decay that one schedule multiplies, and neither of which scales the other.

    Seedbed's decoupled decay is multiplied by the learning rate, so it is divided by that here.
    """
    rate = optimizer.map("learning_rate", "schedule.learning_rate", pydantic.PositiveFloat)
    read_schedule(optimizer["update_schedule"], factor=rate)
    decay: float = optimizer.map("weight_decay", _DECAY, float, 0.0) / rate
    optimizer.put(_DECAY, decay, "weight_decay")
    return decay


def _read_adafactor(optimizer: Section) -> float:
    optimizer.put("optimizer.type", "adafactor")
    read_schedule(optimizer["learning_rate"])
    optimizer.put(
        "optimizer.momentum", optimizer.map("b1", "optimizer.momentum", float | None) or 0
    )
    if class_of(optimizer["b2"]):
        expect(optimizer["b2"], "adafactor_decay_rate")
        optimizer.copy("b2.c", "optimizer.decay_exponent", float, 0.8)
        optimizer.require("b2.step_offset", 0)
    else:
        optimizer.unsupported("b2", "Seedbed's Adafactor always follows adafactor_decay_rate.")
    optimizer.copy("eps", "optimizer.epsilon", float, 1e-30)
    optimizer.require("dtype_momentum", FLOAT32)
    optimizer.require("apply_scale_by_trust_ratio", False, feature="trust ratio in Adafactor")
    clips = optimizer.copy("clipping_threshold", "optimizer.clip_rms", float | None)
    scales = optimizer.map("multiply_by_parameter_scale", "optimizer.min_scale", bool)
    optimizer.put("optimizer.min_scale", 1e-3 if scales else None)
    if has_fused_projections(optimizer.ledger):
        note = "Seedbed measures the query, key and value kernels apart, and AXLearn as one array."
        for name, is_on in {
            "clipping_threshold": clips,
            "multiply_by_parameter_scale": scales,
        }.items():
            if is_on:
                optimizer.changed(name, note)
    if optimizer.copy("factored", "optimizer.factored", bool, True):
        optimizer.changed(
            "factored",
            "Seedbed factors every matrix whole. AXLearn factors attention by head, and leaves "
            "the embeddings unfactored.",
        )

    decay: float = optimizer.map("weight_decay", _DECAY, float | None) or 0
    optimizer.put(_DECAY, decay, "weight_decay")
    exponent = "weight_decay_scale_by_learning_rate_exponent"
    if decay:
        modes = {1: "decoupled", 0: "constant"}
        optimizer.copy_choice(exponent, "optimizer.decay_mode", modes)
    else:
        optimizer.inert("weight_decay is 0.", exponent)
    return decay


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
