"""Lists the shards of a split."""

import re
from collections.abc import Sequence

from seedbed.data.records.locations import locations_matching
from seedbed.data.records.shards import require_all_shards
from seedbed.storage import Location


def shards_matching(patterns: Sequence[str], expected: str) -> list[Location]:
    """Returns the files that the patterns match, and checks that no numbered one is missing."""
    paths = locations_matching(patterns, expected)
    require_all_shards(patterns, [without_hash(path) for path in paths])
    return paths


def without_hash(path: Location) -> Location:
    """Drops the hash that Hugging Face once put after each shard's number, as it hides the set."""
    return path.with_name(re.sub(r"(-of-[0-9]+)-[0-9a-f]{16}\b", r"\1", path.name))
