"""A description of some records, and a way to stream them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._common.arguments import PathName
from .._text import printable
from ..errors import Error, SourceError

Templates: TypeAlias = ArrayLike | PathName | Sequence[PathName]
# As the core takes them: two-dimensional, C-contiguous, aligned, in native byte order.
Rows: TypeAlias = NDArray[np.float32] | NDArray[np.float64]
Medium: TypeAlias = Literal["image", "audio"]

CHUNK_BYTES = 8 << 20
MAX_CHUNK_ROWS = 65_536
#: The widest gallery.
MAX_DIM = 65_536
TOO_WIDE = f"a vector may have at most {MAX_DIM:,} entries; save one vector in each record"
#: As `id_column`: whatever a file holds, take no ids from it.
NO_COLUMN = "none"
#: What `veilmatch embed` writes.
OWN_FIELDS = ("id", "file", "model", "embedding")


class IdDoubt(SourceError):
    """It is not plain which of a file's columns holds the ids."""


@dataclass(frozen=True)
class Batch:
    """Neighbouring records that were read whole: a few megabytes at most."""

    #: Shape (records, width), of any real type.
    rows: NDArray[Any]
    #: One for each row, exactly as typed, or None if the file has no ids.
    ids: list[str] | None
    #: Where each row is in its file, counted in `unit`s.
    places: Sequence[int]
    #: Such as "line", "record" or "row".
    unit: str
    #: The model that the file says made these rows, if it says.
    model: str | None = None


@dataclass(frozen=True)
class BadRecord:
    """One record that gave no row. It keeps its place in line, so that the rest can go on."""

    #: Its message names the file and the place.
    error: Error
    place: int
    id: str | None = None


#: What a reader yields, in the order of its file.
Record: TypeAlias = Batch | BadRecord


@dataclass(frozen=True)
class Source:
    """The records of one file or array. It holds no file open, so a folder may have any number."""

    #: The path as the user typed it, or the name of the argument that held the array.
    name: str
    #: Streams the records from the start. A photo or recording has none until a model reads it.
    read: Callable[[], Iterator[Record]]
    #: How many records it has, good or bad. None for several, in a file too long to count cheaply.
    count: int | None
    #: Of its rows, if it has any.
    width: int | None = None
    has_ids: bool = False
    #: Set if it may have ids, but is read without. That matters only where ids are needed.
    doubt: IdDoubt | None = None
    #: The model that the file says made its rows.
    model: str | None = None
    #: Set for a photo or recording. That is one record, however many templates it gives.
    medium: Medium | None = None
    #: Whether the file's name is the id of a lone record in it, as in `alice.npy`.
    named_by_stem: bool = False
    #: How many levels inside a folder that the user gave: 1 for `FOLDER/x.npy`; else 0.
    depth: int = 0

    def exact_count(self) -> int:
        """`count`, even if that takes a pass over the file."""
        return sum(map(size, self.read())) if self.count is None else self.count

    def place(self, batch: Batch, at: int) -> str:
        """Where a row is, for a message."""
        name = printable(self.name)
        return name if self.medium else f"{name}, {batch.unit} {batch.places[at]}"


@dataclass(frozen=True)
class Unusable:
    """A file that gave no source. It keeps its place in line, so that the rest can go on."""

    name: str
    error: Error


_Good = TypeVar("_Good", Batch, Source)


def size(record: Record) -> int:
    return len(record.rows) if isinstance(record, Batch) else 1


def good(item: _Good | BadRecord | Unusable) -> _Good:
    """For callers that stop at the first bad record or file."""
    if isinstance(item, BadRecord | Unusable):
        raise item.error
    return item


def chunk_rows(width: int, dtype: np.dtype[Any]) -> int:
    return max(1, min(MAX_CHUNK_ROWS, CHUNK_BYTES // (width * _core_dtype(dtype).itemsize)))


def table_source(
    name: str,
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    chunks: Callable[[int], Iterator[NDArray[Any]]],
    ids: Callable[[], Iterator[str]] | None = None,
) -> Source:
    """A table of known shape, whose `chunks` streams at most the given number of rows at a time."""
    count, width = shape

    def read() -> Iterator[Batch]:
        step = chunk_rows(width, dtype)
        labels = ids() if ids else None
        for number, rows in enumerate(chunks(step)):
            own = None if labels is None else list(islice(labels, len(rows)))
            yield Batch(rows, own, range(number * step, number * step + len(rows)), "row")

    return Source(name, read, count, width, has_ids=ids is not None)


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


def core_rows(stored: NDArray[Any]) -> Rows:
    # What overflows becomes infinite, and is then refused by row like any other infinity.
    with np.errstate(all="ignore"):
        return np.require(stored, _core_dtype(stored.dtype), ["C", "A", "E"])
