"""Which examples a run has trained on and which it holds out, by the hashes of their content."""

import dataclasses
import io
import json
import zipfile

import numpy as np

MAX_TRAINED = 2**27
"""The hashes of more training examples than this would take over 1 GiB, and are not kept."""

NO_DIGESTS = np.zeros(0, np.uint64)

_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Membership:
    """What a run stores about its data. Both arrays of digests are sorted."""

    trained: np.ndarray | None = None
    """All that the weights have ever been trained on, or None if that is not known."""

    held_out: np.ndarray | None = None
    """The validation part of the training data, or None if that is not known."""

    share: float = 0.0
    """The `data.holdout` that chose it."""

    group_by: str | None = None

    by_name: str | None = None
    """The fingerprint of the training data, while the holdout is one that names once chose."""

    by_record: bool = False
    """The digests are of whole records, even where the source has other units."""

    is_migrated: bool = False
    """The run began under a release that stored none of this."""

    def to_bytes(self) -> bytes:
        """Returns a zip archive, whose checksums expose damage."""
        settings = dict(vars(self))
        arrays = {name: settings.pop(name) for name in ("trained", "held_out")}
        members = {name: x.astype("<u8").tobytes() for name, x in arrays.items() if x is not None}
        members["about.json"] = json.dumps({"version": _VERSION, **settings}).encode()
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, member in members.items():
                archive.writestr(zipfile.ZipInfo(name), member)  # No date, so equal runs match.
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Membership":
        """Raises ValueError with the cause if the content is damaged or too new."""
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if any(each.compress_type != zipfile.ZIP_STORED for each in archive.infolist()):
                    raise zipfile.BadZipFile  # It could unpack to any size.
                members = {name: archive.read(name) for name in archive.namelist()}
            about = json.loads(members.pop("about.json"))
            is_too_new = about.pop("version") > _VERSION
            if not is_too_new:
                return cls(**about | {k: np.frombuffer(x, "<u8") for k, x in members.items()})
        except Exception as error:  # zipfile raises many types for damaged headers.
            raise ValueError("is damaged. Restore it from a copy of the run.") from error
        raise ValueError("was written by a newer Seedbed. Upgrade.")


def union(*digests: np.ndarray | None) -> np.ndarray:
    """Returns the sorted, distinct digests of all the arrays that are known."""
    return np.unique(np.concatenate([NO_DIGESTS, *(x for x in digests if x is not None)]))
