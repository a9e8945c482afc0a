"""Layer-wise learning-rate decay: the nearer a layer is to the input, the slower it learns."""

from collections.abc import Iterable, Sequence


def layer_scales(
    decay: float, layers: Sequence[tuple[str, ...]], paths: Iterable[str]
) -> dict[str, float]:
    """Returns the factor on the learning rate of each parameter that is in one of the layers.

    `layers` holds the prefixes of each layer's paths, from the input to the output. The last layer
    gets `decay`, the one before it `decay ** 2`, and so on, as in BEiT.
    """
    scales = {}
    for path in paths:
        for depth, prefixes in enumerate(layers):
            if path.startswith(prefixes):
                scales[path] = decay ** (len(layers) - depth)
    return scales
