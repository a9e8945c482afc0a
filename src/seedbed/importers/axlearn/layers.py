"""Reads the settings that the layers of every model have, such as their initialisers."""

from collections.abc import Mapping, Sequence
from typing import Any

from seedbed.importers.axlearn.sections import expect
from seedbed.importers.ledger import Section

FLOAT32 = "jax.numpy.float32"
ACTIVATIONS = {
    "nn.relu": "relu",
    "nn.silu": "swish",
    "nn.swish": "swish",
    "nn.gelu": "gelu",
    "exact_gelu": "exact_gelu",
}

_FANS = {"fan_out": "out", "fan_in": "in", "fan_avg": "average", None: "none"}
_DISTRIBUTIONS = {name: name for name in ("normal", "truncated_normal", "uniform")}


def read_init(init: Section, target: str, default: Mapping[str, Any]) -> dict[str, Any]:
    """Translates the initialiser of the weights, and returns it.

    `default` holds upstream's `scale`, `fan` and `distribution` for this part of the model.
    """
    expect(init, "DefaultInitializer")
    weights = init["init_by_param_name['.*weight$']"]
    expect(weights, "WeightInitializer")
    # A key whose value is None is not printed.
    fan = weights.choose(
        "fan", f"{target}.fan", _FANS, None if weights.stated() else default["fan"]
    )
    kind = weights.choose(
        "distribution", f"{target}.distribution", _DISTRIBUTIONS, default["distribution"]
    )
    scale = weights.map("scale", f"{target}.scale", float, default["scale"])
    if fan == "none":  # The scale is then a standard deviation, or a uniform distribution's bound.
        scale *= scale / (3 if kind == "uniform" else 1)
    settings = {"scale": scale, "fan": fan, "distribution": kind}
    weights.put(target, settings, "scale")
    return settings


def read_shared_setting(
    sections: Sequence[Section],
    name: str,
    target: str,
    default: Any,
    table: Mapping[Any, Any] | None = None,
) -> Any:
    """Reads a setting that upstream has per layer and Seedbed has once, and returns it.

    It is a number, unless `table` translates it.
    """
    if table:
        values = [section.choose(name, target, table, default) for section in sections]
    else:
        values = [section.map(name, target, float, default) for section in sections]
    sections[0].put(target, agreed(sections, name, values), name)
    return values[0]


def agreed(sections: Sequence[Section], name: str, values: Sequence[Any]) -> Any:
    """Returns the first section's value of `name`, and marks any other value as `unsupported`."""
    for section, value in zip(sections, values, strict=True):
        if value != values[0]:
            section.unsupported(
                name,
                f"It differs from {sections[0].key(name)}, but Seedbed has one value "
                "for all layers.",
            )
    return values[0]
