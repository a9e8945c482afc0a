from pathlib import Path

from support import TESTS
from surface import surface

import seedbed


def test_nothing_public_goes_and_all_that_is_new_is_pinned():
    pinned, present = set((TESTS / "surface.txt").read_text().splitlines()), set(surface())
    assert not pinned - present, "users' programs and configs name these: keep them working"
    assert not present - pinned, "run python tests/surface.py > tests/surface.txt"


def test_type_checkers_read_the_package():
    assert (Path(seedbed.__file__).parent / "py.typed").is_file()
