"""What every reader produces: a description of some rows, and a way to stream them."""

import math
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._text import printable
from ..errors import Error, SourceError, TemplateError

# As the core takes them: two-dimensional, C-contiguous, aligned, in native byte order.
Rows: TypeAlias = NDArray[np.float32] | NDArray[np.float64]

CHUNK_BYTES = 8 << 20
MAX_CHUNK_ROWS = 65_536


@dataclass(frozen=True)
class Source:
    """The rows of one file or array. It holds no file open, so a folder may have any number."""

    #: The path as the user typed it, or the name of the argument that held the array.
    name: str
    count: int
    width: int
    dtype: np.dtype[Any]
    #: Streams the rows as stored, at most the given number at a time.
    read: Callable[[int], Iterator[NDArray[Any]]]
    #: Streams the file's own ids, one for each row, if it has any.
    labels: Callable[[], Iterator[str]] | None = None
    #: Whether the file's name is the id of a lone vector in it, as in `alice.npy`.
    named_by_stem: bool = False
    #: How many levels inside a folder that the user gave: 1 for `FOLDER/x.npy`; else 0.
    depth: int = 0

    @property
    def chunk_rows(self) -> int:
        row_bytes = self.width * _core_dtype(self.dtype).itemsize
        return max(1, min(MAX_CHUNK_ROWS, CHUNK_BYTES // row_bytes))

    def chunks(self) -> Iterator[Rows]:
        """The rows as the core takes them, a few megabytes at a time."""
        return map(_core_rows, self.read(self.chunk_rows))

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"{printable(self.name)}, row {row}"

    def require_width(self, dim: int) -> None:
        if self.width == dim:
            return
        advice = "transpose it" if self.count == dim else "check which model made it"
        raise TemplateError(
            f"{printable(self.name)}: its rows have dimension {self.width}, "
            f"but the gallery has dimension {dim}; {advice}"
        )


@dataclass(frozen=True)
class Unusable:
    """A file that gave no source. It keeps its place in line, so that the rest can go on."""

    name: str
    error: Error


def table_shape(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], error: type[Error]
) -> tuple[int, int]:
    """The number of rows and their width, for an array that is a vector or a table of numbers."""
    if dtype.kind not in "biuf":
        held = {"U": "text", "S": "text", "c": "complex numbers"}.get(dtype.kind, f"{dtype} values")
        raise error(f"{printable(name)}: holds {held}; embeddings must be real numbers")
    if len(shape) not in (1, 2):
        raise error(
            f"{printable(name)}: has shape {shape}; give one vector, or one row for each template"
        )
    return math.prod(shape[:-1]), shape[-1]


def _core_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The narrower of the core's two types that loses nothing."""
    return np.dtype(np.float32 if stored.kind == "f" and stored.itemsize <= 4 else np.float64)


def _core_rows(stored: NDArray[Any]) -> Rows:
    # What overflows becomes infinite, and is then refused by row like any other infinity.
    with np.errstate(all="ignore"):
        return np.require(stored, _core_dtype(stored.dtype), ["C", "A", "E"])


def read_failure(path: str, cause: OSError) -> SourceError:
    return SourceError(f"{printable(path)}: cannot be read: {cause.strerror or cause}")


@contextmanager
def open_file(path: str) -> Iterator[IO[bytes]]:
    """Opens a regular file, and words any failure to read it as a `SourceError`."""
    try:
        # Opening a pipe could block for ever, and a source is read more than once.
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise SourceError(f"{printable(path)}: is not a regular file; save it to one first")
        with Path(path).open("rb") as file:
            yield file
    except OSError as cause:
        raise read_failure(path, cause) from cause


def file_size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size
