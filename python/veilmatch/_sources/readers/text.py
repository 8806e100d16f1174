"""Text files, a bounded line at a time."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from ..._text import printable
from ...errors import LimitError
from ..files import HEAD_BYTES, encoding_of, file_error, open_file

#: Room for the widest vector, at 64 characters a number.
MAX_RECORD_CHARS = 1 << 22
TOO_LONG = f"a record may have at most {MAX_RECORD_CHARS:,} characters; save one vector in each"

_NOT_TEXT = "is not text in UTF-8, or in UTF-16 with a byte order mark; save it as UTF-8"


def head_text(head: bytes) -> str:
    """The start of a file as text, from its first visible character. Empty for a binary file."""
    text = head.decode(encoding_of(head), "replace")
    return "" if "\0" in text else text.replace("\r\n", "\n").replace("\r", "\n").lstrip()


@contextmanager
def open_text(path: str) -> Iterator[IO[str]]:
    """Bytes that are not UTF-8 survive as surrogates, to be refused with their record."""
    with open_file(path) as file:
        head = file.read(HEAD_BYTES)
        file.seek(0)
        encoding = encoding_of(head)
        if "\0" in head.decode(encoding, "replace"):
            raise file_error(path, _NOT_TEXT)
        try:
            with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
                yield text
        except UnicodeError:
            raise file_error(path, _NOT_TEXT) from None


def numbered_lines(path: str, text: IO[str]) -> Iterator[tuple[int, str]]:
    """Each line without its ending, counted from 1."""
    for number, line in enumerate(iter(partial(text.readline, MAX_RECORD_CHARS + 2), ""), 1):
        line = line.removesuffix("\n")
        if len(line) > MAX_RECORD_CHARS:
            raise LimitError(f"{printable(path)}, line {number}: {TOO_LONG}")
        yield number, line
