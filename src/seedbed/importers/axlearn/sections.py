"""Reads the structure of AXLearn's sections: the class that each names, and a list's items."""

from seedbed.importers.ledger import Section


def items(section: Section, name: str) -> list[str]:
    """Returns the names of a list's items, which are `name[0]`, `name[1]` and so on."""
    names: list[str] = []
    while section.stated(f"{name}[{len(names)}]"):
        names.append(f"{name}[{len(names)}]")
    return names


def class_of(section: Section) -> str:
    """Returns the name of a section's class or function, or "" if the file gives none.

    The module is dropped, because classes have moved between AXLearn's versions.
    """
    written = section.get("klass") or section.get("cls") or section.get("fn") or ""
    return str(written).rpartition(".")[2]


def expect(section: Section, *classes: str, target: str | None = None) -> str:
    """Checks that a section's class or function is one of `classes`, and returns its name.

    Any other is marked `unsupported`. The first of `classes` is the default and the fallback.
    """
    found = class_of(section) or classes[0]
    for name in filter(section.stated, ("klass", "cls", "fn")):
        if found not in classes:
            section.unsupported(
                name, f"Seedbed has no {found} here. It supports: {', '.join(classes)}."
            )
        elif target:
            section.map(name, target)
        else:
            section.inert(
                "It names the standard class or function, the only one that Seedbed supports.", name
            )
    return found if found in classes else classes[0]
