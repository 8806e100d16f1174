"""NumPy's .npz format: a zip archive of .npy files."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from numpy.typing import NDArray

from .._text import printable, quoted
from ..errors import Error, SourceError
from .files import changed, open_file
from .npy import StoredArray
from .source import CHUNK_BYTES

# An archive with members, and an empty one.
MAGICS = (b"PK\3\4", b"PK\5\6")

# What `zipfile` raises for a damaged or encrypted archive.
_ZIP_FAILURES = (
    BadZipFile,
    EOFError,
    OverflowError,
    RuntimeError,
    ValueError,
    struct.error,
    zlib.error,
)


def keys_in(path: str) -> list[str]:
    with _open_archive(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def member(path: str, key: str) -> StoredArray:
    return StoredArray(f"{path}, array {quoted(key)}", partial(_open_member, path, key))


def read_rows(path: str, key: str, rows: StoredArray, step: int) -> Iterator[NDArray[Any]]:
    if rows.header.fortran_order:
        # Only reading straight through checks a member's CRC, and column-major data needs seeks.
        with _open_member(path, key) as (stream, _):
            while stream.read(CHUNK_BYTES):
                pass
    yield from rows.read(*rows.table_shape(), step)


@contextmanager
def _open_member(path: str, key: str) -> Iterator[tuple[IO[bytes], int]]:
    with _open_archive(path) as archive:
        entry = archive.NameToInfo.get(f"{key}.npy")
        if entry is None:
            raise changed(path)
        # `zipfile` puts no bound on the memory that the other methods expand into.
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise SourceError(
                f"{printable(path)}: is compressed in a way that NumPy does not write; "
                "save it with numpy.savez_compressed"
            )
        with archive.open(entry) as stream:
            yield stream, entry.file_size


@contextmanager
def _open_archive(path: str) -> Iterator[ZipFile]:
    with open_file(path) as file:
        try:
            with ZipFile(file) as archive:
                yield archive
        except Error:
            raise
        except _ZIP_FAILURES as cause:
            raise SourceError(
                f"{printable(path)}: is a damaged, truncated or encrypted archive; "
                "copy or export it again"
            ) from cause
