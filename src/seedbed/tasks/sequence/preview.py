"""What `seedbed data` shows of a sequence model's training examples."""

import numpy as np

from seedbed.data import Example
from seedbed.task import Tile
from seedbed.tasks.sequence.tokens import TokensConfig

_SHOWN_TOKENS = 200


def decoded_text(example: Example, encoding: TokensConfig) -> str:
    """Decodes the start of the first document. A prompt, which is not scored, is in brackets."""
    tokens, is_scored = example["tokens"], example["weights"] > 0
    if "segments" in example:
        is_scored &= example["segments"] == 1
    text = str(encoding.decode(tokens[is_scored][:_SHOWN_TOKENS]))
    prompt = tokens[: is_scored.argmax()][-_SHOWN_TOKENS:]
    return f"[{encoding.decode(prompt)!s}] {text}" if len(prompt) else text


def decoded_tile(example: Example, caption: str, encoding: TokensConfig) -> Tile:
    """Decodes an example whose tokens are the pixels of a picture."""
    return Tile([np.asarray(encoding.decode(example["tokens"]))], caption)
