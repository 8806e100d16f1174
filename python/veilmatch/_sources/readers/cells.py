"""Cutting delimited text into rows, and rows into cells."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..files import Fault
from .numbers import opens_vector
from .text import MAX_RECORD_CHARS

SPACES = " "

# The default is too small for a long vector in one cell.
csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))


@dataclass(frozen=True)
class Dialect:
    #: `SPACES` stands for any run of them.
    delimiter: str
    quoted: bool = True

    def split(self, row: str) -> list[str]:
        """A vector in brackets stays one cell, even if it has no quotes around it."""
        delimiter = self.delimiter
        if delimiter == SPACES:
            row = row.strip()
        if self.quoted and '"' in row:
            cells = self._unquoted(row)
        elif "]" in row and (whole := _ONE_VECTOR.fullmatch(row)) and self._sets_apart(whole):
            before, vector, after = whole.groups()
            return [*self._plain(before)[:-1], vector, *self._plain(after)[1:]]
        else:
            cells = self._plain(row)
        return self._rejoined(cells) if "[" in row or "{" in row or "(" in row else cells

    def _plain(self, text: str) -> list[str]:
        return re.split(r"\s+", text) if self.delimiter == SPACES else text.split(self.delimiter)

    def _sets_apart(self, whole: re.Match[str]) -> bool:
        return {whole[1][-1:], whole[3][:1]} <= {"", self.delimiter} and opens_vector(whole[2])

    def _unquoted(self, row: str) -> list[str]:
        try:
            return next(
                csv.reader([row], delimiter=self.delimiter, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            raise Fault('has a stray quote; inside quotes, write a quote twice ("")') from None

    def _rejoined(self, cells: list[str]) -> list[str]:
        joined: list[str] = []
        start = depth = 0
        for at, cell in enumerate(cells):
            if depth > 0:
                depth += _depth(cell)
                if depth <= 0:
                    joined.append(self.delimiter.join(cells[start : at + 1]))
            elif (opens_vector(cell) or cell in ("[", "{")) and (depth := _depth(cell)) > 0:
                start = at
            else:
                joined.append(cell)
        return [*joined, self.delimiter.join(cells[start:])] if depth > 0 else joined

    def rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """Each row that is not blank, and its first line. A cell may run over several lines."""
        ahead = _Lookahead(iter(lines))
        blank = f'{self.delimiter} \t\xa0"'
        for number, line in ahead:
            if self.quoted and '"' in line and line.count('"') % 2:
                line = self._through_quote(line, ahead)
            elif "[" in line and line.rfind("[") > line.rfind("]"):
                line = _through_bracket(line, ahead)
            if line.lstrip(blank):
                yield number, line

    def _through_quote(self, line: str, ahead: "_Lookahead") -> str:
        """A stray quote spoils its own line only."""
        if self._splits(line):
            return line
        taken, size = [], len(line)
        for following in ahead:
            taken.append(following)
            size += len(following[1]) + 1
            if size > MAX_RECORD_CHARS:
                break
            if following[1].count('"') % 2:
                row = "\n".join([line, *(text for _, text in taken)])
                if self._splits(row):
                    return row
                break
        ahead.put_back(taken)
        return line

    def _splits(self, row: str) -> bool:
        try:
            self._unquoted(row)
        except Fault:
            return False
        return True


_ONE_VECTOR = re.compile(r"([^\[{(]*+)(\[[^\]]*+\])([^\[\]{(]*+)")


def _depth(text: str) -> int:
    return sum(map(text.count, "[{(")) - sum(map(text.count, "]})"))


def _through_bracket(line: str, ahead: "_Lookahead") -> str:
    """NumPy wraps a printed vector, and indents the lines after the first."""
    parts, size = [line], len(line)
    for following in ahead:
        text = following[1]
        size += len(text) + 1
        if not text.startswith(" ") or "[" in text or size > MAX_RECORD_CHARS:
            ahead.put_back([following])
            break
        parts.append(text)
        if "]" in text:
            break
    return " ".join(parts)


class _Lookahead(Iterator[tuple[int, str]]):
    def __init__(self, lines: Iterator[tuple[int, str]]) -> None:
        self._lines = lines
        self._back: deque[tuple[int, str]] = deque()

    def __next__(self) -> tuple[int, str]:
        return self._back.popleft() if self._back else next(self._lines)

    def put_back(self, lines: list[tuple[int, str]]) -> None:
        self._back.extendleft(reversed(lines))
