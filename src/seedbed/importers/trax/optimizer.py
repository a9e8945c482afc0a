"""Reads `train.optimizer`."""

from typing import Any

from seedbed.importers.ledger import Ledger
from seedbed.importers.trax.bindings import Call
from seedbed.importers.trax.choosing import choose
from seedbed.importers.trax.trainer import first_step

LEARNING_RATES = {
    "Adam": 1e-4,
    "Adafactor": 0.05,
    "SM3": 0.01,
    "Momentum": 0.01,
    "SGD": 0.01,
    "RMSProp": 1e-3,
}
"""Each optimizer's own rate, which applies only where there is no schedule."""

_MOMENTUM_TYPES = {1: "average", 2: "heavy_ball", 3: "nesterov"}


def optimizer_of(ledger: Ledger) -> Call:
    """Returns the call that makes the optimizer."""
    return choose(ledger, "optimizer", "optimizer.type", LEARNING_RATES, "Adafactor")


def read_optimizer(ledger: Ledger) -> None:
    """Translates the optimizer, with its weight decay and clipping."""
    readers = {
        "Adam": _read_adam,
        "Adafactor": _read_adafactor,
        "SM3": _read_sm3,
        "Momentum": _read_momentum,
        "SGD": _read_sgd,
        "RMSProp": _read_rms_prop,
    }
    optimizer = optimizer_of(ledger)
    readers[optimizer.name](optimizer)


def _read_conventions(call: Call, kind: str) -> None:
    """Writes what Adam and Adafactor share. Both add 1 to the trainer's step."""
    call.put("optimizer", {"type": kind, "first_update": first_step(call.ledger) + 1})
    _read_weight_decay(call)


def _read_weight_decay(call: Call) -> None:
    if call.copy("weight_decay_rate", "optimizer.weight_decay", float, 1e-5):
        call.put("optimizer.decay_mode", "constant")


def _read_clipping(call: Call) -> None:
    limit = call.copy("clip_grad_norm", "optimizer.clip_global_norm", float | None)
    train = Call(call.ledger, "train")
    if limit and train.get("use_memory_efficient_trainer"):
        note = "Upstream's memory-efficient trainer clips each layer alone. Seedbed clips them all."
        call.changed("clip_grad_norm", note)


def _read_adam(adam: Call) -> None:
    _read_conventions(adam, "adam")
    adam.copy("b1", "optimizer.beta1", float, 0.9)
    adam.copy("b2", "optimizer.beta2", float, 0.999)
    adam.copy("eps", "optimizer.epsilon", float, 1e-5)
    _read_clipping(adam)


def _read_adafactor(call: Call) -> None:
    _read_conventions(call, "adafactor")
    call.copy("factored", "optimizer.factored", bool, True)
    call.copy("decay_rate", "optimizer.decay_exponent", float, 0.8)
    call.copy("epsilon1", "optimizer.epsilon", float, 1e-16)
    call.require("weight_decay_n_steps", 0, feature="weight decay that decreases over time")
    call.require("momentum_in_bfloat16", False, feature="momentum in bfloat16")
    # Maps (switch, its default) to (argument, Seedbed setting, its default, value when off).
    switched: dict[tuple[str, bool], tuple[str, str, float, Any]] = {
        ("multiply_by_parameter_scale", True): ("epsilon2", "min_scale", 1e-3, None),
        ("do_clipping", True): ("clipping_threshold", "clip_rms", 1.0, None),
        ("do_momentum", False): ("beta1", "momentum", 0.0, 0.0),
    }
    for (switch, is_on), (name, target, default, off) in switched.items():
        if call.map(switch, f"optimizer.{target}", bool, is_on):
            call.copy(name, f"optimizer.{target}", float, default)
        else:
            call.inert(f"{switch} is false.", name)
            call.put(f"optimizer.{target}", off)


def _read_sm3(call: Call) -> None:
    call.put("optimizer", {"type": "sm3"})
    call.copy("second_moment_averaging", "optimizer.beta2", float, 1.0)
    call.copy("weight_decay", "optimizer.weight_decay", float, 0.0)
    if call.copy("momentum", "optimizer.momentum", float, 0.9):
        call.copy_choice("momentum_type", "optimizer.momentum_type", _MOMENTUM_TYPES, 1)
    else:
        call.inert("The momentum is 0.", "momentum_type")


def _read_momentum(call: Call) -> None:
    call.put("optimizer", {"type": "sgd"})
    _read_weight_decay(call)
    if call.copy("mass", "optimizer.momentum", float, 0.9):
        call.copy("nesterov", "optimizer.nesterov", bool, True)
    else:
        call.inert("The momentum is 0.", "nesterov")


def _read_sgd(call: Call) -> None:
    call.put("optimizer", {"type": "sgd", "momentum": 0})
    _read_clipping(call)


def _read_rms_prop(call: Call) -> None:
    call.put("optimizer", {"type": "rmsprop", "initial_accumulator": 1})
    call.copy("gamma", "optimizer.rho", float, 0.9)
    call.copy("eps", "optimizer.epsilon", float, 1e-8)
    _read_clipping(call)
