"""Encodes and decodes text with the `tokenizers` library, which is an optional dependency."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from seedbed.config import assets
from seedbed.errors import InputError, require_extra
from seedbed.tasks.sequence.tokenization.byte_level import END_OF_TEXT

_END_TOKENS = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>", "<|im_end|>", "[SEP]")
_MAX_ID = 2**22


class Tokenizer:
    """A tokenizer that adds no special tokens, but recognises those that a text spells out."""

    def __init__(self, content: bytes, origin: str, newline: str | None = None) -> None:
        """`content` is a tokenizer.json, and `newline` stands in the text for each line feed."""
        self.sha256 = assets.keep(content)
        self.identity = f"{self.sha256} {newline!r}"
        self._newline = newline
        self._library, self.is_byte_level = _compiled(content, origin)
        self._ids: dict[str, int] = self._library.get_vocab()
        if not 0 <= max(self._ids.values(), default=-1) < _MAX_ID:
            raise InputError(f"{origin}: must have ids from 0 to at most {_MAX_ID - 1:,}.")

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """The length of each id's token. For a byte-level tokenizer, that is in bytes."""
        widths = np.zeros(max(self._ids.values()) + 1, np.int32)
        widths[list(self._ids.values())] = list(map(len, self._ids))
        return widths

    @property
    def size(self) -> int:
        """One more than the largest id."""
        return len(self.widths)

    @property
    def end_id(self) -> int | None:
        """The id of the token with one of the usual names for the end of a text."""
        return next((self._ids[name] for name in _END_TOKENS if name in self._ids), None)

    def encode(self, text: str) -> np.ndarray:
        """Returns the ids of a text."""
        return self.encode_all([text])[0]

    def encode_all(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Returns the ids of each text. The library spreads them over the cores."""
        if self._newline is not None:
            texts = [text.replace("\n", self._newline) for text in texts]
        encodings = self._library.encode_batch(texts, add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of the ids, with U+FFFD for a character that is incomplete."""
        text: str = self._library.decode(ids, skip_special_tokens=False)
        return text if self._newline is None else text.replace(self._newline, "\n")


def require_the_library() -> None:
    """Raises InputError, with the command that installs it, if the library is missing."""
    require_extra("text", "A tokenizer", "tokenizers")


def _compiled(content: bytes, origin: str) -> tuple[Any, bool]:
    """Returns the library's tokenizer, and whether its tokens are spelt in bytes."""
    require_the_library()
    import tokenizers

    try:
        # Each of these settings would make the ids of a text depend on more than the text.
        spec = json.loads(content) | {"padding": None, "truncation": None}
        if spec["model"].get("dropout"):
            spec["model"]["dropout"] = None
        library: Any = tokenizers.Tokenizer.from_str(json.dumps(spec))
        # Version 1 needs this step. Transformers keeps many environments on the one before.
        if hasattr(library, "compile"):
            library = library.compile()
    except Exception as error:  # Before version 1, the library raises no narrower type.
        raise InputError(
            f"{origin}: is not a tokenizer that the tokenizers library reads ({error!r:.200}). "
            "Give a tokenizer.json, a SentencePiece model or a tiktoken file."
        ) from None
    return library, "ByteLevel" in json.dumps(spec.get("decoder"))
