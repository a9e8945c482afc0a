"""How sequence models start from pretrained weights."""

from typing import Any

from seedbed.config.base import Tree
from seedbed.data import SourceConfig
from seedbed.task.warm_start import Axes, Axis, Block, WarmStart
from seedbed.tasks.sequence.settings import SequenceSettings

_BYTES = 256


class SequenceWarmStart(WarmStart):
    """Matches tokens by what they stand for: an id, a byte, a pixel value or a class."""

    architecture = (
        *("model", "vocabulary", "tokens.offset", "tokens.channels", "tokens.label"),
        *("tokens.start_id", "tokens.end_id"),
    )
    inputs = ("tokens.length", "tokens.size", "tokens.pad_id")
    learned = ("vocabulary",)

    def adoptable(self, own: Tree, source: Tree, train: SourceConfig | None) -> Tree:
        """Takes the token settings only from a source with the same kind of token as the data."""
        source = dict(source)
        tokens = source.pop("tokens", {})
        vocabulary = source.pop("vocabulary", None)
        if "subwords" in (_kind(own), tokens.get("type")) and tokens.get("type") != "ids":
            return source  # `adopted_groups` has the rest.
        if _kind(own) == "subwords":
            kept = {key: x for key, x in tokens.items() if key in ("start_id", "end_id", "length")}
            return source | {"tokens": kept, "vocabulary": vocabulary}
        if _kind(own) == tokens.get("type"):
            # A config that predicts labels goes on doing so after a source that did not.
            source["tokens"] = {key: x for key, x in tokens.items() if key != "label" or x}
            if own.get("vocabulary"):  # An unset one follows the data, and then `carry_over`.
                source["vocabulary"] = max(own["vocabulary"], vocabulary or 0)
        elif {_kind(own), tokens.get("type")} == {"text", "ids"}:
            source["tokens"] = {"length": tokens["length"]}
        return source

    def adopted_groups(self, own: Tree, source: Tree, replaces: bool) -> Tree:
        """Takes the source's tokenizer, since its weights mean nothing with another."""
        ours = own["tokens"] if isinstance(own.get("tokens"), dict) else {}
        theirs = source.get("tokens", {})
        kinds = (_kind(own) if "tokens" in own else None, theirs.get("type"))
        if "subwords" not in kinds or "pixels" in kinds or not theirs:
            return {}
        if kinds[1] == "ids" or (not replaces and _names_another_tokenizer(ours, theirs)):
            return {}  # The config says what the source's ids stand for.
        tokens = theirs | {"adds_start": True, "adds_end": True}  # Training teaches it both.
        tokens["length"] = min(theirs["length"], ours.get("length", theirs["length"]))
        if not replaces and kinds[0] == kinds[1]:
            tokens |= {key: value for key, value in ours.items() if value is not None}
        elif ours.get("packing") == "joined":
            tokens["packing"] = "joined"
        if not replaces and own.get("vocabulary"):
            return {"tokens": tokens}
        return {"tokens": tokens, "vocabulary": source.get("vocabulary")}

    def conventions(self, task: Tree) -> dict[str, Any]:
        tokens = task.get("tokens")
        is_known = isinstance(tokens, dict) and tokens.get("sha256")
        return {"tokens.sha256": task["tokens"]["sha256"]} if is_known else {}

    def carry_over(self, task: SequenceSettings, source: Tree, may_grow: bool) -> SequenceSettings:
        """Keeps the source's tokens, including those that the new data does not use."""
        if _kind(source) != task.tokens.type_name() or not source.get("vocabulary"):
            return task
        needed = task.vocabulary or task.tokens.vocabulary or 0
        return task.replace(vocabulary=max(needed, source["vocabulary"]))

    def axes(self, task: Tree) -> Axes:
        """Names the tokens that are read and predicted, and the rows of a table of positions."""
        if _kind(task) not in ("ids", "subwords", "text", "pixels") or "model" not in task:
            return {}
        tokens = predicted = _tokens(task)
        if _kind(task) == "pixels" and task["tokens"]["label"]:
            # A class shares its id with a pixel value. It is only predicted, never read.
            classes = [Block(name, 1, "classes", name) for name in task["tokens"]["classes"] or ()]
            predicted = [*classes, *tokens[len(classes) :]]
        axes = {
            "embedding/tokens": {0: Axis(tokens)},
            "head/kernel": {-1: Axis(predicted)},
            "head/bias": {-1: Axis(predicted)},
        }
        positions = task["model"].get("positions", {})
        if positions.get("type") == "learned":
            rows = positions["length"] or _length(task["tokens"])
            axes["embedding/positions/table"] = {0: Axis([Block("positions", rows, "positions")])}
        return axes


def _kind(task: Tree) -> object:
    tokens = task.get("tokens", "pixels")
    return tokens.get("type") if isinstance(tokens, dict) else tokens


def _names_another_tokenizer(own: Tree, source: Tree) -> bool:
    return any(own.get(key) not in (None, source.get(key)) for key in ("tokenizer", "sha256"))


def _length(tokens: Tree) -> int:
    if tokens["type"] != "pixels":
        return int(tokens["length"])
    rows, columns = tokens["size"]
    return int(rows * columns * tokens["channels"] + tokens["label"])


def _tokens(task: Tree) -> list[Block]:
    tokens = task["tokens"]
    stated = task["vocabulary"] or 0
    if tokens["type"] in ("ids", "subwords"):
        return [Block("ids", stated, "tokens")]
    if tokens["type"] == "text":
        size = max(stated, *(1 + (tokens.get(name) or 0) for name in ("start_id", "end_id")))
        spare = max(size - tokens["offset"] - _BYTES, 0)
        reserved = Block("reserved", tokens["offset"], "tokens")
        return [reserved, Block("bytes", _BYTES, "tokens"), Block("spare", spare)]
    classes = len(tokens["classes"] or ()) if tokens["label"] else 0
    return [Block(("pixel", n), 1, "tokens") for n in range(stated or max(_BYTES, classes))]
