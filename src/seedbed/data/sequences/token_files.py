"""Token ids in bare binary files, as nanoGPT and llm.c write them."""

import functools
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from seedbed.config import setting
from seedbed.data.listing import files_matching
from seedbed.data.paths import PathOrUrl
from seedbed.data.sequences.arrays import Arrays
from seedbed.data.sequences.documents import Documents
from seedbed.data.source import SourceConfig
from seedbed.errors import DataError

_LLM_C_HEADER_BYTES = 1024
_LLM_C_TYPES = {20240520: "uint16", 20240801: "uint32"}
_PICKLED_WEIGHTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")
_BYTES_TO_SNIFF = 2**16


class TokenFiles(SourceConfig):
    """Token ids in .bin files. Each file is one stream, in which an end token ends a document."""

    data_kind: ClassVar[str] = "tokens"
    default_recipe: ClassVar[str] = "quick_gpt"

    files: tuple[PathOrUrl, ...] = setting("Files or patterns.", min_length=1)
    dtype: Literal["uint16", "uint32"] = setting(
        "The type of the ids, which are little-endian.", default="uint16"
    )

    def open(self) -> Documents:
        return _Streams(files_matching(self.files, ".bin files of token ids"), self.dtype)

    @classmethod
    def fitting(cls, patterns: list[str], first: Path) -> "TokenFiles":
        """Returns the source with the type that llm.c's header states, or that the ids suggest."""
        head = _head(first)
        halves = np.frombuffer(head[: len(head) // 4 * 4], "<u2")
        # Read as 16 bits, every other value of a 32-bit file is nearly 0.
        is_wide = halves[1::2].max(initial=0) < 4 <= halves[::2].max(initial=0)
        dtype = _stated_type(head) or ("uint32" if is_wide else "uint16")
        return cls.model_validate({"files": patterns, "dtype": dtype})


class _Streams(Arrays):
    has_inner_ends = True

    def __init__(self, paths: list[Path], dtype: str) -> None:
        super().__init__(paths, functools.partial(_mapped, dtype=dtype), dtype)

    def place(self, index: int) -> str:
        return str(self._paths[index])


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_BYTES_TO_SNIFF)
    except OSError as error:
        raise DataError(f"{path}: cannot be read: {error.strerror}.") from error


def _stated_type(head: bytes) -> str | None:
    return _LLM_C_TYPES.get(int.from_bytes(head[:4], "little"))


def _mapped(path: Path, dtype: str) -> np.ndarray:
    head = _head(path)
    if head.startswith(_PICKLED_WEIGHTS):
        raise DataError(f"{path}: holds PyTorch weights, not token ids. Give other data.")
    stated = _stated_type(head)
    if stated not in (None, dtype):
        raise DataError(f"{path}: its header says {stated}. Set the source's dtype to that.")
    offset = _LLM_C_HEADER_BYTES if stated else 0
    stored = np.dtype(dtype).newbyteorder("<")
    size = path.stat().st_size - offset
    is_cut = stated and size != stored.itemsize * int.from_bytes(head[8:12], "little")
    if size <= 0 or size % stored.itemsize or is_cut:
        raise DataError(
            f"{path}: is not a whole file of {dtype} ids. Copy it again, or set the source's dtype."
        )
    return np.memmap(path, stored, "r", offset)[None]
