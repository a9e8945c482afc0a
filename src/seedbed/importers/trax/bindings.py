"""The bindings that one call of a configurable sees, and what becomes of all the others."""

import reprlib
from collections.abc import Collection
from typing import Any, cast

from seedbed.errors import ConfigError
from seedbed.importers.ledger import Ledger, Section
from seedbed.importers.trax.names import ROLES, current_name
from seedbed.importers.trax.parse import GinLedger


class Call(Section):
    """As in gin, the binding in the innermost of the call's scopes counts."""

    def __init__(self, ledger: Ledger, name: str, scopes: tuple[str, ...] = ()) -> None:
        super().__init__(ledger, name)
        self.name, self.scopes = name, scopes
        self._prefixes = ["/".join([*scopes[:n], name]) for n in range(len(scopes), -1, -1)]

    def key(self, name: str) -> str:
        keys = [f"{prefix}.{name}".rstrip(".") for prefix in self._prefixes]
        used = next((key for key in keys if key in self.ledger.entries), keys[-1])
        cast(GinLedger, self.ledger).in_use.update(self._prefixes)
        for key in keys:
            if key != used and key in self.ledger.entries and key not in self.ledger.findings:
                self.ledger.settle(key, "inert", f"{used} takes its place.")
        return used

    def referred_to(self, name: str, reference: Any) -> "Call":
        """What a value such as @scope/trax.layers.Relu, of the argument `name`, calls."""
        if not (isinstance(reference, str) and reference.startswith("@")):
            place, key = self.ledger.place_of(self.key(name)), self.key(name)
            raise ConfigError(
                f"{place}: {key} must be a reference such as @Name, not {reprlib.repr(reference)}."
            )
        *scopes, selector = reference[1:].removesuffix("()").split("/")
        return Call(self.ledger, current_name(selector), tuple(scopes) or self.scopes)

    def follow(self, name: str, target: str, known: Collection[str], default: str) -> "Call":
        """The call that an argument refers to. For one that Seedbed lacks, the default's."""
        called = self.referred_to(name, self.map(name, target, Any, f"@{default}"))
        if called.name in known:
            return called
        self.unsupported(name, f"Seedbed has no {called.name} here. It has: {', '.join(known)}.")
        return self.referred_to(name, f"@{default}")


def settle_the_rest(ledger: Ledger) -> None:
    """Bindings of what the run never calls, and then the macros."""
    gin = cast(GinLedger, ledger)
    for key in (key for key in gin.entries if key not in gin.findings and key[0] != "%"):
        scoped = key.rpartition(".")[0]
        scope, _, name = scoped.rpartition("/")
        if scoped in gin.in_use:
            continue
        if scope and name in gin.in_use:
            gin.settle(key, "inert", f"Nothing calls {name} in the scope {scope}.")
        elif name in ROLES:
            gin.settle(key, "inert", f"{name} is {ROLES[name]} that this run does not use.")

    counting = [key for key, finding in gin.findings.items() if finding.status != "inert"]
    for macro in (key for key in gin.entries if key[0] == "%"):
        if users := [gin.entries[x].key for x in counting if macro in gin.macros_of.get(x, ())]:
            gin.settle(macro, "mapped", f"Through {', '.join(users)}")
        # An override of a macro that nothing mentions is a slip, and is left unknown.
        elif gin.entries[macro].line or any(macro in used for used in gin.macros_of.values()):
            gin.settle(macro, "inert", "No binding that counts uses this macro.")
