"""Converts a SentencePiece model, of the unigram or the BPE kind, into a tokenizer.json."""

import base64
import re
from typing import Any

from google.protobuf import message

from seedbed.errors import InputError, UnsupportedError
from seedbed.protos import message_class
from seedbed.tasks.sequence.tokenization.byte_level import isolating, merges_for, tokenizer_json

_SPACE = "\u2581"
_UNIGRAM, _BPE = 1, 2
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)

_OTHER_TRAINER_FIELDS = " ".join(f"field{number}:bytes" for number in range(4, 24))
# A setting whose default is not 0 is declared as a list, which is empty if it is left out.
_SCHEMA = {
    "Piece": "text:string score:float kind:int32*",
    "Trainer": f"inputs:bytes prefix:bytes kind:int32* {_OTHER_TRAINER_FIELDS} space_follows:bool",
    "Normalizer": "name:string table:bytes adds_space:bool* squeezes_spaces:bool*",
    "Model": "pieces:Piece* trainer:Trainer normalizer:Normalizer",
}


def from_sentencepiece(content: bytes, origin: str) -> bytes:
    """Returns the tokenizer.json that gives the model's ids."""
    try:
        model = message_class(_SCHEMA, "Model").FromString(content)
        kinds = [_stated(piece.kind, _NORMAL) for piece in model.pieces]
        unknown_id = kinds.index(_UNKNOWN)
    except (message.DecodeError, ValueError):
        raise InputError(
            f"{origin}: is not a tokenizer.json, a SentencePiece model or a tiktoken file. Give "
            "one of those, or copy it again."
        ) from None
    kind = _stated(model.trainer.kind, _UNIGRAM)
    if kind not in (_UNIGRAM, _BPE) or model.trainer.space_follows or _UNUSED in kinds:
        raise UnsupportedError(
            f"{origin}: Seedbed reads SentencePiece's unigram and BPE models, unless they have "
            "unused pieces or treat_whitespace_as_suffix. Tokenise the text, and give the ids."
        )

    def pieces_of(*wanted: int) -> dict[str, int]:
        return {x.text: id for id, x in enumerate(model.pieces) if kinds[id] in wanted}

    symbols = sorted(pieces_of(_USER_DEFINED), key=len, reverse=True)
    settings: dict[str, Any]
    if kind == _UNIGRAM:
        vocabulary = [(piece.text, piece.score) for piece in model.pieces]
        settings = {"type": "Unigram", "unk_id": unknown_id, "vocab": vocabulary}
    else:
        normal = pieces_of(_NORMAL)
        by_score = sorted(normal, key=lambda text: -model.pieces[normal[text]].score)
        settings = {
            "type": "BPE",
            "vocab": pieces_of(*set(kinds)),
            "merges": list(merges_for(by_score)),
            "unk_token": model.pieces[unknown_id].text,
            "fuse_unk": True,
            "ignore_merges": bool(symbols),  # No merge forms a user's symbol.
        }
    adds_space = _stated(model.normalizer.adds_space, True)
    return tokenizer_json(
        pieces_of(_UNKNOWN, _CONTROL),
        normalizer=_normalizer(model.normalizer, adds_space),
        pre_tokenizer=isolating("|".join(map(_literal, symbols))) if symbols else None,
        model=settings | {"byte_fallback": _BYTE in kinds},
        decoder=_decoder(adds_space),
    )


def _stated(values: Any, default: Any) -> Any:
    return values[-1] if values else default


def _literal(symbol: str) -> str:
    """Escapes a symbol for any engine. `re.escape` also escapes spaces, which some refuse."""
    return re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", symbol)


def _normalizer(spec: Any, adds_space: bool) -> dict[str, Any]:
    steps: list[dict[str, Any]] = []
    if spec.table:
        table = base64.b64encode(spec.table).decode()
        steps.append({"type": "Precompiled", "precompiled_charsmap": table})
    if _stated(spec.squeezes_spaces, True):
        steps.append({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "})
        steps.append({"type": "Replace", "pattern": {"Regex": r"\A | \z"}, "content": ""})
    if adds_space:
        steps.append({"type": "Prepend", "prepend": _SPACE})
    steps.append({"type": "Replace", "pattern": {"String": " "}, "content": _SPACE})
    return {"type": "Sequence", "normalizers": steps}


def _decoder(adds_space: bool) -> dict[str, Any]:
    steps: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if adds_space:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {"type": "Sequence", "decoders": steps}
