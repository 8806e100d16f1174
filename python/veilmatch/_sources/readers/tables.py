"""Tables in text: CSV, TSV, and what psql, COPY and numpy.savetxt write."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice, takewhile
from operator import itemgetter

from ..._text import counted, is_unicode, quoted
from ..files import Fault, file_error, or_fault
from ..id_files import whole_id
from ..source import MAX_DIM, OWN_FIELDS, Record
from . import names, postgres
from .cells import SPACES
from .numbers import (
    SHORTENED,
    cell_entries,
    is_null,
    is_shortened,
    opens_vector,
    parse_entries,
    parse_many,
)
from .records import Parsed, batches, grouped
from .survey import Survey, is_decoration, survey, take_sample
from .text import head_text, numbered_lines, open_text

SUFFIXES = (".csv", ".tsv", ".txt", ".copy", ".sql")

_BLOCK_CHARS = 1 << 20
_BLOCK_ROWS = 4096
_TOTAL = re.compile(r"(?:(?:grand )?totals?|sum|mean|average):?", re.IGNORECASE)
# What a spreadsheet or pandas makes of a long number, or of a failed formula, is the same for many.
_SPOILT_ID = re.compile(r"[1-9](?:[.,]\d+)?[Ee]\+\d\d|\d{16,}[.,]0|#(?:N/A|NAME\?|(?:REF|VALUE)!)")
_NUMBER = r"(?:np\.\w+\()?[-+\u2212]?(?:\d++[.,]?+\d*+|\.\d++)(?:[eE][-+]?\d+)?\)?"
_GAP = r'(?:"?[,;|\t] *"?|"? +"?)'
# A row of numbers, a vector, a column of fractions, or a header of numbered names.
_SIGNS = re.compile(
    rf'(?:^|[,;|\t ])"?{_NUMBER}(?>(?:{_GAP}{_NUMBER})+)(?:"?[,;|\t]|"? *$)'
    rf"|[\[{{(] *{_NUMBER}[,; ]+(?:{_NUMBER}|\.\.\.)"
    r"|^ *-?\d\.\d+(?:e[-+]\d+)?\n *-?\d\.\d"
    r"|(?:[^\W\d][\w .-]{0,30}\d\"?[,;\t]\"?){16}",
    re.MULTILINE,
)


def recognises(head: bytes) -> bool:
    return _SIGNS.search(head_text(head)) is not None


def read(path: str, dim: int | None, id_column: str | None) -> Iterator[Record]:
    with open_text(path) as text:
        table = survey(take_sample(numbered_lines(path, text)), dim, id_column)
        text.seek(0)
        data = dropwhile(lambda line: line[0] < table.first_line, numbered_lines(path, text))
        rows = table.dialect.rows(_until_end_of_copy(path, data) if table.dumped else data)
        if len(table.layout.vector) == 1 and not table.layout.in_one_cell and dim != 1:
            yield from batches(path, "line", [_upright_vector(path, table, rows)], dim)
        else:
            yield from batches(path, "line", _without_total(_records(table, rows)), dim)


def _until_end_of_copy(path: str, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    yield from takewhile(lambda line: line[1] != postgres.END_OF_COPY, lines)
    for number, text in lines:
        if "\t" in text and any(map(opens_vector, text.split("\t"))):
            raise file_error(
                path, f"has a second table of vectors at line {number}; dump one table in each file"
            )


def _records(table: Survey, rows: Iterable[tuple[int, str]]) -> Iterator[Parsed]:
    cutter = _Cutter(table)
    for block in grouped(rows, lambda row: len(row[1]), _BLOCK_CHARS, _BLOCK_ROWS):
        cut = [
            (line, *cutter.cut(row))
            for line, row in block
            if row != table.header_text and not is_decoration(row)
        ]
        vectors = iter(parse_many([entries for *_, entries in cut if isinstance(entries, str)]))
        for line, id, model, entries in cut:
            yield Parsed(line, id, next(vectors) if isinstance(entries, str) else entries, model)


def _without_total(records: Iterable[Parsed]) -> Iterator[Parsed]:
    """The sum or the mean of everyone's vectors would be a template that many people match."""
    last, count = None, 0
    for record in records:
        if last:
            yield last
        last, count = record, count + 1
    if last and count > 2 and _TOTAL.fullmatch(last.id or ""):
        fault = Fault(
            "looks like a spreadsheet's total; delete it, or move it up if it is a person"
        )
        last = last._replace(vector=fault)
    if last:
        yield last


def _upright_vector(path: str, table: Survey, rows: Iterable[tuple[int, str]]) -> Parsed:
    """numpy.savetxt writes a lone vector with one number a line."""
    if table.layout.id is not None:
        raise file_error(path, "has one number for each id; save each vector in one row")
    cutter = _Cutter(table)
    entries = [cutter.cut(row)[2] for _, row in islice(rows, MAX_DIM + 1)]
    for entry in entries:
        if isinstance(entry, Fault):
            return Parsed(table.first_line, None, entry)
    return Parsed(table.first_line, None, or_fault(parse_entries, ",".join(map(str, entries))))


class _Cutter:
    """Takes from a row its id, its model, and its entries with commas between them."""

    def __init__(self, table: Survey) -> None:
        self._table = table
        self._delimiter = table.dialect.delimiter
        self._own = (tuple(table.header or ()), table.layout.vector) == (OWN_FIELDS, [3])
        self._copied = table.dumped or (self._delimiter == "\t" and table.layout.in_one_cell)
        columns = table.layout.vector
        self._pick = itemgetter(*columns, columns[0])
        self._start, self._stop = columns[0], columns[-1] + 1
        self._length = table.cells[-1]
        self._in_one_run = (
            not table.layout.in_one_cell
            and self._delimiter != SPACES
            and columns == list(range(self._start, self._stop))
        )

    def cut(self, row: str) -> tuple[str | None, str | None, str | Fault]:
        id = None
        try:
            cells, run = self._cut_around_run(row) or (self._table.dialect.split(row), None)
            id = self._id(cells, row)
            if id is not None and not is_unicode(id):
                raise Fault("the id is not UTF-8 text; save the file as UTF-8")
            if id and _SPOILT_ID.fullmatch(id) and f'"{id}"' not in row:
                raise Fault(
                    "the id looks spoilt by a spreadsheet; export it again with the ids as text, "
                    "or put it in quotes if it is right"
                )
            entries = self._entries(cells, row) if run is None else self._with_commas(run)
            return id, self._model(cells), entries
        except Fault as fault:
            return id, None, fault

    def _cut_around_run(self, row: str) -> tuple[list[str], str] | None:
        """The usual row needs no string for each of its numbers."""
        delimiter = self._delimiter
        if not self._in_one_run or '"' in row or row.count(delimiter) != self._length - 1:
            return None
        *before, rest = row.split(delimiter, self._start)
        run, *after = rest.rsplit(delimiter, self._length - self._stop)
        return ([*before, *[""] * (self._stop - self._start), *after] if after else before), run

    def _model(self, cells: list[str]) -> str | None:
        at = self._table.layout.model
        if at is None or at >= len(cells) or is_null(cells[at]):
            return None
        return names.model_named(cells[at].removeprefix("'"))

    def _id(self, cells: list[str], row: str) -> str | None:
        at = self._table.layout.id
        if at is None or at >= len(cells):
            return None
        id = cells[at]
        if self._own:
            return id.removeprefix("'")
        # COPY takes any delimiter. As an id, its null would make one person of many.
        if id == postgres.NULL:
            return ""
        if self._copied and "\\" in id:
            id = postgres.copied_text(id, certain=self._table.dumped)
        # Spaces around a cell are there to align it, unless they are inside its quotes.
        bare = id.strip(" ")
        return id if bare != id and '"{}"'.format(id.replace('"', '""')) in row else whole_id(bare)

    def _entries(self, cells: list[str], row: str) -> str:
        allowed = self._table.cells
        if len(cells) < allowed[0] or "".join(cells[allowed[-1] :]).strip():
            if is_shortened(row):
                raise Fault(SHORTENED)
            while len(cells) > allowed[-1] and not cells[-1].strip():
                cells.pop()
            raise Fault(f"has {counted(len(cells), 'cell')}, but the table has {allowed[-1]:,}")
        if self._table.layout.in_one_cell:
            return cell_entries(cells[self._start])
        # A cell that was in quotes may hold the delimiter.
        run = "\0".join(self._pick(cells)[:-1]).replace("\n", " ")
        if run.count("\0") != len(self._table.layout.vector) - 1:
            raise Fault("holds a NUL character; copy or export the file again")
        return self._with_commas(run, "\0")

    def _with_commas(self, run: str, delimiter: str | None = None) -> str:
        delimiter = delimiter or self._delimiter
        if delimiter == ",":
            return run
        mark, foreign = ",." if self._table.decimal_comma else ".,"
        if foreign in run and not is_shortened(run):
            odd = next(cell for cell in run.split(delimiter) if foreign in cell)
            raise Fault(f"{quoted(odd)} is not a number in a file whose decimal mark is {mark!r}")
        return run.replace(",", ".").replace(delimiter, ",")
