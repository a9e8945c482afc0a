"""The file that `seedbed import -o` writes."""

from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile, OutputKind, read_start
from seedbed.storage.stamps import yaml_stamp

_STAMP = yaml_stamp("import")


def write_config(target: str, text: str) -> None:
    """Replaces an earlier import's config only if nobody has edited it since."""
    content = text.encode()

    def is_unedited(file: Location) -> bool:
        # Seedbed 0.1 stamped nothing, but a file that equals the new one has nothing to lose.
        return _STAMP.is_on(file) or read_start(file, len(content) + 1) == content

    kind = OutputKind("an imported config", is_unedited)
    OutputFile(target, kind).write(_STAMP.added_to(content))
