"""Which columns of a table hold the vector, and which one the id.

A wrong choice would go unnoticed, so whatever is ambiguous is a Fault.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby, pairwise

from ..._text import quoted
from ..files import Fault
from . import names
from .id_choice import choose_id, could_be_id
from .numbers import SHORTENED, is_shortened

# With fewer fractions than this beside them, whole numbers in a first column may be chance.
_TELLING_FRACTIONS = 16
_TELLING_ROWS = 8


class Kind(Enum):
    EMPTY = auto()
    TEXT = auto()
    WHOLE = auto()
    FRACTION = auto()
    VECTOR = auto()


@dataclass(frozen=True)
class Column:
    """What the first rows show of a column."""

    at: int
    #: None if the table has no header.
    name: str | None
    kind: Kind
    #: Of the vector in each cell.
    width: int = 0
    #: The first values, if they are whole numbers, even ones such as 101.0.
    wholes: Sequence[int] = ()
    #: Whether some of its numbers are written as only ids are, such as 007.
    labelled: bool = False

    @property
    def numeric(self) -> bool:
        return self.kind in (Kind.WHOLE, Kind.FRACTION)

    @property
    def label(self) -> str:
        return self.name or f"column {self.at + 1}"

    def counts_from(self, start: int) -> bool:
        return bool(self.wholes) and all(n == start + at for at, n in enumerate(self.wholes))


@dataclass(frozen=True)
class Layout:
    id: int | None
    #: The columns of the entries in order, or the one that holds the whole vector.
    vector: list[int]
    in_one_cell: bool
    model: int | None = None


def choose(columns: Sequence[Column], dim: int | None, id_column: str | None) -> Layout:
    if any(column.name and is_shortened(column.name) for column in columns):
        raise Fault(SHORTENED)
    id = None if id_column is None else _id_among(columns, id_column)
    rest = [c for c in columns if c is not id]
    unranked = [c for c in rest if names.id_rank(c.label) is None]
    samples = [c for c in rest if names.names_a_sample(c.label)]
    numbers = [c for c in rest if c.numeric and not _set_aside(c)]
    vector = _vector_cell(unranked + samples, len(numbers), dim)
    entries = [vector] if vector else _entries(rest, numbers, len(unranked) < len(columns), dim)
    taken = {column.at for column in entries}
    others = [c for c in rest if c.at not in taken]
    if id_column is None:
        id = _plain_id(others)
    model = next((c.at for c in others if names.is_model(c.label) and c.kind is Kind.TEXT), None)
    return Layout(id.at if id else None, [c.at for c in entries], vector is not None, model)


def _set_aside(column: Column) -> bool:
    name = column.name
    if name is None:
        return False
    index = names.is_index(name) and column.kind is not Kind.FRACTION
    return index or names.is_detail(name) or names.id_rank(name) is not None


def _vector_cell(columns: Sequence[Column], numbers: int, dim: int | None) -> Column | None:
    cells = [c for c in columns if c.kind is Kind.VECTOR]
    named = [c for c in cells if c.name and names.is_vector(c.name)]
    cells = named or [c for c in cells if c.width > numbers or c.width == dim != numbers]
    cells = [c for c in cells if c.name and names.plain(c.name) == "embedding"] or cells
    cells = [c for c in cells if not (c.name and names.is_detail(c.name))] or cells
    cells = [c for c in cells if c.width == dim] or cells
    if len(cells) > 1:
        raise Fault(
            f"{names.listed(c.label for c in cells)} could be the embedding; "
            "name one of them 'embedding' in a header"
        )
    if cells:
        return cells[0]
    # Its first rows may all be empty or faulty.
    unread = (c for c in columns if c.name and names.is_vector(c.name) and not c.numeric)
    return next(unread, None) if numbers < 2 or (dim is not None and numbers < dim) else None


def _entries(
    columns: Sequence[Column], numbers: list[Column], has_id: bool, dim: int | None
) -> list[Column]:
    if not numbers:
        raise Fault("has no columns of numbers and no column of vectors")
    entries = _numbered(columns, len(numbers), dim)
    if entries is None:
        entries = _neighbours(columns, numbers)
    elif not entries[0].name or not entries[0].name.strip("vV ").isdigit() or has_id:
        return entries
    # pandas and R number every column of a table that has no names, the id's too.
    return _without_labels(entries, dim)


def _numbered(columns: Sequence[Column], numbers: int, dim: int | None) -> list[Column] | None:
    found = []
    for family in names.families((at, c.name) for at, c in enumerate(columns) if c.name):
        members = [columns[at] for at in family]
        if len(members) != dim:
            # Text at either end is an id or a note; in the middle, it is a faulty entry.
            kept = [at for at, c in enumerate(members) if c.kind is not Kind.TEXT]
            members = members[kept[0] : kept[-1] + 1] if kept else []
        if any(c.numeric for c in members) and (len(members) == dim or 2 * len(members) >= numbers):
            found.append(members)
    found = [members for members in found if len(members) == dim] or found
    if len(found) > 1:
        raise Fault(
            f"the embedding could begin at {names.listed(family[0].label for family in found)}; "
            "delete the columns of the other"
        )
    if found and len({names.plain(c.label) for c in found[0]}) < len(found[0]):
        raise Fault("two columns of the embedding have the same name; delete one")
    return found[0] if found else None


def _neighbours(columns: Sequence[Column], numbers: list[Column]) -> list[Column]:
    """The longest run of numbers, out to every fraction. Whatever lies between is faulty."""
    runs = [list(run) for _, run in groupby(enumerate(numbers), lambda p: p[1].at - p[0])]
    longest = max(reversed(runs), key=len)
    spanned = [run for run in runs if run is longest or len(run) > 1]
    first = min(c.at for run in spanned for _, c in run)
    last = max(c.at for run in spanned for _, c in run)
    strays = [c.at for c in numbers if c.kind is Kind.FRACTION]
    first, last = min([first, *strays]), max([last, *strays])
    return [c for c in columns if first <= c.at <= last and not _set_aside(c)]


def _without_labels(entries: list[Column], dim: int | None) -> list[Column]:
    """Drops the row numbers and numeric ids that stand next to the entries."""
    first, last = entries[0], entries[-1]
    if dim is not None and len(entries) > dim:
        spare = len(entries) - dim
        if spare == 2 and first.counts_from(0) and entries[1].kind is Kind.WHOLE:
            return entries[2:]
        if spare == 1 and first.kind is Kind.WHOLE:
            if last.kind is Kind.WHOLE and last.labelled and not first.labelled:
                return entries[:-1]
            return entries[1:]
        return entries[:-1] if spare == 1 and last.kind is Kind.WHOLE else entries

    fractions = [at for at, c in enumerate(entries) if c.kind is Kind.FRACTION]
    start, end = (fractions[0], fractions[-1] + 1) if fractions else (0, 0)
    if len(fractions) == end - start and len(entries) - len(fractions) <= 2:
        # A column that never varies, such as a dead unit's zeros, names nobody.
        outside = [c for c in entries[:start] + entries[end:] if len(set(c.wholes)) > 1]
        if outside and len(fractions) * len(outside[0].wholes) >= _TELLING_FRACTIONS:
            if dim == len(entries):
                raise Fault(
                    f"{quoted(outside[0].label)} looks like an id, which would leave too few "
                    f"numbers for the dimension {dim}; if it is an entry, add a header such as "
                    "d0,d1,d2"
                )
            return entries[start:end]
    if first.labelled and len(entries) not in (1, dim):
        return entries[1:]
    rising = len(first.wholes) >= _TELLING_ROWS and all(a <= b for a, b in pairwise(first.wholes))
    lone = len(first.wholes) == 1 and start == 1 and len(fractions) >= _TELLING_FRACTIONS
    if dim is None and (lone or (rising and len(set(first.wholes)) > 1)):
        raise Fault(
            f"{quoted(first.label)} could be an id or the first entry; "
            "add a header such as id,d0,d1 or d0,d1,d2"
        )
    return entries


def _plain_id(others: Sequence[Column]) -> Column | None:
    found = [
        c
        for c in others
        if c.kind in (Kind.TEXT, Kind.WHOLE) or c.wholes or names.id_rank(c.label) is not None
        if could_be_id(c.label)
    ]
    if named := [c for c in found if not _is_row_number(c)]:
        return _id_among(named, None)
    # With a header that says so, row numbers are no ids; without, they may be.
    return next((c for c in found if c.name is None or not c.counts_from(0)), None)


def _id_among(columns: Sequence[Column], id_column: str | None) -> Column | None:
    untitled = {c.label for c in columns if _is_untitled(c.name or "")}
    at = choose_id([c.label for c in columns], id_column, untitled)
    return None if at is None else columns[at]


def _is_untitled(name: str) -> bool:
    return names.is_index(name) or name.strip("vV ").isdigit()


def _is_row_number(column: Column) -> bool:
    if column.kind is not Kind.WHOLE or column.labelled:
        return False
    if column.name is None:
        return column.at == 0 and column.counts_from(0)
    return names.is_index(column.name)
