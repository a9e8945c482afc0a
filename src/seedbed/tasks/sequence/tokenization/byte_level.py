"""Writes the tokenizer.json of a byte-pair encoding, and reads tiktoken's vocabularies."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from seedbed.errors import InputError

END_OF_TEXT = "<|endoftext|>"

_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s+(?!\S)|\s+"
_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = rf"(?i:{_CONTRACTIONS})|{_PREFIX}\p{{L}}+|\p{{N}}{{1,3}}|{_SYMBOLS}[\r\n]*"

GPT2_PATTERN = rf"{_CONTRACTIONS}| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|{_SPACES}"
_LLAMA3_PATTERN = rf"{_WORDS}|\s*[\r\n]+|{_SPACES}"
_CL100K_PATTERN = rf"{_WORDS}|\s+\z|\s*[\r\n]+|{_SPACES}"
_O200K_PATTERN = (
    rf"{_PREFIX}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)(?i:{_CONTRACTIONS})?|\p{{N}}{{1,3}}"
    rf"|{_SYMBOLS}[\r\n/]*|\s*[\r\n]+|{_SPACES}"
)


class _Published(NamedTuple):
    pattern: str
    special_tokens: Mapping[str, int]


_PUBLISHED_BY_SIZE = {
    50_256: _Published(GPT2_PATTERN, {END_OF_TEXT: 50_256}),  # r50k_base
    50_280: _Published(GPT2_PATTERN, {END_OF_TEXT: 50_256}),  # p50k_base
    100_256: _Published(_CL100K_PATTERN, {END_OF_TEXT: 100_257}),
    128_000: _Published(
        _LLAMA3_PATTERN, {"<|begin_of_text|>": 128_000, "<|end_of_text|>": 128_001}
    ),
    199_998: _Published(_O200K_PATTERN, {END_OF_TEXT: 199_999}),
}
"""A tiktoken file has only the ranks. The rest is in the code that loads it."""


def from_tiktoken(text: str, origin: str, pattern: str | None) -> bytes:
    """Converts a file in which each line has a token in base64 and its rank."""
    ranks = {}
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                token, rank = line.split()
                ranks[base64.b64decode(token, validate=True)] = int(rank)
        except ValueError:
            raise InputError(
                f"{origin}:{number}: is not a token in base64 and its rank. Copy the file again."
            ) from None
    if not all(bytes([byte]) in ranks for byte in range(256)):
        raise InputError(f"{origin}: lacks a token for some bytes. Copy the file again.")
    published = _PUBLISHED_BY_SIZE.get(len(ranks))
    if published is None:
        if pattern is None:
            raise InputError(
                f"{origin}: a tiktoken file does not say how text is split into words, and no "
                f"published one has {len(ranks):,} tokens. Set task.tokens.split_pattern to the "
                "pat_str that it was made with."
            )
        published = _Published(pattern, {END_OF_TEXT: max(ranks.values()) + 1})
    spelt = {spelling(token): rank for token, rank in ranks.items()}
    merges = merges_for(sorted(spelt, key=spelt.__getitem__))
    return byte_pair_encoding(spelt, merges, pattern or published.pattern, published.special_tokens)


def merges_for(tokens: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields every way in which two of the tokens form a third, in the order of the third."""
    known = set(tokens)
    for token in tokens:
        for cut in range(1, len(token)):
            if token[:cut] in known and token[cut:] in known:
                yield token[:cut], token[cut:]


def byte_pair_encoding(
    ids: Mapping[str, int],
    merges: Iterable[tuple[str, str]],
    pattern: str,
    special_tokens: Mapping[str, int],
) -> bytes:
    """Returns the tokenizer.json that merges the bytes within each match of `pattern`."""
    bytes_only = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    return tokenizer_json(
        special_tokens,
        pre_tokenizer={"type": "Sequence", "pretokenizers": [isolating(pattern), bytes_only]},
        model={
            "type": "BPE",
            "vocab": {**ids, **special_tokens},
            "merges": list(merges),
            "ignore_merges": True,
        },
        decoder=bytes_only,
    )


def isolating(pattern: str) -> dict[str, Any]:
    """Returns the pre-tokenizer that makes a word of each match of a regular expression."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def tokenizer_json(special_tokens: Mapping[str, int], **components: Any) -> bytes:
    """Returns a tokenizer.json with these components."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": id, "content": token, "special": True, **flags}
        for token, id in special_tokens.items()
    ]
    spec = {"version": "1.0", "added_tokens": added, **components}
    return json.dumps(spec, ensure_ascii=False, separators=(",", ":")).encode()


def spelling(token: bytes) -> str:
    """Writes bytes in GPT-2's alphabet, which has a visible character for each."""
    return token.decode("latin-1").translate(_STAND_INS)


_INVISIBLE = [*range(33), *range(127, 161), 173]
_STAND_INS = {byte: 256 + number for number, byte in enumerate(_INVISIBLE)}
