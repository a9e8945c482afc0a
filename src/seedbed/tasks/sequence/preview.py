"""What `seedbed data` shows of a sequence model's training examples."""

import numpy as np

from seedbed.data import Example
from seedbed.task import Tile
from seedbed.tasks.sequence.tokens import TokensConfig

_SHOWN_TOKENS = 200


def decoded_text(example: Example, encoding: TokensConfig) -> str:
    """Decodes the first tokens that count towards the loss."""
    tokens = example["tokens"][example["weights"] > 0]
    return str(encoding.decode(tokens[:_SHOWN_TOKENS]))


def decoded_tile(example: Example, caption: str, encoding: TokensConfig) -> Tile:
    """Decodes an example whose tokens are the pixels of a picture."""
    return Tile([np.asarray(encoding.decode(example["tokens"]))], caption)
