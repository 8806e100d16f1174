"""JSON of any size, through the standard library's parser.

A value that fits in a window of text is parsed whole. A longer list or object stays in the file,
and is parsed a member at a time whenever it is iterated.
"""

import json
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from ..._text import printable
from ...errors import Error, LimitError
from ..files import Fault
from . import names
from .numbers import SHORTENED, is_shortened
from .text import MAX_RECORD_CHARS, TOO_LONG, open_text

MAX_DEPTH = 16
TOO_DEEP = f"lists and objects may be nested at most {MAX_DEPTH} deep"

_SPACE = re.compile(r"[ \t\n\r]*")
_NUMBER_LIST = re.compile(r"\[\s*[-0-9]")
# A number or a word that the end of the window cut off is at fault from its start.
_LONGEST_TOKEN = 64


class Members(list[tuple[str, Any]]):
    """An object. A dict would keep only the last of the members that share a name."""


_DECODER = json.JSONDecoder(object_pairs_hook=Members)


def parse(text: str) -> object:
    try:
        return _DECODER.decode(text)
    except (RecursionError, ValueError) as cause:
        raise _fault(cause) from None


def _fault(cause: Exception) -> Fault:
    if isinstance(cause, RecursionError):
        return Fault(TOO_DEEP, LimitError)
    if not isinstance(cause, json.JSONDecodeError):
        return Fault("holds an integer with too many digits", LimitError)
    if is_shortened(cause.doc[max(0, cause.pos - 2) : cause.pos + 4]):
        return Fault(SHORTENED)
    if not cause.doc[cause.pos :].strip():
        return Fault("the JSON ends too early; was it cut short?")
    problem = cause.msg.removesuffix(" at").removesuffix(" starting")
    return Fault(f"is not valid JSON ({problem}); write it with json.dump")


class Scanner:
    def __init__(self, path: str, text: IO[str]) -> None:
        self._path = path
        self._text = text
        self._window = ""
        self._at = 0
        #: The characters and the lines before the window.
        self._passed = self._lines = 0
        self._ended = False

    @property
    def offset(self) -> int:
        return self._passed + self._at

    def skip_to(self, offset: int) -> None:
        while offset > self._passed + len(self._window) and not self._ended:
            self._at = len(self._window)
            self._fill()
        self._at = offset - self._passed

    def _fill(self) -> None:
        if self._ended or len(self._window) - self._at >= MAX_RECORD_CHARS:
            return
        self._passed += self._at
        self._lines += self._window.count("\n", 0, self._at)
        more = self._text.read(MAX_RECORD_CHARS)
        self._ended = len(more) < MAX_RECORD_CHARS
        self._window, self._at = self._window[self._at :] + more, 0

    def peek(self) -> str:
        """The next visible character; empty at the end."""
        while True:
            self._fill()
            space = _SPACE.match(self._window, self._at)
            if space is None or space.end() == self._at:
                return self._window[self._at : self._at + 1]
            self._at = space.end()

    def take(self, expected: str) -> str:
        """Passes one of the characters that are expected."""
        char = self.peek()
        if not char or char not in expected:
            wanted = " or ".join(map(repr, expected))
            cause = json.JSONDecodeError(f"Expecting {wanted}", self._window, self._at)
            raise self._error(_fault(cause), self._at)
        self._at += 1
        return char

    @contextmanager
    def value(self, depth: int = 0, name: str = "") -> Iterator[object]:
        """The next value, which is passed when the block ends."""
        char = self.peek()
        try:
            value, self._at = _DECODER.raw_decode(self._window, self._at)
        except json.JSONDecodeError as cause:
            cut = cause.pos > len(self._window) - _LONGEST_TOKEN or "Unterminated" in cause.msg
            if self._ended or not cut:
                raise self._error(_fault(cause), cause.pos) from None
            value = self._long(char, depth, name)
        except (RecursionError, ValueError) as cause:
            raise self._error(_fault(cause), self._at) from None
        yield value
        if isinstance(value, Long):
            self.skip_to(value.end())

    def _long(self, char: str, depth: int, name: str) -> "Long":
        if depth == MAX_DEPTH:
            raise self._error(Fault(TOO_DEEP, LimitError), self._at)
        if char == "{":
            return LongObject(self._path, self.offset, depth)
        numbers = _NUMBER_LIST.match(self._window, self._at)
        if char != "[" or (numbers and names.id_rank(name) is None):
            raise self._error(Fault(TOO_LONG, LimitError), self._at)
        return LongList(self._path, self.offset, depth)

    def _error(self, fault: Fault, at: int) -> Error:
        line = self._lines + self._window.count("\n", 0, at) + 1
        return fault.kind(f"{printable(self._path)}, line {line}: {fault.problem}")


class Long(ABC):
    def __init__(self, path: str, start: int, depth: int) -> None:
        self._path = path
        self._start = start
        self._depth = depth
        self._end: int | None = None

    def __iter__(self) -> Iterator[Any]:
        with open_text(self._path) as text:
            scanner = Scanner(self._path, text)
            scanner.skip_to(self._start)
            closer = "]" if scanner.take("[{") == "[" else "}"
            last = scanner.take(closer) if scanner.peek() == closer else ","
            while last == ",":
                yield from self._member(scanner)
                last = scanner.take(f",{closer}")
            self._end = scanner.offset

    @abstractmethod
    def _member(self, scanner: Scanner) -> Iterator[Any]:
        """Yields the next member, and then passes it."""

    def end(self) -> int:
        if self._end is None:
            deque(self, maxlen=0)
        assert self._end is not None
        return self._end


class LongList(Long):
    def _member(self, scanner: Scanner) -> Iterator[object]:
        with scanner.value(self._depth + 1) as value:
            yield value


class LongObject(Long):
    def _member(self, scanner: Scanner) -> Iterator[tuple[str, object]]:
        if scanner.peek() != '"':
            scanner.take('"')
        with scanner.value() as name:
            scanner.take(":")
        with scanner.value(self._depth + 1, str(name)) as value:
            yield str(name), value
