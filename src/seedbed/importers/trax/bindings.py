"""Resolves the gin bindings that a call sees, and gives a status to those that no call uses."""

import reprlib
from collections.abc import Collection
from typing import Any, cast

from seedbed.errors import ConfigError
from seedbed.importers.ledger import Ledger, Section
from seedbed.importers.trax.names import ROLES, current_name
from seedbed.importers.trax.parse import GinLedger


class Call(Section):
    """The arguments of one call of a gin configurable.

    As in gin, the binding in the innermost of the call's scopes takes precedence.
    """

    def __init__(self, ledger: Ledger, name: str, scopes: tuple[str, ...] = ()) -> None:
        super().__init__(ledger, name)
        self.name = name
        self.scopes = scopes
        self._prefixes = ["/".join([*scopes[:n], name]) for n in range(len(scopes), -1, -1)]

    def key(self, name: str) -> str:
        """Returns the key of the binding that applies, and marks shadowed bindings as `inert`."""
        keys = [f"{prefix}.{name}".rstrip(".") for prefix in self._prefixes]
        used = next((key for key in keys if key in self.ledger.entries), keys[-1])
        cast(GinLedger, self.ledger).in_use.update(self._prefixes)
        for key in keys:
            if key != used and key in self.ledger.entries and key not in self.ledger.findings:
                self.ledger.record(key, "inert", f"{used} overrides it.")
        return used

    def referred_to(self, name: str, reference: Any) -> "Call":
        """Returns the call that `reference`, such as `@scope/trax.layers.Relu`, stands for.

        `name` is the argument that holds the reference, for error messages.
        """
        if not (isinstance(reference, str) and reference.startswith("@")):
            key = self.key(name)
            place = self.ledger.place_of(key)
            raise ConfigError(
                f"{place}: {key} must be a reference such as @Name, not {reprlib.repr(reference)}."
            )
        *scopes, selector = reference[1:].removesuffix("()").split("/")
        return Call(self.ledger, current_name(selector), tuple(scopes) or self.scopes)

    def follow(self, name: str, target: str, known: Collection[str], default: str) -> "Call":
        """Marks an argument as `mapped` and returns the call that it refers to.

        A configurable that is not in `known` is `unsupported`, and `default` is used in its place.
        """
        called = self.referred_to(name, self.map(name, target, Any, f"@{default}"))
        if called.name in known:
            return called
        self.unsupported(
            name, f"Seedbed has no {called.name} here. It supports: {', '.join(known)}."
        )
        return self.referred_to(name, f"@{default}")


def configured(ledger: Ledger, names: Collection[str]) -> list[str]:
    """Returns those of the configurables that have a binding outside any scope."""
    bound = {key.rpartition(".")[0] for key in ledger.entries}
    return [name for name in names if name in bound]


def record_unread_bindings(ledger: Ledger) -> None:
    """Gives a status to the bindings of configurables that are never called, and to the macros."""
    gin = cast(GinLedger, ledger)
    for key in gin.entries:
        if key in gin.findings or key.startswith("%"):
            continue
        scoped = key.rpartition(".")[0]
        scope, _, name = scoped.rpartition("/")
        if scoped in gin.in_use:
            continue
        if scope and name in gin.in_use:
            gin.record(key, "inert", f"Nothing calls {name} in the scope {scope}.")
        elif name in ROLES:
            gin.record(key, "inert", f"{name} is {ROLES[name]} that this run does not use.")

    effective = [key for key, finding in gin.findings.items() if finding.status != "inert"]
    macros = [key for key in gin.entries if key.startswith("%")]
    for macro in macros:
        users = [gin.entries[key].key for key in effective if macro in gin.macros_of.get(key, ())]
        if users:
            gin.record(macro, "mapped", f"Through {', '.join(users)}")
        # An override of a macro that nothing mentions is probably a typo, so it stays unknown.
        elif gin.entries[macro].line or any(macro in used for used in gin.macros_of.values()):
            gin.record(macro, "inert", "No binding that affects the run uses this macro.")
