"""Records which examples a run has trained on and which it holds out, by their content hashes."""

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
    """The trained and held-out examples that a run stores. Both arrays of digests are sorted."""

    trained: np.ndarray | None = None
    """Every example that the weights have been trained on, or None if that is not known."""

    held_out: np.ndarray | None = None
    """The validation part of the training data, or None if that is not known."""

    share: float = 0.0
    """The share that `data.holdout` or `data.folds` asked to hold out."""

    group_by: str | None = None
    """The `data.group_by` that grouped them."""

    by_name: str | None = None
    """The fingerprint of the training data, if an older release chose the holdout by name."""

    by_record: bool = False
    """Whether the digests are of whole records, even where the source has other units."""

    is_migrated: bool = False
    """Whether the run began under a release that stored none of this."""

    fold: int | None = None
    """The `data.fold` that chose the held-out examples."""

    def to_bytes(self) -> bytes:
        """Returns a zip archive, whose checksums expose damage."""
        settings = dict(vars(self))
        if self.fold is None:  # Releases without folds can then read it.
            del settings["fold"]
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
        """Reads what `to_bytes` wrote. Raises ValueError if it is damaged or too new."""
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if any(each.compress_type != zipfile.ZIP_STORED for each in archive.infolist()):
                    raise zipfile.BadZipFile  # It could unpack to any size.
                members = {name: archive.read(name) for name in archive.namelist()}
            about = json.loads(members.pop("about.json"))
            is_too_new = about.pop("version") > _VERSION
            if not is_too_new:
                arrays = {name: np.frombuffer(data, "<u8") for name, data in members.items()}
                return cls(**(about | arrays))
        except Exception as error:  # zipfile raises many types for damaged headers.
            raise ValueError("is damaged. Restore it from a copy of the run.") from error
        raise ValueError("was written by a newer Seedbed. Upgrade.")


def union(*digests: np.ndarray | None) -> np.ndarray:
    """Returns the sorted, distinct digests of all the arrays that are known."""
    return np.unique(np.concatenate([NO_DIGESTS, *(x for x in digests if x is not None)]))
