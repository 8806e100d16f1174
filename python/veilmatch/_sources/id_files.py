"""Ids kept in a text file, one a line, or in a stored array."""

import math
import re
import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any

from numpy.typing import NDArray

from .._text import byte_size, printable
from ..errors import LimitError, SourceError
from . import npy
from .files import encoding_of, file_size, open_file
from .source import CHUNK_BYTES, MAX_CHUNK_ROWS

MAX_FILE_BYTES = 10**9
MAX_STORED_ID_BYTES = 1 << 16

# A float keeps fifteen digits for certain.
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9][0-9]{0,14}))[.,]0")


def whole_id(text: str) -> str:
    """101 for 101.0, which is how pandas writes whole numbers in a column that has had a gap."""
    return whole[1] if (whole := _WHOLE_FLOAT.fullmatch(text)) else text


def read_id_file(path: str) -> list[str]:
    with open_file(path) as file:
        if file_size(file) > MAX_FILE_BYTES:
            raise LimitError(
                f"{printable(path)}: a file of ids may hold at most {byte_size(MAX_FILE_BYTES)}; "
                "enrol in several parts"
            )
        if file.read(len(npy.MAGIC)) == npy.MAGIC:
            return list(stream_ids(npy.StoredArray.in_file(path)))
        file.seek(0)
        text = _decode(path, file.read())

    # Not `splitlines`, which also breaks at separators that may be part of an id.
    lines = [whole_id(line.strip(" \t")) for line in re.split(r"\r\n?|\n", text)]
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


def _decode(path: str, data: bytes) -> str:
    not_text = SourceError(
        f"{printable(path)}: is neither text nor a .npy file; save it as UTF-8, one id a line"
    )
    try:
        text = data.decode(encoding_of(data))
    except UnicodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return text


def count_ids(array: npy.StoredArray) -> int:
    """The length of an array, once it is known to be a list of ids."""
    name, shape, dtype = printable(array.name), array.header.shape, array.header.dtype
    if dtype.kind not in "iuSU":
        raise SourceError(f"{name}: holds {dtype} values; ids must be text or integers")
    if shape[1:] not in ((), (1,)):
        raise SourceError(f"{name}: has shape {shape}; ids must be a flat list")
    if dtype.itemsize > MAX_STORED_ID_BYTES:
        raise LimitError(
            f"{name}: reserves more than {MAX_STORED_ID_BYTES:,} bytes for each id; "
            "save shorter ids"
        )
    return math.prod(shape)


def stream_ids(array: npy.StoredArray) -> Iterator[str]:
    count = count_ids(array)
    step = min(MAX_CHUNK_ROWS, CHUNK_BYTES // array.header.dtype.itemsize)
    chunks = array.read(count, 1, step)
    return chain.from_iterable(_as_text(array.name, chunk.ravel()) for chunk in chunks)


def _as_text(name: str, ids: NDArray[Any]) -> list[str]:
    if ids.dtype.kind == "S":
        # Bytes that are not UTF-8 survive as surrogates, to be refused with their row.
        return [id.decode("utf-8", "surrogateescape") for id in ids.tolist()]
    if ids.dtype.kind == "U" and ids.view(f"{ids.dtype.byteorder}u4").max() > sys.maxunicode:
        raise SourceError(f"{printable(name)}: holds damaged text; copy or export it again")
    return list(map(str, ids.tolist()))
