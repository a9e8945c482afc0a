"""From patterns over Keras's variable names to patterns over Seedbed's paths."""

import re

from seedbed.config.pattern import Pattern
from seedbed.importers.ledger import Section

# Keras numbers its layers in the order of their making, which `#` stands for here.
_NORM = "batch_normalization#"


def patterns_for(section: Section, name: str, target: str) -> list[str]:
    """Upstream searches each name for each pattern. One that tells layers apart is refused."""
    patterns = section.map(name, target, list[Pattern] | None) or []
    selected = []
    for ours, templates in _kinds(section.ledger.draft.tree.get("task", {})).items():
        names = [x.replace("#", number) + ":0" for x in templates for number in ("", "_7")]
        verdicts = {any(re.search(pattern, each) for pattern in patterns) for each in names}
        if len(verdicts) > 1 or any(re.search(r"_[0-9]", pattern) for pattern in patterns):
            section.unsupported(
                name, "It picks layers by Keras's numbering. Name kinds of variable."
            )
        elif True in verdicts:
            selected.append(ours)
    return selected


def _kinds(task: dict[str, dict[str, object]]) -> dict[str, list[str]]:
    """Upstream's names for each kind of parameter that the model has, by our pattern for it."""
    backbone = task.get("backbone", {})
    if backbone.get("type") == "darknet":
        owners = {
            "stem/": ["ConvBN_0_0/"],
            "stage.*/": ["DarkRes_1_0/conv_bn#/", "DarkRes_2_0/conv_bn#/"],
        }
    else:
        block = (
            "residual_block#/"
            if backbone.get("depth") in (10, 18, 26, 34)
            else "bottleneck_block#/"
        )
        owners = {"stem/": [""], "stage.*/": [block]}
    kinds = {"head/kernel": ["dense/kernel"], "head/bias": ["dense/bias"]}
    for ours, prefixes in owners.items():
        kinds[f"backbone/{ours}conv.?/kernel"] = [f"{x}conv2d#/kernel" for x in prefixes]
        kinds[f"backbone/{ours}norm.?/scale"] = [f"{x}{_NORM}/gamma" for x in prefixes]
        kinds[f"backbone/{ours}norm.?/bias"] = [f"{x}{_NORM}/beta" for x in prefixes]
    for leaf in ("kernel", "bias") if backbone.get("se_ratio") else ():
        kinds[f".*/gate/.*/{leaf}"] = [f"{owners['stage.*/'][0]}squeeze_excitation#/conv2d#/{leaf}"]
    if task.get("head_norm"):
        kinds |= {"head_norm/scale": [f"{_NORM}/gamma"], "head_norm/bias": [f"{_NORM}/beta"]}
    return kinds
