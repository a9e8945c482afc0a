"""Reads `trainer.optimizer_config.optimizer` and `trainer.optimizer_config.ema`."""

from collections.abc import Callable
from typing import Any

from seedbed.config.pattern import Pattern
from seedbed.importers.garden.parse import selected_type
from seedbed.importers.garden.variables import patterns_for, selected_by
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import LABEL, TF_RUNTIME

_UNSUPPORTED_TYPES = "slide adafactor adafactor_keras ema"
_CLIPS = {
    "clipvalue": "clip_value",
    "clipnorm": "clip_tensor_norm",
    "global_clipnorm": "clip_global_norm",
}


def read_optimizer(root: Section) -> None:
    """Translates the optimizer, its gradient clipping and the moving average of the weights."""
    config = root["trainer.optimizer_config"]
    _read_ema(config["ema"])
    kind = selected_type(config["optimizer"], "optimizer.type", list(_READERS), _UNSUPPORTED_TYPES)
    optimizer = config["optimizer"][kind]
    optimizer.inert(LABEL, "name")
    optimizer.put("optimizer.type", kind.removesuffix("_experimental"))
    for name, ours in _CLIPS.items():
        optimizer.copy(name, f"optimizer.{ours}", float | None)
    _READERS[kind](optimizer)
    config.require("type", None)
    _read_task_keys(root["task"], optimizer, kind)


def _read_task_keys(task: Section, optimizer: Section, kind: str) -> None:
    """Reads the optimizer settings that upstream keeps under `task`."""
    ledger = task.ledger
    # Release 2.4 and the YOLO fork clip. The later tasks that have the key ignore it.
    is_yolo_fork = task.key("load_darknet_weights") in ledger.defaults
    is_ignored = task.key("gradient_clip_norm") in ledger.defaults and not is_yolo_fork
    read = task.ignored_upstream if is_ignored else task.map
    limit = read("gradient_clip_norm", "optimizer.clip_global_norm", float | None, 0.0) or 0
    if limit > 0:
        _limit_global_norm(optimizer, limit)
    if task.key("smart_bias_lr") in ledger.defaults:
        if kind == "sgd_torch" and ledger.draft.tree.get("schedule", {}).get("warmup"):
            task.copy("smart_bias_lr", "optimizer.bias_rate_from", float)
        else:
            task.inert("It only affects sgd_torch with a warm-up.", "smart_bias_lr")


def _sgd(optimizer: Section) -> None:
    if optimizer.copy("momentum", "optimizer.momentum", float, 0.0):
        optimizer.copy("nesterov", "optimizer.nesterov", bool, False)
        optimizer.put("optimizer.rate_in_momentum", True)
    else:
        optimizer.inert("There is no momentum.", "nesterov")
    optimizer.copy("decay", "schedule.time_decay", float, 0.0)


def _sgd_torch(optimizer: Section) -> None:
    optimizer.copy("momentum", "optimizer.momentum", float, 0.9)
    optimizer.copy("nesterov", "optimizer.nesterov", bool, False)
    if optimizer.copy("warmup_steps", "optimizer.momentum_warmup", int, 0):
        optimizer.copy("momentum_start", "optimizer.momentum_from", float, 0.0)
    else:
        optimizer.inert("warmup_steps is 0.", "momentum_start")
    if optimizer.copy("weight_decay", "optimizer.weight_decay", float, 0.0):
        optimizer.put("optimizer.decay_scales", [{"pattern": ".*/(scale|bias)", "scale": 0}])
    optimizer.require("decay", 0)
    optimizer.require("weight_keys", ["kernel", "weight"])
    optimizer.require("bias_keys", ["bias", "beta"])


def _moments(optimizer: Section, epsilon: float) -> None:
    optimizer.copy("beta_1", "optimizer.beta1", float, 0.9)
    optimizer.copy("beta_2", "optimizer.beta2", float, 0.999)
    optimizer.copy("epsilon", "optimizer.epsilon", float, epsilon)


def _adam(optimizer: Section) -> None:
    _moments(optimizer, 1e-7)
    optimizer.put("optimizer.epsilon_before_correction", True)
    optimizer.require("amsgrad", False, feature="AMSGrad")


def _adamw(optimizer: Section) -> None:
    _adam(optimizer)
    name = "include_in_weight_decay"
    if isinstance(optimizer.get(name), str) and optimizer.get("weight_decay_rate", float, 0.0):
        _read_string_inclusion(optimizer, name)
    else:
        _read_decay(optimizer, name)
    if limit := optimizer.map("gradient_clip_norm", "optimizer.clip_global_norm", float, 1.0):
        _limit_global_norm(optimizer, limit)


def _sgd_experimental(optimizer: Section) -> None:
    _sgd(optimizer)
    optimizer.inert(TF_RUNTIME, "jit_compile")


def _adam_experimental(optimizer: Section) -> None:
    _adam(optimizer)
    optimizer.inert(TF_RUNTIME, "jit_compile")


def _adamw_experimental(optimizer: Section) -> None:
    _adam_experimental(optimizer)
    optimizer.copy("weight_decay", "optimizer.weight_decay", float, 0.0)
    optimizer.copy("global_clipnorm", "optimizer.clip_global_norm", float | None, 1.0)


def _rmsprop(optimizer: Section) -> None:
    optimizer.copy("rho", "optimizer.rho", float, 0.9)
    optimizer.copy("epsilon", "optimizer.epsilon", float, 1e-7)
    optimizer.copy("centered", "optimizer.centered", bool, False)
    momentum = optimizer.copy("momentum", "optimizer.momentum", float, 0.0)
    optimizer.put("optimizer.epsilon_in_root", momentum > 0)


def _adagrad(optimizer: Section) -> None:
    optimizer.copy("initial_accumulator_value", "optimizer.initial_accumulator", float, 0.1)
    optimizer.copy("epsilon", "optimizer.epsilon", float, 1e-7)


def _lars(optimizer: Section) -> None:
    optimizer.copy("momentum", "optimizer.momentum", float, 0.9)
    optimizer.copy("nesterov", "optimizer.nesterov", bool, False)
    optimizer.copy("eeta", "optimizer.trust", float, 0.001)
    optimizer.copy("classic_momentum", "optimizer.rate_in_momentum", bool, True)
    _read_decay(optimizer)
    _read_unadapted(optimizer)


def _lamb(optimizer: Section) -> None:
    _moments(optimizer, 1e-6)
    _read_decay(optimizer)
    _read_unadapted(optimizer)


def _read_decay(optimizer: Section, *inclusion_keys: str) -> None:
    """Reads the weight decay. Parameters that match an inclusion key decay even if excluded."""
    if not optimizer.copy("weight_decay_rate", "optimizer.weight_decay", float, 0.0):
        optimizer.inert("weight_decay_rate is 0.", "exclude_from_weight_decay", *inclusion_keys)
        return
    target = "optimizer.decay_scales"
    included: set[str] = set()
    for name in inclusion_keys:
        included.update(patterns_for(optimizer, name, target))
    excluded = patterns_for(optimizer, "exclude_from_weight_decay", target)
    rules = [{"pattern": pattern, "scale": 0} for pattern in excluded if pattern not in included]
    optimizer.put(target, rules)


def _read_string_inclusion(optimizer: Section, name: str) -> None:
    """Reads an `include_in_weight_decay` that is a string instead of a list.

    Upstream's ViT configs do this, and upstream then treats each character as a pattern.
    """
    pattern = optimizer.get(name, Pattern)
    target = "optimizer.decay_scales"
    if "." not in pattern:
        optimizer.unsupported(name, "Upstream reads each character as a pattern. Write a list.")
    optimizer.copy("weight_decay_rate", "optimizer.weight_decay", float)
    ignored = "Upstream reads each character as a pattern, and so decays every parameter."
    if optimizer.ledger.as_upstream:
        optimizer.inert(ignored, name, "exclude_from_weight_decay")
        return
    included = selected_by([pattern], optimizer, name)
    excluded = patterns_for(optimizer, "exclude_from_weight_decay", target) or [".*"]
    rules = [{"pattern": each, "scale": 1} for each in included]
    rules += [{"pattern": each, "scale": 0} for each in excluded if each not in included]
    optimizer.put(target, rules)
    optimizer.changed(name, f"{ignored} Seedbed treats the string as one pattern, in {target}.")


def _read_unadapted(optimizer: Section) -> None:
    """Reads the parameters that skip layer adaptation, by default those that skip weight decay."""
    name = "exclude_from_layer_adaptation"
    target = "optimizer.unadapted"
    patterns = patterns_for(optimizer, name, target)
    if not optimizer.get(name):
        patterns = patterns_for(optimizer, "exclude_from_weight_decay", target)
    optimizer.put(target, patterns)


def _limit_global_norm(optimizer: Section, limit: float) -> None:
    """Clips the global gradient norm at `limit`, unless a lower limit is already set."""
    before: Any = optimizer.ledger.draft.tree["optimizer"]["clip_global_norm"]
    optimizer.put("optimizer.clip_global_norm", min(limit, before or limit))


def _read_ema(ema: Section) -> None:
    if not ema.is_set:
        ema.map("", "ema")
        return
    ema.inert(LABEL, "name")
    ema.inert("The moving average has no gradients to clip.", *_CLIPS)
    ema.put("ema.starts_from", "zero")
    ema.copy("average_decay", "ema.decay", float, 0.99)
    ema.copy("dynamic_decay", "ema.ramp", bool, True)
    ema.copy("start_step", "ema.start", int, 0)
    ema.put("ema.buffers", not ema.map("trainable_weights_only", "ema.buffers", bool, True))


_READERS: dict[str, Callable[[Section], None]] = {
    "sgd": _sgd,
    "sgd_torch": _sgd_torch,
    "adam": _adam,
    "adamw": _adamw,
    "sgd_experimental": _sgd_experimental,
    "adam_experimental": _adam_experimental,
    "adamw_experimental": _adamw_experimental,
    "rmsprop": _rmsprop,
    "adagrad": _adagrad,
    "lars": _lars,
    "lamb": _lamb,
}
