"""`trainer.optimizer_config.optimizer` and `.ema`."""

from collections.abc import Callable
from typing import Any

from seedbed.config.pattern import Pattern
from seedbed.importers.garden.parse import selected
from seedbed.importers.garden.variables import patterns_for, selected_by
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import LABEL

_OTHERS = (
    "adam_experimental sgd_experimental adamw_experimental slide adafactor adafactor_keras ema"
)
_CLIPS = {
    "clipvalue": "clip_value",
    "clipnorm": "clip_tensor_norm",
    "global_clipnorm": "clip_global_norm",
}


def read_optimizer(root: Section) -> None:
    config = root["trainer.optimizer_config"]
    _read_ema(config["ema"])
    kind = selected(config["optimizer"], "optimizer.type", list(_READERS), _OTHERS)
    stated = config["optimizer"][kind]
    stated.inert(LABEL, "name")
    stated.put("optimizer.type", kind)
    for name, ours in _CLIPS.items():
        stated.copy(name, f"optimizer.{ours}", float | None)
    _READERS[kind](stated)
    config.only("type", None)
    _read_the_tasks_keys(root["task"], stated, kind)


def _read_the_tasks_keys(task: Section, stated: Section, kind: str) -> None:
    ledger = task.ledger
    is_yolo_fork = task.key("load_darknet_weights") in ledger.defaults  # Only that one clips.
    read = task.map if is_yolo_fork else task.despite_upstream
    if limit := read("gradient_clip_norm", "optimizer.clip_global_norm", float | None, 0.0):
        _clip_also(stated, limit)
    if task.key("smart_bias_lr") in ledger.defaults:
        if kind == "sgd_torch" and ledger.draft.tree.get("schedule", {}).get("warmup"):
            task.copy("smart_bias_lr", "optimizer.bias_rate_from", float)
        else:
            task.inert("It concerns only sgd_torch with a warm-up.", "smart_bias_lr")


def _sgd(stated: Section) -> None:
    if stated.copy("momentum", "optimizer.momentum", float, 0.0):
        stated.copy("nesterov", "optimizer.nesterov", bool, False)
        stated.put("optimizer.rate_in_momentum", True)
    else:
        stated.inert("There is no momentum.", "nesterov")
    stated.copy("decay", "schedule.time_decay", float, 0.0)


def _sgd_torch(stated: Section) -> None:
    stated.copy("momentum", "optimizer.momentum", float, 0.9)
    stated.copy("nesterov", "optimizer.nesterov", bool, False)
    if stated.copy("warmup_steps", "optimizer.momentum_warmup", int, 0):
        stated.copy("momentum_start", "optimizer.momentum_from", float, 0.0)
    else:
        stated.inert("warmup_steps is 0.", "momentum_start")
    if stated.copy("weight_decay", "optimizer.weight_decay", float, 0.0):
        stated.put("optimizer.decay_scales", [{"pattern": ".*/(scale|bias)", "scale": 0}])
    stated.only("decay", 0)
    stated.only("weight_keys", ["kernel", "weight"])
    stated.only("bias_keys", ["bias", "beta"])


def _moments(stated: Section, epsilon: float) -> None:
    stated.copy("beta_1", "optimizer.beta1", float, 0.9)
    stated.copy("beta_2", "optimizer.beta2", float, 0.999)
    stated.copy("epsilon", "optimizer.epsilon", float, epsilon)


def _adam(stated: Section) -> None:
    _moments(stated, 1e-7)
    stated.put("optimizer.epsilon_before_correction", True)
    stated.only("amsgrad", False, lacking="AMSGrad")


def _adamw(stated: Section) -> None:
    _adam(stated)
    name = "include_in_weight_decay"
    if isinstance(stated.get(name), str) and stated.get("weight_decay_rate", float, 0.0):
        _read_lone_inclusion(stated, name)
    else:
        _read_decay(stated, name)
    if limit := stated.map("gradient_clip_norm", "optimizer.clip_global_norm", float, 1.0):
        _clip_also(stated, limit)


def _rmsprop(stated: Section) -> None:
    stated.copy("rho", "optimizer.rho", float, 0.9)
    stated.copy("epsilon", "optimizer.epsilon", float, 1e-7)
    stated.copy("centered", "optimizer.centered", bool, False)
    momentum = stated.copy("momentum", "optimizer.momentum", float, 0.0)
    stated.put("optimizer.epsilon_in_root", momentum > 0)


def _adagrad(stated: Section) -> None:
    stated.copy("initial_accumulator_value", "optimizer.initial_accumulator", float, 0.1)
    stated.copy("epsilon", "optimizer.epsilon", float, 1e-7)


def _lars(stated: Section) -> None:
    stated.copy("momentum", "optimizer.momentum", float, 0.9)
    stated.copy("nesterov", "optimizer.nesterov", bool, False)
    stated.copy("eeta", "optimizer.trust", float, 0.001)
    stated.copy("classic_momentum", "optimizer.rate_in_momentum", bool, True)
    _read_decay(stated)
    _read_unadapted(stated)


def _lamb(stated: Section) -> None:
    _moments(stated, 1e-6)
    _read_decay(stated)
    _read_unadapted(stated)


def _read_decay(stated: Section, *overruling: str) -> None:
    """The parameters in an `overruling` list decay, even if they are excluded."""
    if not stated.copy("weight_decay_rate", "optimizer.weight_decay", float, 0.0):
        stated.inert("weight_decay_rate is 0.", "exclude_from_weight_decay", *overruling)
        return
    target = "optimizer.decay_scales"
    included = {x for name in overruling for x in patterns_for(stated, name, target)}
    excluded = patterns_for(stated, "exclude_from_weight_decay", target)
    stated.put(target, [{"pattern": x, "scale": 0} for x in excluded if x not in included])


def _read_lone_inclusion(stated: Section, name: str) -> None:
    """Upstream's ViTs give one pattern where a list belongs, so its characters are the patterns."""
    pattern, target = stated.get(name, Pattern), "optimizer.decay_scales"
    if "." not in pattern:
        stated.unsupported(name, "Upstream reads each character as a pattern. Write a list.")
    stated.copy("weight_decay_rate", "optimizer.weight_decay", float)
    ignored = "Upstream reads each character as a pattern, and so decays every parameter."
    if stated.ledger.as_upstream:
        stated.inert(ignored, name, "exclude_from_weight_decay")
        return
    included = selected_by([pattern], stated, name)
    excluded = patterns_for(stated, "exclude_from_weight_decay", target) or [".*"]
    rules = [{"pattern": x, "scale": 1} for x in included]
    stated.put(target, rules + [{"pattern": x, "scale": 0} for x in excluded if x not in included])
    stated.changed(name, f"{ignored} Seedbed takes the pattern whole, as {target}.")


def _read_unadapted(stated: Section) -> None:
    name, target = "exclude_from_layer_adaptation", "optimizer.unadapted"
    own = patterns_for(stated, name, target)
    stated.put(
        target,
        own if stated.get(name) else patterns_for(stated, "exclude_from_weight_decay", target),
    )


def _clip_also(stated: Section, limit: float) -> None:
    before: Any = stated.ledger.draft.tree["optimizer"]["clip_global_norm"]
    stated.put("optimizer.clip_global_norm", min(limit, before or limit))


def _read_ema(ema: Section) -> None:
    if not ema.is_set:
        ema.map("", "ema")
        return
    ema.inert(LABEL, "name")
    ema.inert("The average has no gradients to clip.", *_CLIPS)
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
    "rmsprop": _rmsprop,
    "adagrad": _adagrad,
    "lars": _lars,
    "lamb": _lamb,
}
