"""Shortens each document's prompt and text once they are tokens, and puts an id between them."""

import numpy as np

from seedbed.data.sequences.documents import Trim
from seedbed.data.sequences.excerpts import Excerpts
from seedbed.data.source import Record


class TrimmedExcerpts(Excerpts):
    """A view of excerpts that are whole documents."""

    def __init__(self, whole: Excerpts, trim: Trim) -> None:
        self._whole = whole
        self._separator = trim.separator_id
        self._kept_prompts = whole.prompt_lengths.clip(0, trim.max_prompt)
        self.prompt_lengths = self._kept_prompts + (trim.separator_id is not None)
        texts = (whole.lengths - whole.prompt_lengths).clip(0, trim.max_text)
        self.lengths = self.prompt_lengths + texts
        self.vocabulary = whole.vocabulary and max(whole.vocabulary, (trim.separator_id or 0) + 1)
        self.encoding = f"{whole.encoding} {trim}"

    def read(self, index: int, start: int, stop: int) -> Record:
        kept_prompt, text_start = int(self._kept_prompts[index]), int(self.prompt_lengths[index])
        shift = int(self._whole.prompt_lengths[index]) - text_start
        text_span = (max(position, text_start) + shift for position in (start, stop))
        parts = [self._whole.read(index, min(start, kept_prompt), min(stop, kept_prompt))]
        if self._separator is not None and start <= kept_prompt < stop:
            parts.append({"tokens": [self._separator], "sizes": [0], "text_bytes": [0]})
        parts.append(self._whole.read(index, *text_span))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
