"""A split whose documents are tokenised, given an end token and packed into rows."""

import functools

import numpy as np

from seedbed.data.digests import digest_of
from seedbed.data.records.cached import Columns
from seedbed.data.sequences.excerpts import Excerpts
from seedbed.data.sequences.flat_files import flat_file
from seedbed.data.sequences.packing import Layout, Packing, lay_out
from seedbed.data.sequences.trimmed import TrimmedExcerpts
from seedbed.data.sequences.windows import Windows
from seedbed.data.source import Record, Source
from seedbed.errors import UnreadableRecordError


class Packed(Source):
    """Rows of at most `length` tokens, which have every scored token of the split exactly once.

    A record holds `tokens`, their `weights`, which are 0 in a prompt, and `segments`, which number
    the row's documents from 1. `text_bytes` has the bytes that each token stands for, or 0.
    """

    def __init__(
        self,
        split: Windows,
        excerpts: Excerpts,
        packing: Packing,
        end_id: int | None,
        adds_end: bool,
    ) -> None:
        """With `adds_end`, text gets `end_id` after each whole document. Stored ids get nothing."""
        if split.documents.trim:
            excerpts = TrimmedExcerpts(excerpts, split.documents.trim)
        self.excerpts = excerpts
        self.vocabulary = excerpts.vocabulary
        self.split = split
        self._end_id = end_id
        self._identity = f"{excerpts.encoding} {split.length} {packing} {end_id} {adds_end}"
        runs = split.runs
        self._lengths = excerpts.lengths
        if split.documents.holds_text and adds_end and end_id is not None:
            is_end = (runs.stops == split.documents.lengths[runs.documents]) & (runs.lengths > 0)
            self._lengths = excerpts.lengths + is_end

        def plan(_: object) -> Columns:
            return lay_out(self._lengths, excerpts.prompt_lengths, split.length, packing)._asdict()

        self._layout = Layout(**flat_file(self._cache_key("layout"), plan).columns)

    def __len__(self) -> int:
        return len(self._layout.row_starts) - 1

    @property
    def token_count(self) -> int:
        """The number of tokens in all rows, without padding."""
        return int(self._layout.pieces.lengths.sum())

    @property
    def padding(self) -> int:
        """The number of positions in all rows that hold no token."""
        return len(self) * self.split.length - self.token_count

    @property
    def cut_prompts(self) -> int:
        """The number of documents with a prompt that are longer than a row."""
        is_long = self._lengths > self.split.length
        return int(np.count_nonzero(is_long & (self.excerpts.prompt_lengths > 0)))

    def read(self, index: int) -> Record:
        first, stop = self._layout.row_starts[index : index + 2]
        pieces = [self._piece(*self._layout.pieces.at(number)) for number in range(first, stop)]
        row = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        return {
            "tokens": row["tokens"],
            "weights": row["weights"],
            "segments": np.cumsum(row["is_first"], dtype=np.int32),
            "text_bytes": row["text_bytes"],
        }

    def key(self, index: int) -> str:
        document, start = self._start_of(index)
        return f"{self.split.documents.key(document)}:{start}"

    def place(self, index: int) -> str:
        return self.split.documents.place_at(*self._start_of(index))

    def digests(self) -> np.ndarray:
        return self._digests

    def fingerprint(self) -> str:
        return self.content_fingerprint()

    def content_fingerprint(self) -> str:
        parts = (self.split.content_fingerprint(), self._identity)
        return f"{digest_of(*map(str.encode, parts), self._lengths.tobytes()):016x}"

    def units(self) -> Source:
        return self.split.units()

    def records_touching(self, units: np.ndarray) -> np.ndarray:
        is_touched = np.zeros(len(self), bool)
        if not units.any():
            return is_touched
        # With all documents laid end to end, each passage and each piece is one interval.
        lengths, runs = self.split.documents.lengths, self.split.runs
        offsets = np.cumsum(lengths) - lengths
        marked = self.split.units().spans.select(units)
        starts, stops = (offsets[marked.documents] + x for x in (marked.starts, marked.stops))
        pieces = self._layout.pieces
        numbers = np.flatnonzero(np.isin(runs.documents[pieces.documents], marked.documents))
        latest_run, position, size = -1, 0.0, 0.0
        for number in numbers[np.lexsort((pieces.starts[numbers], pieces.documents[numbers]))]:
            run, start, stop = pieces.at(number)
            if run == latest_run:
                position += size
            else:
                position = offsets[runs.documents[run]] + runs.starts[run]
                position += self._piece(run, 0, start)["sizes"].sum()
            latest_run, size = run, self._piece(run, start, stop)["sizes"].sum()
            following = np.searchsorted(stops, round(position), "right")
            if following < len(starts) and starts[following] < round(position + size):
                is_touched[np.searchsorted(self._layout.row_starts, number, "right") - 1] = True
        return is_touched

    def _piece(self, run: int, start: int, stop: int) -> Record:
        stored_stop = min(stop, int(self.excerpts.lengths[run]))
        piece = self.excerpts.read(run, start, stored_stop)
        is_scored = np.arange(start, stored_stop) >= self.excerpts.prompt_lengths[run]
        piece["weights"] = is_scored * np.asarray(piece.get("weights", 1), np.float32)
        if stop > stored_stop:
            end: Record = {"tokens": self._end_id, "weights": 1, "sizes": 0, "text_bytes": 0}
            piece = {name: np.append(piece[name], [value]) for name, value in end.items()}
        piece["is_first"] = np.arange(stop - start) == 0
        if self.split.documents.has_inner_ends:
            piece["is_first"][1:] = piece["tokens"][:-1] == self._end_id
        return piece

    def _start_of(self, index: int) -> tuple[int, int]:
        """Returns the document with which a row starts, and at about which of its tokens."""
        run, start, _ = self._layout.pieces.at(int(self._layout.row_starts[index]))
        document, first, stop = self.split.runs.at(run)
        tokens_per_byte = self.excerpts.lengths[run] / max(stop - first, 1)
        return document, round(first * tokens_per_byte) + start

    def _cache_key(self, purpose: str) -> tuple[str, ...]:
        return purpose, self.split.text_fingerprint(), self._identity

    @functools.cached_property
    def _digests(self) -> np.ndarray:
        def hash_rows(_: object) -> Columns:
            return {"digests": np.fromiter(map(self._digest, range(len(self))), np.uint64)}

        return flat_file(self._cache_key("rows"), hash_rows).columns["digests"]

    def _digest(self, index: int) -> int:
        try:
            record = self.read(index)
        except UnreadableRecordError:  # It is reported when it is used.
            return digest_of(ascii(self.key(index)).encode())
        columns = (record[name].astype("<f8") for name in ("tokens", "weights", "segments"))
        return digest_of(*(column.tobytes() for column in columns))
