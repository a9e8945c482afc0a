"""StableHLO with the weights inside, as `jax.export` stores it."""

import jax

from seedbed.runs.export.served import Served
from seedbed.scores import Scores, to_json
from seedbed.storage import Location, write_bytes, write_text

_PLATFORMS = ("cpu", "cuda", "tpu")


def write_stablehlo(file: Location, model: Served, about: Scores) -> Location:
    """The format has no place for metadata, which goes into a file beside it."""
    function = jax.jit(lambda **inputs: model.predict(model.weights, inputs))
    exported = jax.export.export(function, platforms=_PLATFORMS)(**model.inputs)
    write_bytes(file, bytes(exported.serialize()))
    write_text(file.with_name(f"{file.name}.json"), to_json(about, indent=2))
    return file
