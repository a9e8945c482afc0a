"""The pages of the manual, and the commands on them."""

import re
import shlex

from support import DOCS

ROOT = DOCS.parent
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "examples/README.md")),
    *sorted(DOCS.glob("*.md")),
]
MIGRATION_GUIDES = sorted(DOCS.glob("from-*.md"))


def unrolled(loop):
    name, values, body = loop.groups()
    return "".join(body.replace(f"${name}", value) for value in values.split())


def commands_in(page):
    text = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    text = re.sub(r"for (\w+) in (.*); do\n(.*\n)done\n", unrolled, text)
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
    return [words for words in lines if "seedbed" in words[:1]]
