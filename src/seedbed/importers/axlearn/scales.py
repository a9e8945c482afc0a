"""Reads the rules that scale the weight decay and the updates of parameters by their names."""

import collections
import re
from collections.abc import Collection, Mapping
from typing import Any

from seedbed.config.pattern import Pattern
from seedbed.importers.axlearn.names import upstream_names
from seedbed.importers.axlearn.sections import expect, items
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import LABEL
from seedbed.pretrained.models.axlearn_resnet import UPSTREAM_WORDS

Rules = list[dict[str, Any]]

_DECAY_SCALES, _RATE_SCALES = "optimizer.decay_scales", "optimizer.rate_scales"


def read_scales(optimizer: Section, has_decay: bool) -> None:
    """Translates an optimizer's `weight_decay_per_param_scale` and `adam_update_transformation`."""
    decay, update = (
        optimizer["weight_decay_per_param_scale"],
        optimizer["adam_update_transformation"],
    )
    if not has_decay:
        decay.inert("weight_decay is 0.")
    scales_decay = has_decay and decay.is_set
    if not (scales_decay or update.is_set):
        return
    names = upstream_names(optimizer.ledger)
    decay_rules = _read_rules(decay, _DECAY_SCALES, names) if scales_decay else []
    if update.is_set:
        expect(update, "scale_update_per_param")
        rules = _read_rules(update["per_param_scale"], _RATE_SCALES, names)
        rates = _scales_by_path(rules, names)
        update.put(_RATE_SCALES, _grouped(rates))
        if has_decay and all(rates.values()):
            # Seedbed's rate scales the decay too, and AXLearn's does not.
            decays = _scales_by_path(decay_rules, names)
            decay_rules = _grouped({path: decays[path] / rates[path] for path in names})
    decay.put(_DECAY_SCALES, decay_rules)


def _read_rules(scales: Section, target: str, names: Mapping[str, str]) -> Rules:
    """Returns the rules of a `per_param_scale_by_path`, with patterns for Seedbed's paths."""
    expect(scales, "per_param_scale_by_path")
    scales.inert(LABEL, "description")
    rules = []
    for rule in items(scales, "scale_by_path"):
        pattern = scales.map(f"{rule}[0]", target, Pattern)
        scale = scales.map(f"{rule}[1]", target, float)
        if selected := [path for path, name in names.items() if re.fullmatch(pattern, name)]:
            rules.append({"pattern": _our_pattern(pattern, selected, names), "scale": scale})
        else:
            scales.inert("The pattern matches none of the model's parameters.", rule)
    default = scales.map("default_scale", target, float, 1.0)
    if default != 1:
        rules.append({"pattern": ".*", "scale": default})
    return rules


def _scales_by_path(rules: Rules, paths: Collection[str]) -> dict[str, float]:
    return {
        path: next((rule["scale"] for rule in rules if re.fullmatch(rule["pattern"], path)), 1.0)
        for path in paths
    }


def _grouped(scales: Mapping[str, float]) -> Rules:
    """Returns one rule for each scale other than 1."""
    groups = collections.defaultdict(list)
    for path, scale in scales.items():
        groups[scale].append(path)
    return [
        {"pattern": _pattern_for(paths, scales), "scale": scale}
        for scale, paths in groups.items()
        if scale != 1
    ]


def _our_pattern(pattern: str, selected: list[str], paths: Collection[str]) -> str:
    """Returns the simplest pattern that selects the same parameters under Seedbed's names."""
    renamed = pattern
    for ours, upstream in UPSTREAM_WORDS.items():
        renamed = renamed.replace(upstream, ours)
    return _pattern_for(selected, paths, pattern, renamed)


def _pattern_for(selected: list[str], paths: Collection[str], *preferred: str) -> str:
    """Returns the first of `preferred` that matches only `selected`, or else lists the paths."""
    in_any_block = dict.fromkeys(re.sub(r"block\d+", r"block\\d+", path) for path in selected)
    for candidate in (*preferred, "blocks/.*/kernel", "|".join(in_any_block)):
        if [path for path in paths if re.fullmatch(candidate, path)] == selected:
            return candidate
    return "|".join(selected)
