"""StableHLO with the weights inside, as `jax.export` stores it."""

import contextlib
from collections.abc import Iterator

import jax

from seedbed.errors import UnsupportedError
from seedbed.exports.checking import check
from seedbed.exports.files import DESCRIPTION, STABLEHLO, STABLEHLO_FUNCTION, description_beside
from seedbed.exports.served import Served, row_by_row
from seedbed.scores import Scores, to_json
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile

MAX_BYTES = 2_000_000_000
"""The program is a FlatBuffer, which ends at 2 GiB."""

_PLATFORMS = ("cpu", "cuda", "tpu")


def write_stablehlo(file: Location, model: Served, about: Scores) -> Location:
    """Writes the program, and its metadata in a JSON file beside it."""
    if model.weight_bytes > MAX_BYTES:
        raise UnsupportedError(
            f"The weights have {model.weight_bytes / 1e9:.1f} GB, and stablehlo holds "
            f"{MAX_BYTES / 1e9:g}. Use --format safetensors or onnx."
        )
    program = OutputFile(file, STABLEHLO)
    description = OutputFile(description_beside(file), DESCRIPTION)

    with_weights = model.with_constant_weights()

    def predict(**inputs: jax.Array) -> dict[str, jax.Array]:
        return with_weights(inputs)

    predict.__name__ = STABLEHLO_FUNCTION  # It is stored, and marks the file as Seedbed's.
    # By default, a GPU would multiply in TF32 and a TPU in bfloat16.
    with _without_source_locations(), jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(predict), platforms=_PLATFORMS)(**model.inputs)
    run = row_by_row(lambda inputs: jax.device_get(exported.call(**inputs)))
    check(model, run, "StableHLO")
    about = about | model.describe(run)
    program.write(bytes(exported.serialize()))
    description.write(to_json(about, indent=2).encode())
    return file


@contextlib.contextmanager
def _without_source_locations() -> Iterator[None]:
    """JAX would store each operation's traceback, with the paths of this machine's files."""
    before = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", before)
