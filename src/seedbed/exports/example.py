"""An export's worked example, and its script for preparing inputs.

The example is made up. A real one would put the user's data into a file that is meant to be shared.
"""

import base64
import inspect
import io
import json
import logging
import zlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from seedbed.data import Batch
from seedbed.scores import Scores, to_json

logger = logging.getLogger(__name__)

SCRIPT = "preprocess.py"

_LISTED_VALUES = 256
_MAX_BYTES = 2**25
_MAX_COMPRESSED_BYTES = 2**20


def worked_example(raw: Sequence[Any], inputs: Batch, outputs: Batch) -> Scores:
    """Returns raw inputs, the batch that is made of them and the model's answer, as plain data."""
    return {
        "raw": [_plain(each) for each in raw],
        "inputs": {name: _array(x) for name, x in inputs.items()},
        "outputs": {name: _array(x) for name, x in outputs.items()},
    }


def checked_script(
    script: ModuleType | None, settings: Scores, raw: Sequence[Any], inputs: Batch
) -> Scores:
    """Returns the metadata that holds the script, if the script prepares the example correctly.

    It may not, for a user's own transform or a subclass that makes its examples differently.
    """
    if script is None:
        return {}
    try:
        prepared = script.prepare(raw, json.loads(to_json(settings)))
        for name, x in inputs.items():
            np.testing.assert_allclose(prepared[name], x, rtol=1e-6, atol=1e-4, strict=True)
    except (AssertionError, LookupError, ValueError):
        logger.warning(
            "This model prepares its inputs in a way of its own, so the export has no %s. "
            "`Run.prepare` gives the inputs with which to test yours.",
            SCRIPT,
        )
        return {}
    return {SCRIPT: inspect.getsource(script)}


def _plain(raw: Any) -> Any:
    if isinstance(raw, Image.Image):
        raw.save(file := io.BytesIO(), "PNG")
        return {"png": base64.b64encode(file.getvalue()).decode()}
    if isinstance(raw, np.ndarray):
        return _array(raw)
    return raw.decode() if isinstance(raw, bytes) else raw


def _array(x: np.ndarray) -> Scores:
    """Lists an array's first values, and adds all of a longer one unless that takes much room."""
    first = x.flat[:_LISTED_VALUES].tolist()
    described = {"dtype": str(x.dtype), "shape": list(x.shape), "values": first}
    if x.size > _LISTED_VALUES and x.nbytes <= _MAX_BYTES:
        compressed = zlib.compress(x.astype(x.dtype.newbyteorder("<")).tobytes())
        if len(compressed) <= _MAX_COMPRESSED_BYTES:
            described["zlib"] = base64.b64encode(compressed).decode()
    return described
