"""Names the neck and the head of Model Garden's YOLO.

Upstream's neck is a top-down pass and a bottom-up pass, or for a tiny model only one pass. A pass
has a resampling block and a list of convolutions for each level.
"""

from collections.abc import Sequence

from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.names import Names, conv_bn, under
from seedbed.pretrained.weights import TargetModel


def yolo(saved: Node, model: TargetModel) -> Names:
    """Names the neck, and the output convolution of each level."""
    passes = saved["_decoder"].layers
    if len(passes) == 2:
        is_csp = any(_split(passes[1], level) for level in _levels(passes[1]))
        yield from under("neck", _csp_pan(*passes) if is_csp else _pan(*passes))
    elif len(passes) == 1:
        yield from under("neck", _tiny(*passes))
    for level, head in saved["_head/_head"].children.items():
        yield f"per_class/scores{level}", head["conv"]


def _pan(down: Node, up: Node) -> Names:
    levels = _levels(up)
    for level in levels:
        descent = _units(down, level)
        ascent = _units(up, level)
        yield from conv_bn(f"output{level}", ascent.pop() if ascent else Node())
        if level == levels[0]:  # Upstream counts the lowest level's convolutions to the ascent.
            descent += ascent
        else:
            yield from conv_bn(f"ascent{level}/enter", up[f"resamples/{level}/_conv"])
            yield from _chain(f"ascent{level}/join", ascent)
        if level == levels[-1]:  # The pooling pyramid is halfway along.
            yield from _chain(f"descent{level}/enter", descent[: len(descent) // 2])
            yield from _chain(f"descent{level}/join", descent[len(descent) // 2 :])
        else:
            merge = down[f"resamples/{level}"]
            yield from conv_bn(f"descent{level}/enter", merge["_conv_prev"])
            yield from conv_bn(f"descent{level}/lateral", merge["_conv_route"])
            joined = [unit for unit in (merge["_conv_sync"], *descent) if unit]
            yield from _chain(f"descent{level}/join", joined)


def _csp_pan(down: Node, up: Node) -> Names:
    low, *higher = _levels(up)
    for level in (low, *higher):
        units = _units(up, level)
        yield from conv_bn(f"output{level}", units.pop() if units else Node())
        merge = down[f"resamples/{level}"]
        yield from conv_bn(f"descent{level}/enter", merge["_conv_prev"])
        yield from conv_bn(f"descent{level}/lateral", merge["_conv_route"])
        yield from conv_bn(f"descent{level}/join/enter", merge["_conv_sync"])
        if level == low:  # Upstream counts the lowest level's convolutions to the ascent.
            yield from _csp_blocks(f"descent{level}/join", _split(up, level), units)
            continue
        yield from conv_bn(f"ascent{level}/enter", up[f"resamples/{level}/_conv"])
        yield from conv_bn(f"ascent{level}/join/enter", up[f"resamples/{level}/_conv_concat"])
        yield from _csp_blocks(f"ascent{level}/join", _split(up, level), units)
        if level == higher[-1]:
            yield from _csp_pooling(f"descent{level}", _split(down, level), _units(down, level))
        else:
            yield from _csp_blocks(f"descent{level}/join", _split(down, level), _units(down, level))


def _csp_blocks(path: str, split: Node, units: Sequence[Node]) -> Names:
    *blocks, join = split["_conv3"], *units
    yield from conv_bn(f"{path}/bypass", split["_conv2"])
    yield from _chain(f"{path}/blocks", blocks)
    yield from conv_bn(f"{path}/join", join)


def _csp_pooling(path: str, split: Node, units: Sequence[Node]) -> Names:
    """The pooling pyramid comes after the third convolution."""
    *main, join = split["_conv3"], *units
    yield from conv_bn(f"{path}/bypass", split["_conv2"])
    yield from _chain(f"{path}/enter", main[:3])
    yield from _chain(f"{path}/blocks", main[3:])
    yield from conv_bn(f"{path}/join", join)


def _split(one_pass: Node, level: int) -> Node:
    """Returns the layer that starts a level's bypass and its main path, if it has one."""
    first = one_pass[f"preprocessors/{level}/layers/0"]
    return first if first["_conv3"] else Node()


def _tiny(down: Node) -> Names:
    for level in _levels(down):
        units = [unit for unit in (down[f"resamples/{level}/_conv"], *_units(down, level)) if unit]
        for name, unit in zip(("descent", "output"), units, strict=False):
            yield from conv_bn(f"{name}{level}", unit)


def _levels(one_pass: Node) -> list[int]:
    return sorted(int(name) for name in one_pass["preprocessors"].children if name.isdecimal())


def _units(one_pass: Node, level: int) -> list[Node]:
    return [layer for layer in one_pass[f"preprocessors/{level}/layers"] if layer["conv"]]


def _chain(path: str, units: Sequence[Node]) -> Names:
    for number, unit in enumerate(units):
        yield from conv_bn(f"{path}/unit{number}", unit)
