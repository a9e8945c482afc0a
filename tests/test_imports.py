"""No file imports itself, directly or through others.

import-linter's `acyclic_siblings` contract does not check this: it compares sibling packages, so
it misses a cycle between a package's `__init__.py` and one of its modules.
"""

import graphlib

import grimp
import pytest


def find_cycle(package):
    """Returns the modules of one import cycle, or an empty list."""
    graph = grimp.build_graph(package, exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def test_there_is_no_import_cycle():
    cycle = find_cycle("seedbed")
    assert not cycle, " imports ".join(cycle)


@pytest.mark.parametrize("first", ["__init__", "first"])
@pytest.mark.parametrize("context", ["if True:", "if TYPE_CHECKING:", "def later():"])
def test_a_planted_cycle_is_found(tmp_path, monkeypatch, first, context):
    module = "planted" if first == "__init__" else "planted.first"
    folder = tmp_path / "planted"
    folder.mkdir()
    (folder / "__init__.py").touch()
    (folder / f"{first}.py").write_text("import planted.second\n")
    (folder / "second.py").write_text(f"{context}\n    import {module}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(find_cycle("planted")) == {module, "planted.second"}
