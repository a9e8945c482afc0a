"""The report panels of a sequence model, which show what it generates."""

from collections.abc import Iterator

from seedbed.task import DrawSamples, Panel, SampleRequest, panels
from seedbed.tasks.sequence.pixels import Pixels
from seedbed.tasks.sequence.tokens import TokensConfig

_SAMPLE_COUNT = 4
_MAX_TEXT_TOKENS = 512
_MAX_PIXEL_TOKENS = 4096


def sequence_panels(draw: DrawSamples, weights: str, encoding: TokensConfig) -> Iterator[Panel]:
    """Draws a few samples, and yields them with a note on how they were made."""
    full_length = encoding.extent.length
    limit = _MAX_PIXEL_TOKENS if isinstance(encoding, Pixels) else _MAX_TEXT_TOKENS
    length = min(full_length, limit)
    samples = draw(SampleRequest(count=_SAMPLE_COUNT, length=length))
    note = f"{weights}: {_SAMPLE_COUNT} samples at temperature 1, each of {length:,} tokens"
    if length < full_length:
        note += f", which is the page's limit. The model can generate {full_length:,}"
    yield panels.Note(f"{note}.")
    yield panels.Samples([sample.content for sample in samples])
