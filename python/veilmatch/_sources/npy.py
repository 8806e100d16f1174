"""NumPy's .npy format, streamed.

`np.load` would hold a whole file in memory, or map it and let it fill the resident set, and it
trusts the lengths in a header.
"""

import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._text import printable
from ..errors import LimitError, SourceError
from .files import changed, file_error, file_size, open_file
from .source import MAX_DIM, TOO_WIDE, Source, table_shape, table_source

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 10_000

# Column-major data is gathered this many chunks at a time: in an archive, each gathering is a pass
# over the whole array.
_CHUNKS_IN_BLOCK = 8

_LENGTH_BYTES = {b"\1\0": 2, b"\2\0": 4, b"\3\0": 4}

# Opens the bytes of one array, in a file or in an archive, and gives their length.
Opener: TypeAlias = Callable[[], AbstractContextManager[tuple[IO[bytes], int]]]


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


class StoredArray:
    """An array whose header has been checked and whose data is read on demand."""

    def __init__(self, name: str, opener: Opener) -> None:
        self.name = name
        self._opener = opener
        with opener() as (stream, size):
            self.header = self._read_header(stream, size)

    @classmethod
    def in_file(cls, path: str) -> "StoredArray":
        return cls(path, partial(_open_plain, path))

    def table_shape(self) -> tuple[int, int]:
        count, width = table_shape(self.name, self.header.shape, self.header.dtype, SourceError)
        if count == 0 or width == 0:
            raise file_error(self.name, f"is empty: it has shape {self.header.shape}")
        return count, width

    def read(self, count: int, width: int, step: int) -> Iterator[NDArray[Any]]:
        """The array as `count` rows of `width` entries, `step` rows at a time."""
        # Not on opening, so that a caller can tell a table that only needs transposing.
        if width > MAX_DIM:
            raise LimitError(f"{printable(self.name)}: {TOO_WIDE}")
        with self._opener() as (stream, size):
            if self._read_header(stream, size) != self.header:
                raise changed(self.name)
            if self.header.fortran_order and min(count, width) > 1:
                yield from self._read_column_major(stream, count, width, step)
            else:
                for start in range(0, count, step):
                    rows = min(step, count - start)
                    yield self._read_entries(stream, rows * width).reshape(rows, width)

    def _read_column_major(
        self, stream: IO[bytes], count: int, width: int, step: int
    ) -> Iterator[NDArray[Any]]:
        origin, dtype = stream.tell(), self.header.dtype
        block_rows = step * _CHUNKS_IN_BLOCK
        for start in range(0, count, block_rows):
            rows = min(block_rows, count - start)
            block = np.empty((width, rows), dtype)
            for column in range(width):
                stream.seek(origin + (column * count + start) * dtype.itemsize)
                block[column] = self._read_entries(stream, rows)
            for offset in range(0, rows, step):
                yield block[:, offset : offset + step].T

    def _read_entries(self, stream: IO[bytes], count: int) -> NDArray[Any]:
        dtype = self.header.dtype
        return np.frombuffer(self._read_exactly(stream, count * dtype.itemsize), dtype)

    def _read_exactly(self, stream: IO[bytes], size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise file_error(self.name, "is truncated; copy or export it again")
        return data

    def _read_header(self, stream: IO[bytes], size: int) -> Header:
        if stream.read(len(MAGIC)) != MAGIC:
            raise file_error(self.name, "is not a NumPy array; write it with numpy.save")
        length_bytes = _LENGTH_BYTES.get(self._read_exactly(stream, 2))
        if length_bytes is None:
            raise file_error(
                self.name, "is in an unknown version of the .npy format; export it again"
            )
        length = int.from_bytes(self._read_exactly(stream, length_bytes), "little")
        if length > MAX_HEADER_BYTES:
            raise file_error(self.name, f"claims a header of more than {MAX_HEADER_BYTES:,} bytes")
        header = self._parse_header(self._read_exactly(stream, length))

        promised = math.prod(header.shape) * header.dtype.itemsize
        present = size - stream.tell()
        if present < promised:
            raise file_error(
                self.name, f"is truncated: too short for shape {header.shape}; copy it again"
            )
        if present > promised:
            raise file_error(
                self.name, "has bytes after the end of its array; save one array in each file"
            )
        return header

    def _parse_header(self, text: bytes) -> Header:
        # The versions differ only in the size of the length, and in how fields' names are encoded.
        framed = io.BytesIO(len(text).to_bytes(4, "little") + text)
        try:
            with warnings.catch_warnings(action="ignore"):
                header = Header(*np.lib.format.read_array_header_2_0(framed))
            if min(header.shape, default=0) < 0 or bool in map(type, header.shape):
                raise ValueError(header.shape)
        # It raises whatever Python's parser does.
        except Exception as cause:
            raise file_error(self.name, "has a damaged header; copy or export it again") from cause
        if header.dtype.kind == "O":
            raise file_error(
                self.name,
                "holds Python objects, which need pickle and could run code; "
                "save an array of plain numbers or text instead",
            )
        if header.dtype.kind not in "biufcSU" or header.dtype.itemsize <= 0:
            raise file_error(
                self.name, "holds neither plain numbers nor text; convert it with astype"
            )
        return header


@contextmanager
def _open_plain(path: str) -> Iterator[tuple[IO[bytes], int]]:
    with open_file(path) as file:
        yield file, file_size(file)


def open_npy(path: str) -> Source:
    array = StoredArray.in_file(path)
    shape = array.table_shape()
    source = table_source(path, shape, array.header.dtype, partial(array.read, *shape))
    return replace(source, named_by_stem=True)
