"""Tells which kind of model a config describes, and refuses those that Seedbed does not have."""

import re

from seedbed.errors import UnsupportedError
from seedbed.importers.axlearn.sections import class_of
from seedbed.importers.ledger import Ledger, Section

_IMPORTED = "From AXLearn, it imports ResNet image classifiers and dense causal language models."
_FAMILIES = {
    r"mixture_of_experts|MoE": "a mixture of experts",
    r"encoder_decoder|EncoderDecoder|\.t5\.": "an encoder-decoder model",
    r"ASRModel": "a Conformer speech model",
    r"\.ssm\.": "a state-space model",
}


def is_language_model(ledger: Ledger) -> bool:
    """Returns whether the model is AXLearn's causal language model."""
    return str(ledger.value_of(_class_key(ledger["model"]), "")).endswith("causal_lm.Model")


def reject_other_models(ledger: Ledger) -> None:
    """Raises `UnsupportedError` unless the model is a ResNet or a dense language model."""
    if is_language_model(ledger):
        classes = [key for key in ledger["model"].stated() if key.endswith((".klass", ".cls"))]
        for key in sorted(classes, key=len):
            if _family_of(str(ledger.entries[key].value)):
                raise _refusal(ledger, key)
        return
    for prefix, wanted in (("model", "ImageClassificationModel"), ("model.backbone", "ResNet")):
        if class_of(ledger[prefix]) != wanted:
            raise _refusal(ledger, _class_key(ledger[prefix]))


def _class_key(section: Section) -> str:
    return next(iter(section.stated("klass") + section.stated("cls")), section.key("klass"))


def _family_of(name: str) -> str | None:
    return next((family for mark, family in _FAMILIES.items() if re.search(mark, name)), None)


def _refusal(ledger: Ledger, key: str) -> UnsupportedError:
    name = str(ledger.value_of(key, "not named"))
    if family := _family_of(name):
        name = f"{name}, {family}"
    return UnsupportedError(
        f"{ledger.place_of(key)}: {key.rpartition('.')[0]} is {name}, which Seedbed does not "
        f"have. {_IMPORTED}"
    )
