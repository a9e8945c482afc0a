"""The manual's structure. `make docs` checks the links between its pages."""

import re
import tomllib

from manual_pages import PAGES, ROOT

import seedbed


def in_navigation(entry):
    if isinstance(entry, str):
        return [entry]
    children = entry.values() if isinstance(entry, dict) else entry
    return [page for child in children for page in in_navigation(child)]


def linked_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    return {(page.parent / target).resolve() for target in targets}


def test_the_navigation_has_each_page_once():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    assert sorted(ROOT / name for name in in_navigation(navigation)) == sorted(PAGES)


def test_the_readme_links_to_every_page():
    assert set(PAGES) - linked_files(ROOT / "README.md") == {ROOT / "README.md"}


def test_every_linked_file_exists():
    missing = [(page, x) for page in PAGES for x in linked_files(page) if not x.exists()]
    assert not missing


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: seedbed\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(seedbed.__all__) <= set(listed)
