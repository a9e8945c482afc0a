"""Tiny language models in the layout of Transformers, whose results `language.json` holds."""

import json
from pathlib import Path

import safetensors.numpy
from parity.named_weights import named_weights

STORED = json.loads((Path(__file__).parent / "parity/reference/language.json").read_text())


def publish(folder, name, tensors=None, **changes):
    """Writes a model in two shards, with some fields of its config or some tensors replaced."""
    stored = STORED["tiny"][name]
    weights = {key: named_weights(key, tuple(x)) for key, x in stored["shapes"].items()}
    weights |= tensors or {}
    shards = {key: f"model-{n % 2}.safetensors" for n, key in enumerate(weights)}
    folder.mkdir()
    for file in set(shards.values()):
        own = {key: x for key, x in weights.items() if shards[key] == file}
        safetensors.numpy.save_file(own, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "config.json").write_text(json.dumps(stored["config"] | changes))
    return folder
