"""The integers in Thrift's compact encoding, in which Parquet describes itself."""

from collections.abc import Callable, Mapping
from typing import IO, Any

_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST = range(10)
_STRUCT = 12
_MAX_DEPTH = 8
_MAX_FIELDS = 64


def read_struct(
    file: IO[bytes], lists: Mapping[int, Callable[[IO[bytes]], Any]] | None = None, depth: int = 0
) -> dict[int, Any]:
    """Integers and structures by their field's number. Raises ValueError for damage.

    Only the lists in `lists` are kept, each item as its function reads it.
    """
    fields: dict[int, Any] = {}
    number = 0
    for _ in range(_MAX_FIELDS):
        step, kind = divmod(_byte(file), 16)
        if kind == _STOP:
            return fields
        number = number + step if step else _signed(file)
        if kind == _LIST and lists and number in lists:
            fields[number] = [lists[number](file) for _ in range(_list_header(file)[0])]
        elif kind not in (_TRUE, _FALSE):
            fields[number] = _value(file, kind, depth + 1)
    raise ValueError("a header has too many fields")


def _value(file: IO[bytes], kind: int, depth: int) -> Any:
    if kind in (_I16, _I32, _I64):
        return _signed(file)
    if kind == _STRUCT and depth < _MAX_DEPTH:
        return read_struct(file, None, depth)
    if kind == _LIST and depth < _MAX_DEPTH:
        count, item = _list_header(file)
        for _ in range(count):
            _value(file, item, depth + 1)
    elif kind == _BINARY:
        file.seek(_unsigned(file), 1)
    elif kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        for _ in range(8 if kind == _DOUBLE else 1):
            _byte(file)
    else:
        raise ValueError("a header has a field of an unknown type")
    return None


def _list_header(file: IO[bytes]) -> tuple[int, int]:
    count, kind = divmod(_byte(file), 16)
    return _unsigned(file) if count == 15 else count, kind


def _byte(file: IO[bytes]) -> int:
    if data := file.read(1):
        return data[0]
    raise ValueError("a header is cut short")


def _unsigned(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = _byte(file)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a header has an endless number")


def _signed(file: IO[bytes]) -> int:
    value = _unsigned(file)
    return (value >> 1) ^ -(value & 1)
