"""Learning from the first lines of a text table how it was saved."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile, zip_longest

from ..._text import quoted
from ...errors import LimitError
from ..files import Fault
from ..id_files import whole_id
from ..source import MAX_DIM, TOO_WIDE
from . import names, postgres
from .cells import SPACES, Dialect
from .columns import Column, Kind, Layout, choose
from .numbers import bare_number, is_null, is_shortened, opens_vector, vector_width

# A tie goes to the earlier one: a comma or a space may well be part of a cell.
_DELIMITERS = ("\t", ";", "|", ",", SPACES)
_COPY = Dialect("\t", quoted=False)
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_FENCE = re.compile(r"```\w*")
_SAMPLE_LINES = 2000
_SAMPLE_CHARS = 1 << 18
_SAMPLE_ROWS = 64
_LEAST_SAMPLE_LINES = 6
# No vector counts 0, 1, 2... this far.
_TELLING_COUNT = 8
_WHOLE = re.compile(r"[-+]?[0-9]{1,100}")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")


@dataclass(frozen=True)
class Survey:
    dialect: Dialect
    #: The lines before this one are titles and the header.
    first_line: int
    header: list[str] | None
    #: As typed, for it comes again where files were joined.
    header_text: str | None
    layout: Layout
    #: How many cells a row may have, not counting empty ones at its end.
    cells: range
    decimal_comma: bool
    #: Whether it is pg_dump's output.
    dumped: bool


@dataclass(frozen=True)
class _Row:
    line: int
    text: str
    cells: list[str]

    @cached_property
    def numbers(self) -> list[str]:
        return [number for cell in self.cells if (number := bare_number(cell)) is not None]

    @cached_property
    def width(self) -> int:
        """How long a vector it could give."""
        if 2 * len(self.numbers) > len(self.cells) > _TELLING_COUNT:
            return len(self.numbers)
        # Were it alone in its row, a vector with no brackets would hide the true delimiter.
        cells = self.cells if len(self.cells) > 1 else filter(opens_vector, self.cells)
        return max([len(self.numbers), *map(vector_width, cells)])

    @cached_property
    def filled(self) -> int:
        return next(
            (at + 1 for at in reversed(range(len(self.cells))) if self.cells[at].strip()), 0
        )

    @property
    def fractional(self) -> bool:
        return not all(map(_WHOLE.fullmatch, self.numbers))


def take_sample(lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    sample, size = [], 0
    for line in lines:
        if line[1].strip():
            sample.append(line)
            size += len(line[1])
        if len(sample) == _SAMPLE_LINES or (
            size > _SAMPLE_CHARS and len(sample) >= _LEAST_SAMPLE_LINES
        ):
            break
    return sample


def survey(sample: list[tuple[int, str]], dim: int | None, id_column: str | None) -> Survey:
    if any(postgres.EXPANDED.match(text) for _, text in sample):
        raise Fault("is psql's expanded output; export it again after \\x off")
    header: _Row | None
    if dump := _dumped_table(sample):
        dialect, (header, rows) = _COPY, dump
        usual = _usual(rows)
    else:
        dialect, rows = _likeliest_dialect(sample)
        usual = _usual(rows)
        header, rows = _split_header(rows, usual, dialect)
    if not rows:
        raise Fault("holds no embeddings")

    length = _commonest([len(row.cells) for row in rows if row.width >= usual.width] or [0])
    even = [row for row in rows if len(row.cells) == length] or rows
    filled = max(row.filled for row in even)
    titles = _titles(header, filled, dialect) if header else None
    columns = [
        _column(at, titles[at] if titles else None, cells)
        for at, cells in enumerate(zip_longest(*(row.cells for row in even), fillvalue=""))
        if at < (len(titles) if titles else filled)
    ]
    if titles:
        columns += [Column(at, titles[at], Kind.EMPTY) for at in range(len(columns), len(titles))]
    layout = choose(columns, dim, id_column)

    # Only text may be left off the end of a row: a missing number could be any of them.
    needed = max([*layout.vector, layout.id or 0, *(c.at for c in columns if c.numeric)]) + 1
    entries = [row.cells[at] for row in even for at in layout.vector if at < len(row.cells)]
    return Survey(
        dialect,
        header.line + 1 if header else rows[0].line,
        titles,
        header.text if header else None,
        layout,
        range(needed, len(columns) + 1),
        not layout.in_one_cell and _has_decimal_commas(entries, dialect),
        dump is not None,
    )


def _dumped_table(sample: list[tuple[int, str]]) -> tuple[_Row, list[_Row]] | None:
    lines = iter(sample)
    for line, text in lines:
        if columns := postgres.copied_columns(text):
            rows = _rows(list(takewhile(lambda row: row[1] != postgres.END_OF_COPY, lines)), _COPY)
            if any(row.width > 1 and any(map(opens_vector, row.cells)) for row in rows):
                return _Row(line, text, columns), rows
    return None


def _likeliest_dialect(sample: list[tuple[int, str]]) -> tuple[Dialect, list[_Row]]:
    """The one that finds the most numbers."""
    if sample and (declared := _DECLARED.fullmatch(sample[0][1])) and declared[1] != '"':
        sample = sample[1:]
        dialects = [Dialect(declared[1])]
    elif any(postgres.RULER.fullmatch(text) and "+" in text for _, text in sample[:4]):
        dialects = [Dialect("|", quoted=False)]
    else:
        used = [d for d in _DELIMITERS if any(d in text for _, text in sample)]
        dialects = list(map(Dialect, used or _DELIMITERS[:1]))
    tried = [(dialect, _rows(sample, dialect)) for dialect in dialects]
    # The dialects must be judged on the same lines.
    end = min((rows[-1].line for _, rows in tried if len(rows) == _SAMPLE_ROWS), default=None)
    dialect, rows = max(
        tried, key=lambda pair: sum(row.width for row in pair[1] if end is None or row.line <= end)
    )
    if not any(row.width for row in rows):
        dialect, rows = max(tried, key=lambda pair: sum(row.width for row in pair[1]))
    if not any(row.width for row in rows):
        raise Fault("holds no embeddings: its first lines have no numbers and no vectors")
    return dialect, rows


def _rows(sample: list[tuple[int, str]], dialect: Dialect) -> list[_Row]:
    rows = []
    for line, text in dialect.rows(sample):
        if is_decoration(text):
            continue
        gap = None if dialect.delimiter == SPACES else dialect.delimiter
        if len(text) > 2 * MAX_DIM and len(text.split(gap, 2 * MAX_DIM)) > 2 * MAX_DIM:
            raise Fault(f"line {line} is too wide: {TOO_WIDE}", LimitError)
        try:
            cells = dialect.split(text)
        except Fault:
            cells = replace(dialect, quoted=False).split(text)
        rows.append(_Row(line, text, cells))
        if len(rows) == _SAMPLE_ROWS:
            break
    return rows


def is_decoration(text: str) -> bool:
    if text[0] not in "-+|(\\` ":
        return False
    return bool(
        text == postgres.END_OF_COPY
        or _FENCE.fullmatch(text)
        or postgres.FOOTER.fullmatch(text)
        or postgres.RULER.fullmatch(text)
    )


def _commonest(values: Sequence[int]) -> int:
    return max(Counter(values).items(), key=lambda pair: pair[::-1])[0]


def _usual(rows: list[_Row]) -> _Row:
    """A row like most of those with data. The wide ones outweigh any number of titles."""
    weights = Counter[int]()
    for row in rows:
        weights[row.width] += row.width
    width = weights.most_common(1)[0][0]
    return next(row for row in reversed(rows) if row.width == width)


def _split_header(
    rows: list[_Row], usual: _Row, dialect: Dialect
) -> tuple[_Row | None, list[_Row]]:
    """The header, if there is one, and the rows of data."""
    header = None
    for at, row in enumerate(rows):
        if _counts_columns(row, usual, rows[at + 1 :]):
            return row, [other for other in rows[at + 1 :] if other.text != row.text]
        if row.width >= usual.width or any(map(opens_vector, row.cells)):
            break
        if _names_columns(row, usual) and (
            header is None or _known(row) >= _known(rows[header]) or _numbers_columns(row)
        ):
            header = at
    if header is not None:
        return rows[header], [row for row in rows[header + 1 :] if row.text != rows[header].text]
    start = next(at for at, row in enumerate(rows) if row is usual or _is_data(row, usual, dialect))
    return None, rows[start:]


def _counts_columns(row: _Row, usual: _Row, later: list[_Row]) -> bool:
    """Whether it is a header such as pandas writes for an array: 0,1,2."""
    numbers = row.numbers
    if len(numbers) < 2 or row.fractional or 2 * len(numbers) < usual.width:
        return False
    counted = sorted(map(int, numbers))
    if counted[0] not in (0, 1) or counted != list(range(counted[0], counted[0] + len(counted))):
        return False
    words = [cell for cell in row.cells[: row.filled] if bare_number(cell) is None]
    if any(map(opens_vector, words)):
        return False
    if any(names.is_index(word) or names.id_rank(word) is not None for word in words):
        return bool(later)
    if list(map(int, numbers)) != counted:
        return False
    long = len(numbers) >= _TELLING_COUNT
    if not later or not (long or (counted[0] == 0 and len(numbers) > 1 + bool(words))):
        return False
    fractional = 2 * sum(other.fractional for other in later) > len(later)
    # It takes two of these signs. With one it may be either, and with none it is data.
    signs = long + fractional + (not words)
    if signs != 1:
        return signs > 1
    raise Fault(
        f"line {row.line} could be a header or an embedding; add a header such as id,d0,d1,d2"
    )


def _names_columns(row: _Row, usual: _Row) -> bool:
    words = sum(not is_null(cell) and bare_number(cell) is None for cell in row.cells)
    if len(row.numbers) > 1 or row.fractional or any(map(vector_width, row.cells)):
        return False
    if _known(row) and (row.filled > 1 or usual.filled <= 2):
        return True
    # pandas and R give the index no name.
    unnamed = row.filled > 1 and not row.cells[0].strip()
    return row.filled >= usual.filled and words + unnamed + len(row.numbers) >= row.filled


def _numbers_columns(row: _Row) -> bool:
    """Whether half its names are such as d0, d1, d2."""
    return any(2 * len(family) >= row.filled for family in names.families(enumerate(row.cells)))


def _known(row: _Row) -> bool:
    """Whether it has the names that headers have. A title may be a phrase with such a word."""
    cells = [cell for cell in row.cells if cell.strip()]
    known = sum(
        (names.id_rank(cell) is not None or names.is_vector(cell)) and len(cell.split()) < 3
        for cell in cells
    )
    return 2 * known >= len(cells) > 0 or any(names.plain(cell) == "id" for cell in cells)


def _is_data(row: _Row, usual: _Row, dialect: Dialect) -> bool:
    """Whether a line at the top is a record, however faulty, and no title."""
    if row.text.startswith("#") and row.width < usual.width:
        return False
    if row.width >= usual.width or is_shortened(row.text) or any(map(opens_vector, row.cells)):
        return True
    if row.filled > 1 and all(map(is_null, row.cells[1:])):
        return True
    if dialect.delimiter == SPACES:
        return 2 * len(row.numbers) >= row.filled
    return (bool(row.numbers) and row.fractional) or len(row.numbers) > 1 or '"[' in row.text


def _titles(header: _Row, filled: int, dialect: Dialect) -> list[str] | None:
    titles = [cell.strip() for cell in header.cells[: header.filled]]
    # numpy.savetxt puts "# " before a header.
    if dialect.delimiter == SPACES and titles[:1] == ["#"]:
        titles = titles[1:]
    ends_with_vector = any(map(names.is_vector, titles[-1:]))
    # R's write.table has no cell for the index.
    if len(titles) == filled - 1 == len(header.cells) - 1 and not ends_with_vector:
        has_id = any(names.id_rank(title) is not None for title in titles)
        if not has_id:
            return ["", *titles]
    if len(titles) >= filled:
        return titles
    # One name over all the entries: id,embedding.
    if ends_with_vector:
        return [*titles[:-1], *(f"entry_{n}" for n in range(filled - len(titles) + 1))]
    raise Fault(
        f"the header on line {header.line} names {len(titles)} columns, but the rows have "
        f"{filled}; name every column, or delete the header"
    )


def _column(at: int, name: str | None, cells: Sequence[str]) -> Column:
    values = [cell.strip() for cell in cells if not is_null(cell)]
    numbers = [number for value in values if (number := bare_number(value)) is not None]
    column = Column(at, name, Kind.TEXT)
    if not values:
        missing = any(cell.strip().lower() == "nan" for cell in cells)
        return replace(column, kind=Kind.FRACTION if missing and at else Kind.EMPTY)
    if 2 * len(numbers) < len(values):
        widths = [width for value in values if (width := vector_width(value))]
        if 2 * len(widths) >= len(values) or (at and any(map(opens_vector, values))):
            return replace(column, kind=Kind.VECTOR, width=_commonest(widths))
        return column
    if not all(map(_WHOLE.fullmatch, numbers)):
        wholes = list(takewhile(_WHOLE.fullmatch, map(whole_id, numbers)))
        whole = len(wholes) == len(numbers) > 1
        return replace(column, kind=Kind.FRACTION, wholes=list(map(int, wholes)) if whole else ())
    labelled = len(numbers) < len(values) or any(n[0] == "0" and len(n) > 1 for n in numbers)
    return replace(column, kind=Kind.WHOLE, wholes=list(map(int, numbers)), labelled=labelled)


def _has_decimal_commas(entries: list[str], dialect: Dialect) -> bool:
    numbers = [number for entry in entries if (number := bare_number(entry)) is not None]
    commas, points = ([number for number in numbers if mark in number] for mark in ",.")
    marked = max(points, commas, key=len)
    # Semicolons go with decimal commas, and every other delimiter with decimal points.
    unusual = (marked is commas) != (dialect.delimiter == ";")
    if marked and unusual and all(map(_GROUPED.fullmatch, marked)):
        raise Fault(
            f"{quoted(marked[0])} could be a fraction or thousands; "
            "save it with commas between the cells, decimal points and no thousands separators"
        )
    return marked is commas
