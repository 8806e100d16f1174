"""JSON and JSON Lines."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise

from ..._text import is_unicode
from ...errors import LimitError
from ..files import Fault, or_fault
from ..source import Record
from .json_stream import Scanner, parse
from .records import Parsed, batches
from .shapes import Found, Scope, find, shared_names
from .text import MAX_RECORD_CHARS, head_text, numbered_lines, open_text

SUFFIXES = (".json", ".jsonl", ".ndjson")

_FIRST_LINES = 32
_MAX_ID_CHARS = 4096
# A vector in braces, one with spaces between its entries, or one with an id after it, is a table's.
_START = re.compile(
    r"""\{\s*["'}]|\[\s*(?:[\[{"\]]|null)|"""
    r"\[\s*+(?>(?:[-0-9.eE+]++\s*+,\s*+)*)[-0-9.eE+]*+\s*+(?:\] *(?:\n|\Z)|\Z)"
)
# Not valid, but this reader can best say why.
_LATE_START = re.compile(r'(?:(?://|#|```|null).*\n){1,8}[\s\[]*\{\s*"')


def recognises(head: bytes) -> bool:
    text = head_text(head)
    return bool(_START.match(text) or _LATE_START.match(text))


def read(path: str, dim: int | None, id_column: str | None) -> Iterator[Record]:
    top = Scope(id_column, {})
    if _has_a_value_on_each_line(path):
        yield from batches(path, "line", _by_line(path, top), dim)
    else:
        found = enumerate(_in_document(path, top), 1)
        yield from batches(path, "record", (_record(*pair) for pair in found), dim)


def _has_a_value_on_each_line(path: str) -> bool:
    """In one document, two whole values never follow each other with no comma between."""
    with open_text(path) as text:
        lines = [line for line in text.read(MAX_RECORD_CHARS).split("\n") if line.strip()]
    if len(lines) < 2:
        return False
    whole = [not isinstance(_parsed(line), Fault) for line in lines[:4]]
    return whole[0] or any(a and b for a, b in pairwise(whole)) or whole == [False, True]


def _parsed(line: str) -> object:
    # Files that were joined each bring their byte order mark.
    return or_fault(parse, line.removeprefix("\ufeff"))


def _by_line(path: str, top: Scope) -> Iterator[Parsed]:
    with open_text(path) as text:
        lines = (line for line in numbered_lines(path, text) if line[1].strip())
        first = list(islice(lines, _FIRST_LINES))
        fields = shared_names(_parsed(line) for _, line in first)
        for number, line in chain(first, lines):
            value = _parsed(line)
            if isinstance(value, Fault):
                yield Parsed(number, None, value)
            else:
                yield from (_record(number, found) for found in find(value, top, 1, fields))


def _in_document(path: str, top: Scope) -> Iterator[Found]:
    with open_text(path) as text:
        scanner = Scanner(path, text)
        # jq prints one indented value after another.
        while scanner.peek():
            with scanner.value() as value:
                yield from find(value, top)


def _record(place: int, found: Found) -> Parsed:
    # One id may own any number of vectors, and would be gone through for each.
    if found.id is not None and len(found.id) > _MAX_ID_CHARS:
        fault = Fault(f"its id has more than {_MAX_ID_CHARS:,} characters; shorten it", LimitError)
        return Parsed(place, found.id[:_MAX_ID_CHARS], fault)
    if found.id is not None and not is_unicode(found.id):
        return Parsed(place, found.id, Fault("the id is not UTF-8 text; save the file as UTF-8"))
    return Parsed(place, *found)
