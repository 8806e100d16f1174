"""What the pages of a Parquet column will expand to.

pyarrow allocates whatever a page's header asks for, and shows only the totals in the footer, which
need not be true. The headers are Thrift structures in the compact encoding.
"""

from dataclasses import dataclass
from typing import IO, Any

_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY = range(9)
_STRUCT = 12
_MAX_DEPTH = 4
_MAX_FIELDS = 32

_PLAIN_SIZE, _STORED_SIZE, _COUNT = 2, 3, 1
_DATA_PAGES = (5, 8)


@dataclass(frozen=True)
class Pages:
    #: The bytes of the largest page, and of them all, once decompressed.
    largest: int
    total: int
    values: int


def measure(file: IO[bytes], start: int, length: int) -> Pages:
    """Raises ValueError if the headers are damaged."""
    largest = total = values = 0
    at = start
    while at < start + length:
        file.seek(at)
        header = _struct(file, 0)
        try:
            plain, stored = header[_PLAIN_SIZE], header[_STORED_SIZE]
            count = sum(header[page][_COUNT] for page in _DATA_PAGES if page in header)
            if min(plain, stored, count) < 0:
                raise ValueError("a page has a negative size")
        except (KeyError, TypeError):
            raise ValueError("a page has no size") from None
        largest, total, values = max(largest, plain, stored), total + plain, values + count
        at = file.tell() + stored
    return Pages(largest, total, values)


def _struct(file: IO[bytes], depth: int) -> dict[int, Any]:
    fields: dict[int, Any] = {}
    number = 0
    for _ in range(_MAX_FIELDS):
        step, kind = divmod(_byte(file), 16)
        if kind == _STOP:
            return fields
        number = number + step if step else _signed(file)
        if kind in (_I16, _I32, _I64):
            fields[number] = _signed(file)
        elif kind == _STRUCT and depth < _MAX_DEPTH:
            fields[number] = _struct(file, depth + 1)
        elif kind in (_BYTE, _DOUBLE, _BINARY):
            file.seek(_unsigned(file) if kind == _BINARY else 1 if kind == _BYTE else 8, 1)
        elif kind not in (_TRUE, _FALSE):
            break
    raise ValueError("a page has an unknown header")


def _byte(file: IO[bytes]) -> int:
    if data := file.read(1):
        return data[0]
    raise ValueError("a page is cut short")


def _unsigned(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = _byte(file)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a page has an endless number")


def _signed(file: IO[bytes]) -> int:
    value = _unsigned(file)
    return (value >> 1) ^ -(value & 1)
