"""Follows a sample while it is drawn: its text so far, and whether it has reached its end."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from seedbed.task import Sample

_REPLACEMENT = "\ufffd"

Decode = Callable[[np.ndarray], str | np.ndarray]


class TextStream:
    """Turns tokens into text as they come, and holds back a character that is not yet whole."""

    def __init__(self, decode: Decode) -> None:
        self._decode = decode
        # How a token is spelt can depend on the one before, as with SentencePiece's spaces. So the
        # tokens of the last piece are decoded again with the new ones.
        self._last: list[int] = []
        self._pending: list[int] = []

    def add(self, tokens: Sequence[int], is_final: bool = False) -> str:
        """Returns the text that these tokens complete."""
        self._pending += tokens
        shown = self._text(self._last)
        text = self._text(self._last + self._pending)
        if len(text) <= len(shown) or (text.endswith(_REPLACEMENT) and not is_final):
            return ""
        self._last, self._pending = self._pending, []
        return text[len(shown) :]

    def _text(self, tokens: list[int]) -> str:
        return str(self._decode(np.array(tokens, np.int32)))


class Draft:
    """One sample, which ends at one of `stop_tokens` or once its new text contains `stop_text`."""

    def __init__(
        self,
        prompt: Sequence[int],
        decode: Decode,
        stop_tokens: Collection[int] = (),
        stop_text: str | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> None:
        self.is_done = False
        self._tokens = list(prompt)
        self._end: list[int] = []
        self._decode, self._stop_tokens, self._stop_text = decode, stop_tokens, stop_text
        self._on_text = on_text
        self._stream = TextStream(decode) if stop_text or on_text else None
        self._recent = ""
        self._show(prompt)

    def extend(self, tokens: Sequence[int]) -> None:
        """Appends drawn tokens, and leaves out any after the sample's end."""
        for token in tokens:
            if self.is_done:
                return
            if token in self._stop_tokens:
                self._end, self.is_done = [token], True
                return
            self._tokens.append(token)
            piece = self._show([token])
            if self._stop_text:
                self._recent = self._recent[-len(self._stop_text) :] + piece
                self.is_done = self._stop_text in self._recent

    def finish(self) -> Sample:
        """Returns the sample. A stop token is among its tokens, but is no part of its text."""
        self._show([], is_final=True)
        content = self._decode(np.array(self._tokens, np.int32))
        return Sample(np.array(self._tokens + self._end, np.int32), content)

    def _show(self, tokens: Sequence[int], is_final: bool = False) -> str:
        piece = self._stream.add(tokens, is_final) if self._stream else ""
        if piece and self._on_text:
            self._on_text(piece)
        return piece
