"""Reads the optimizer of `flax.optim`, both kinds of weight decay, and the learning rate."""

from seedbed.importers.baselines.methods import Method
from seedbed.importers.baselines.trainer import only_evaluates
from seedbed.importers.ledger import Section

_OPTIMIZERS = {"Adam": "adam", "Momentum": "sgd", "GradientDescent": "sgd"}
_RULES = "optimizer.decay_after_update"
_FAST_WEIGHTS = ".*/(input|output)_scale"
# A rule's pattern is for upstream's paths. These select the same parameters among Seedbed's.
_PATTERNS = {
    ".*": ".*",
    **dict.fromkeys((".*kernel", ".*kernel.*", ".*/kernel", ".*/kernel$"), ".*kernel"),
    **dict.fromkeys((".*bias", ".*bias.*", ".*/bias", ".*/bias$"), ".*bias"),
    ".*fast_weight.*": _FAST_WEIGHTS,
}


def read_optimizer(root: Section, method: Method) -> None:
    """Translates `optim_name`, `optim`, the clipping and the decay."""
    optim = root["optim"]
    kind = root.copy_choice("optim_name", "optimizer.type", _OPTIMIZERS)
    if root.get("optim_name") == "GradientDescent":
        root.put("optimizer.momentum", 0)
    else:
        decay = optim.copy("weight_decay", "optimizer.weight_decay", float, 0.0)
        if kind == "adam":
            root.put("optimizer.type", "adamw" if decay else "adam", "optim_name")
            optim.copy("beta1", "optimizer.beta1", float, 0.9)
            optim.copy("beta2", "optimizer.beta2", float, 0.999)
            optim.copy("eps", "optimizer.epsilon", float, 1e-8)
        else:
            optim.copy("beta", "optimizer.momentum", float, 0.9)
            optim.copy("nesterov", "optimizer.nesterov", bool, False)
    _read_clipping(root, method)
    _read_decay(root)
    if method.is_batch_ensemble:
        _read_fast_weights(root, method, is_adam=kind == "adam")


def read_schedule(root: Section, method: Method) -> None:
    """Translates `lr`."""
    rate = root["lr"]
    if only_evaluates(root):
        root.put("schedule", {"type": "constant", "learning_rate": 0}, "only_eval")
        names = ("base", "warmup_steps", "decay_type", "linear_end")
        rate.inert("With only_eval, nothing is trained.", *names)
        return
    shapes = {"linear": "polynomial", "cosine": "cosine"}
    shape = rate.copy_choice("decay_type", "schedule.type", shapes, "linear")
    base = rate.copy("base", "schedule.learning_rate", float)
    rate.copy("warmup_steps", "schedule.warmup", int, 0)
    if shape == "cosine":
        rate.inert("A cosine decay ends at 0.", "linear_end")
        return
    end = rate.map("linear_end", "schedule.final_factor", float, 1e-5)
    if base:
        rate.put("schedule.final_factor", float(f"{end / base:.12g}"), "linear_end")
    elif end:
        rate.unsupported("linear_end", "Seedbed's rate cannot rise from a base of 0.")


def _read_clipping(root: Section, method: Method) -> None:
    norm = root.map("grad_clip_norm", "optimizer.clip_global_norm", float | None) or 0
    root.put("optimizer.clip_global_norm", norm if norm > 0 else None, "grad_clip_norm")
    if norm < 0 and method.name not in ("sngp", "hetsngp", "batchensemble"):
        note = f"Upstream's {method.name}.py then reverses the gradients. Seedbed does not clip."
        root.changed("grad_clip_norm", note)


def _read_fast_weights(root: Section, method: Method, is_adam: bool) -> None:
    """Translates a factor on the fast weights' rate, which upstream applies to their gradients."""
    name, target = "fast_weight_lr_multiplier", "optimizer.rate_scales"
    if is_adam:  # Its updates do not depend on a gradient's scale, so upstream's factor is lost.
        factor = root.ignored_upstream(name, target, float | None, 1.0)
    else:
        factor = method.read(root, name, target, float | None, 1.0)
    if factor and factor != 1:
        root.put(target, [{"pattern": _FAST_WEIGHTS, "scale": factor}], name)


def _read_decay(root: Section) -> None:
    written = root.map("weight_decay", _RULES, float | list[tuple[str, float]] | None)
    if not written:
        root.inert("There is no weight_decay.", "weight_decay_decouple")
        return
    rules = written if isinstance(written, list) else [(".*kernel.*", written)]
    if unknown := [pattern for pattern, _ in rules if pattern not in _PATTERNS]:
        root.unsupported(
            "weight_decay",
            f"The pattern {unknown[0][:100]!r} is for upstream's paths. Give the rules for "
            f"Seedbed's as {_RULES}.rules.",
        )
        root.inert("There is no weight_decay that Seedbed can use.", "weight_decay_decouple")
        return
    ours = [{"pattern": _PATTERNS[pattern], "rate": rate} for pattern, rate in rules]
    root.put(f"{_RULES}.rules", ours, "weight_decay")
    target = f"{_RULES}.decouple"
    root.put(target, root.ignored_upstream("weight_decay_decouple", target, bool, False))
