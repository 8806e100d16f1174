"""What the pages of a Parquet column will expand to.

pyarrow allocates whatever a page's header asks for, and shows only the totals in the footer, which
need not be true. Merely asking it for those aborts the process if the footer is damaged.
"""

from dataclasses import dataclass
from typing import IO

from .thrift import read_struct

# The numbers of fields in parquet.thrift.
_ROW_GROUPS, _COLUMNS, _COLUMN_METADATA = 4, 1, 3
_CHUNK_SIZE, _FIRST_DATA_PAGE, _DICTIONARY_PAGE = 7, 9, 11
_PLAIN_SIZE, _STORED_SIZE, _COUNT = 2, 3, 1
_DATA_PAGES = (5, 8)


@dataclass(frozen=True)
class Pages:
    #: The bytes of the largest page, and of them all, once decompressed.
    largest: int
    total: int
    values: int


def chunk_spans(footer: IO[bytes]) -> list[list[range]]:
    """Where in the file each column of each row group lies."""
    spans: list[list[range]] = read_struct(footer, {_ROW_GROUPS: _row_group})[_ROW_GROUPS]
    return spans


def _row_group(footer: IO[bytes]) -> object:
    return read_struct(footer, {_COLUMNS: _span})[_COLUMNS]


def _span(footer: IO[bytes]) -> range:
    chunk = read_struct(footer)[_COLUMN_METADATA]
    start = chunk[_FIRST_DATA_PAGE]
    if 0 < chunk.get(_DICTIONARY_PAGE, 0) < start:
        start = chunk[_DICTIONARY_PAGE]
    return range(start, start + chunk[_CHUNK_SIZE])


def measure(file: IO[bytes], span: range) -> Pages:
    """Raises KeyError, TypeError or ValueError if the headers are damaged."""
    largest = total = values = 0
    at = span.start
    while at < span.stop:
        file.seek(at)
        header = read_struct(file)
        plain, stored = header[_PLAIN_SIZE], header[_STORED_SIZE]
        count = sum(header[page][_COUNT] for page in _DATA_PAGES if page in header)
        if min(plain, stored, count) < 0:
            raise ValueError("a page has a negative size")
        largest, total, values = max(largest, plain, stored), total + plain, values + count
        at = file.tell() + stored
    return Pages(largest, total, values)
