"""Kaldi's archives of vectors (ark), and its lists of where vectors are (scp)."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ..._text import printable, quoted
from ...errors import LimitError, SourceError
from ..files import HEAD_BYTES, Fault, file_size, open_file, or_fault, read_failure
from ..source import MAX_DIM, TOO_WIDE, Record
from .numbers import parse_vector
from .records import Parsed, batches
from .text import MAX_RECORD_CHARS, TOO_LONG, head_text, numbered_lines, open_text

_BINARY = b"\0B"
_TYPES = {b"FV ": ("<f4", 1), b"DV ": ("<f8", 1), b"FM ": ("<f4", 2), b"DM ": ("<f8", 2)}
_SIZE = struct.Struct("<bi")
_MAX_KEY_BYTES = 2048

# Kaldi parts words at these only, so a key may hold another script's space.
_SPACES = " \t\n\r\f\v"
_WORD_END = re.compile(r"\s+|\Z", re.ASCII)
_BINARY_KEY = re.compile(rb"\s*(?:([^\s\0]+)[ \t])?\0B")
_TEXT_START = re.compile(r'[^\s,;|"\[{]+ +\[\s', re.ASCII)
_SCP_START = re.compile(
    r"[^\s|]+[ \t]+(?:[^\n]*\.[a-zA-Z]\w*:\d+|[^|\n][^\n]*\S ?\|) *(?:\n|\Z)", re.ASCII
)

_CUT_SHORT = "the archive ends inside a vector; copy it again"
_FRAMES = "is a matrix of {} rows, such as the features of frames; give one vector for each key"


class _Damage(Fault):
    """A fault past which the next record cannot be found."""


def recognises_ark(head: bytes) -> bool:
    return bool(_BINARY_KEY.match(head) or _TEXT_START.match(head_text(head)))


def recognises_scp(head: bytes) -> bool:
    text = head_text(head)
    line = text.partition("\n")[0]
    # A table may have bars between its cells, and one at the end.
    return bool(_SCP_START.match(text)) and not re.match(r"[^|]*\|\s*[-\[{\d]|\S+ +\|", line)


def read_ark(path: str, dim: int | None) -> Iterator[Record]:
    with open_file(path) as file:
        if _BINARY_KEY.match(file.read(HEAD_BYTES)):
            file.seek(0)
            yield from batches(path, "record", _binary_records(path, file), dim)
            return
    with open_text(path) as text:
        yield from batches(path, "line", _text_records(numbered_lines(path, text)), dim)


def _binary_records(path: str, file: IO[bytes]) -> Iterator[Parsed]:
    number = 0
    while True:
        number += 1
        start = file.tell()
        head = file.read(_MAX_KEY_BYTES)
        if not head.strip() and len(head) < _MAX_KEY_BYTES:
            return
        key = None
        try:
            match = _BINARY_KEY.match(head)
            if match is None:
                raise _Damage("is damaged or cut short: no key and binary vector start here")
            key = match[1].decode("utf-8", "surrogateescape") if match[1] else None
            file.seek(start + match.end())
            yield Parsed(number, key, _binary_vector(file))
        except _Damage as fault:
            raise fault.kind(f"{printable(path)}, record {number}: {fault.problem}") from None
        except Fault as fault:
            yield Parsed(number, key, fault)


def _binary_vector(file: IO[bytes]) -> NDArray[Any]:
    token = _exactly(file, 3)
    if token not in _TYPES:
        held = "a compressed matrix" if token.startswith(b"CM") else "no vector of real numbers"
        raise _Damage(f"holds {held}; write the embeddings with copy-vector")
    dtype, axes = _TYPES[token]
    sizes = [_SIZE.unpack(_exactly(file, _SIZE.size)) for _ in range(axes)]
    if any(length != 4 or size < 0 for length, size in sizes):
        raise _Damage("has a damaged size; copy the archive again")
    rows, width = (1, *(size for _, size in sizes))[-2:]
    if width > MAX_DIM:
        raise _Damage(TOO_WIDE, LimitError)
    length = rows * width * np.dtype(dtype).itemsize
    if rows == 1 and width:
        return np.frombuffer(_exactly(file, length), dtype)
    if file.tell() + length > file_size(file):
        raise _Damage(_CUT_SHORT)
    file.seek(length, 1)
    raise Fault(_FRAMES.format(rows) if width else "has no embedding")


def _exactly(file: IO[bytes], count: int) -> bytes:
    data = file.read(count)
    if len(data) < count:
        raise _Damage(_CUT_SHORT)
    return data


def _text_records(lines: Iterable[tuple[int, str]]) -> Iterator[Parsed]:
    """A record runs from a line with `[` to one with `]`."""
    start, size = 0, 0
    parts: list[str] = []
    for number, line in lines:
        if parts and "[" in line:
            yield _text_record(start, parts, size)
            parts = []
        if not parts:
            if not line.strip():
                continue
            start, size = number, 0
        size += len(line) + 1
        if size <= MAX_RECORD_CHARS or not parts:
            parts.append(line)
        if "]" in line or "[" not in parts[0]:
            yield _text_record(start, parts, size)
            parts = []
    if parts:
        yield _text_record(start, parts, size)


def _text_record(line: int, parts: list[str], size: int) -> Parsed:
    before, bracket, rest = "\n".join(parts).rpartition("[")
    key = before.strip(_SPACES) or None
    if not bracket:
        return Parsed(line, key, Fault("is not a key and a vector, such as: alice  [ 0.1 0.2 ]"))
    if size > MAX_RECORD_CHARS:
        return Parsed(line, key, Fault(TOO_LONG, LimitError))
    return Parsed(line, key, or_fault(_text_vector, rest))


def _text_vector(text: str) -> NDArray[np.float64]:
    """`text` follows the opening bracket. A matrix starts on the next line."""
    first, *rows = text.split("\n")
    count = sum(bool(row.strip(" ]\t\r")) for row in rows)
    if not first.strip() and count > 1:
        raise Fault(_FRAMES.format(count))
    if re.search(r"\d,\d+ ", text):
        raise Fault("has commas inside its numbers; write decimals with a point")
    return parse_vector(f"[{text}")


def read_scp(path: str, dim: int | None) -> Iterator[Record]:
    with open_text(path) as text:
        yield from batches(path, "line", _listed_records(path, numbered_lines(path, text)), dim)


def _listed_records(path: str, lines: Iterable[tuple[int, str]]) -> Iterator[Parsed]:
    entries = (_entry(number, line) for number, line in lines if line.strip())
    for target, group in groupby(entries, lambda entry: entry[2]):
        run = iter(group)
        try:
            archive, moved = _locate(path, target)
            with open_file(archive) as file:
                for number, key, _, offset in run:
                    try:
                        vector = _vector_at(file, archive, offset, key, moved)
                    except OSError as failure:
                        vector = Fault(str(read_failure(archive, failure)))
                    yield Parsed(number, key, vector)
        except (Fault, SourceError) as cause:
            yield from (Parsed(number, key, Fault(str(cause))) for number, key, _, _ in run)


def _entry(number: int, line: str) -> tuple[int, str, str, int]:
    key, location = _WORD_END.split(line.strip(_SPACES), maxsplit=1)
    target, colon, offset = location.rpartition(":")
    if colon and re.fullmatch(r"[0-9]{1,18}", offset):
        return number, key, target, int(offset)
    return number, key, location, 0


def _locate(scp: str, target: str) -> tuple[str, bool]:
    """The archive, and whether it was found beside the list and not where the list says."""
    if target.endswith("|") or target.startswith("|") or target == "-":
        raise Fault(
            f"{quoted(target)} is a shell pipe, which is never run; "
            "write the vectors to an archive with copy-vector"
        )
    if not target or "\0" in target:
        raise Fault("names no archive; a line is a key and a place, such as: alice xvector.ark:6")
    if target.endswith("]"):
        raise Fault("asks for a range of a vector; write the whole vectors with copy-vector")
    folder = Path(scp).parent
    for place in (Path(target), folder / target, folder / Path(target).name):
        # Unlike `Path.exists` this never raises.
        if os.path.exists(place):  # noqa: PTH110
            return str(place), place != Path(target)
    raise Fault(f"{quoted(target)} is not there; put that archive beside the list")


def _vector_at(
    file: IO[bytes], archive: str, offset: int, key: str, moved: bool
) -> NDArray[Any] | Fault:
    where = f"{printable(archive)}, byte {offset}"
    if offset >= file_size(file):
        return Fault(f"{where}: is past the end; was the archive cut short?")
    if moved and offset:
        # Many archives share a name, such as xvector.1.ark, and a layout too.
        label = f"{key} ".encode("utf-8", "surrogateescape")
        file.seek(max(0, offset - len(label)))
        if file.read(len(label)) != label:
            return Fault(f"{where}: belongs to another key; give the list the archive's full path")
    file.seek(offset)
    try:
        if file.read(len(_BINARY)) == _BINARY:
            return _binary_vector(file)
        file.seek(offset)
        return _text_vector(_bracketed(file))
    except Fault as fault:
        return Fault(f"{where}: {fault.problem}", fault.kind)


def _bracketed(file: IO[bytes]) -> str:
    data = file.read(HEAD_BYTES).lstrip()
    if not data.startswith(b"["):
        raise Fault("no vector starts here; do the list and the archive belong together?")
    while b"]" not in data and (more := file.read(len(data))):
        data += more
        if len(data) > 2 * MAX_RECORD_CHARS:
            raise Fault(TOO_LONG, LimitError)
    inside, bracket, _ = data[1:].partition(b"]")
    return (inside + bracket).decode("utf-8", "replace")
