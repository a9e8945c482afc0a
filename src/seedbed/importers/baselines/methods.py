"""Decides which of upstream's trainers a config is for, since no config says so."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from seedbed.errors import InputError, UnsupportedError, did_you_mean
from seedbed.importers.ledger import Ledger, Section

HETEROSCEDASTIC_KEYS = (
    "multiclass",
    "temperature",
    "mc_samples",
    "num_factors",
    "param_efficient",
)
_ENSEMBLE_KEYS = ("ens_size", "be_layers", "random_sign_init")


class Method(NamedTuple):
    """One of upstream's trainers, by the name of its script."""

    name: str
    noise_section: str | None = None
    """The section that has the keys of the heteroscedastic head, if there is one."""
    has_gaussian_process: bool = False
    is_batch_ensemble: bool = False
    ignored: tuple[str, ...] = ()
    """The keys that other trainers read and this one does not."""

    def read(self, root: Section, name: str, target: str, kind: Any, default: Any) -> Any:
        """Returns the value of a key that only some trainers read, and gives it its status."""
        if name in self.ignored:
            return root.ignored_upstream(name, target, kind, default)
        return root.map(name, target, kind, default)


_IGNORED_BY_SNGP = ("label_indices", "reint_head")
METHODS = {
    method.name: method
    for method in (
        Method("deterministic"),
        Method("heteroscedastic", noise_section="model"),
        Method("sngp", has_gaussian_process=True, ignored=_IGNORED_BY_SNGP),
        Method("hetsngp", noise_section="het", has_gaussian_process=True, ignored=_IGNORED_BY_SNGP),
        Method("batchensemble", is_batch_ensemble=True, ignored=("grad_accum_steps",)),
        Method(
            "begp",
            has_gaussian_process=True,
            is_batch_ensemble=True,
            ignored=("fast_weight_lr_multiplier", "reint_head"),
        ),
    )
}
_NOT_HERE = f"which Seedbed does not have. It imports the configs of {', '.join(METHODS)}."
_REFUSED = {
    "bit": f"a BiT ResNet, {_NOT_HERE}",
    "vmoe": f"V-MoE, a mixture of experts, {_NOT_HERE}",
    "mimo": f"MIMO, {_NOT_HERE}",
    "rank1_bnn": f"a rank-1 Bayesian network, {_NOT_HERE}",
    **dict.fromkeys(
        ("plex", "hetgpbe"), f"Plex, with fast weights in its heteroscedastic head, {_NOT_HERE}"
    ),
    "active_learning": f"active learning, {_NOT_HERE}",
    "deep_ensemble": "scoring a deep ensemble, and trains nothing. Make a run of each member with "
    "`seedbed convert`, and score them with `seedbed eval RUN --with RUN`.",
    "fewshot_learning": "few-shot evaluation, and trains nothing. Make a run of the checkpoint "
    "with `seedbed convert`, and score it with `seedbed eval RUN --few-shot DATA`.",
}


def choose_method(ledger: Ledger, base: str | None) -> Method:
    """Returns the trainer that `--base` names, or else the one whose keys the file has."""
    root = ledger[""]
    name = base.removesuffix(".py") if base else _inferred(root)
    if not base and name in ("deterministic", "deep_ensemble") and _names_experts(root):
        name = "vmoe"
    if name in _REFUSED:
        raise UnsupportedError(f"{ledger.source}: is a config for {_REFUSED[name]}")
    if name not in METHODS:
        raise InputError(
            f"--base {base}: is not one of the trainers. {did_you_mean(name, METHODS)}"
        )
    if not root.stated("model.transformer"):
        raise UnsupportedError(
            f"{ledger.source}: has no model.transformer, so it is not a ViT config of Uncertainty "
            "Baselines. Seedbed reads no other Python configs."
        )
    if not base:
        ledger.assumed["--base"] = name, "The trainer that the file is for, going by its keys."
    return METHODS[name]


def _inferred(root: Section) -> str:
    def has(*names: str) -> bool:
        return any(root.stated(name) for name in names)

    is_noisy = has("het", *(f"model.{name}" for name in HETEROSCEDASTIC_KEYS))
    is_ensemble = has(*(f"model.transformer.{name}" for name in _ENSEMBLE_KEYS))
    has_process = has("gp_layer", "use_gp_layer")
    signs = {
        "bit": has("model.width_factor"),
        "mimo": has("mimo"),
        "rank1_bnn": has("prior_mean", "prior_std"),
        "active_learning": has("acquisition_method", "acquisition_batch_size"),
        "fewshot_learning": has("model_family"),
        "deep_ensemble": isinstance(root.get("model_init"), list),
        "plex": is_ensemble and is_noisy,
        "begp": is_ensemble and has_process,
        "batchensemble": is_ensemble,
        "hetsngp": has("het"),
        "sngp": has_process,
        "heteroscedastic": is_noisy,
    }
    return next((name for name, is_shown in signs.items() if is_shown), "deterministic")


def _names_experts(root: Section) -> bool:
    """V-MoE's configs have a plain ViT's keys, since its checkpoints describe the experts."""
    names = f"{Path(root.ledger.source).name} {root.get('model_init')}"
    return bool(re.search(r"(?<![a-z0-9])v-?moe|^eee_", names, re.IGNORECASE))
