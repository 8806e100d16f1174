"""Parquet, with the vector in one column of lists or of text, or with a column for each entry."""

import json
import uuid
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._common.extras import require
from ..._text import printable, quoted
from ...errors import Error, LimitError
from ..files import Fault, open_file, or_fault
from ..id_files import whole_id
from ..source import Record
from . import deepface, names
from .columns import Column, Kind, Layout, choose
from .numbers import NO_VECTOR, opens_vector, parse_vector, vector_width
from .parquet_file import ParquetFile
from .records import MISFITS, Parsed, batches
from .text import MAX_RECORD_CHARS, TOO_LONG

SUFFIXES = (".parquet", ".pq")

_SAMPLE_ROWS = 64


def recognises(head: bytes) -> bool:
    return head.startswith((b"PAR1\x15", b"PARE"))


def read(path: str, dim: int | None, id_column: str | None) -> Iterator[Record]:
    arrow = require("pyarrow", "tables")
    with open_file(path) as file:
        try:
            records = _records(path, ParquetFile(file), dim, id_column)
            yield from batches(path, "row", records, dim)
        except (Error, MemoryError):
            raise
        except (arrow.ArrowException, OSError, *MISFITS) as cause:
            detail = printable(str(cause).strip()[:200])
            raise Fault(
                f"is a damaged, truncated or encrypted Parquet file ({detail}); export it again"
            ) from cause


def _records(
    path: str, table: ParquetFile, dim: int | None, id_column: str | None
) -> Iterator[Parsed]:
    groups = [group for group, rows in enumerate(table.group_rows) if rows]
    if not groups:
        return
    fields: list[str] = table.schema.names
    if len(set(fields)) < len(fields):
        raise Fault("two of its columns have the same name; rename one")
    models = _models(table, groups)
    if deepface.COLUMNS.issubset(fields) and id_column in deepface.ID_COLUMNS:
        yield from _photos(path, table, groups, models)
        return
    columns = [_column(table, groups[0], at) for at in range(len(fields))]
    index = _range_index(table)
    if index:
        columns.append(Column(len(fields), index[0], Kind.WHOLE, wholes=index[1][:_SAMPLE_ROWS]))
    layout = choose([column for column in columns if column], dim, id_column)

    ids: Iterator[str | Fault | None]
    if layout.id is None:
        ids = repeat(None, sum(table.group_rows))
    elif index and layout.id == len(fields):
        ids = map(str, index[1])
    else:
        ids = chain.from_iterable(_ids(table, group, fields[layout.id]) for group in groups)
    vectors = chain.from_iterable(_vectors(table, group, layout) for group in groups)
    for row, (id, vector, model) in enumerate(zip(ids, vectors, models, strict=True)):
        yield Parsed(row, None, id) if isinstance(id, Fault) else Parsed(row, id, vector, model)


def _models(table: ParquetFile, groups: list[int]) -> Iterator[str | None]:
    name = next(filter(names.is_model, table.schema.names), None)
    if name is None:
        return repeat(None, sum(table.group_rows))
    arrays = chain.from_iterable(table.arrays(group, name) for group in groups)
    return (names.model_named(value) for array in arrays for value in array.to_pylist())


def _photos(
    path: str, table: ParquetFile, groups: list[int], models: Iterator[str | None]
) -> Iterator[Parsed]:
    layout = Layout(None, [table.schema.names.index("embedding")], in_one_cell=True)
    identities = chain.from_iterable(_ids(table, group, "identity") for group in groups)
    vectors = (
        None if isinstance(vector, Fault) and vector.problem == NO_VECTOR else vector
        for group in groups
        for vector in _vectors(table, group, layout)
    )
    return deepface.records(path, identities, vectors, models, first=0)


def _range_index(table: ParquetFile) -> tuple[str, range] | None:
    """pandas saves an index of evenly spaced integers as a note, and not as a column."""
    try:
        (index,) = json.loads(table.schema.metadata[b"pandas"])["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        fits = len(values) == sum(table.group_rows)
        return (str(index["name"] or ""), values) if fits else None
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError):
        return None


def _column(table: ParquetFile, group: int, at: int) -> Column | None:
    field, types = table.schema.field(at), table.arrow.types
    kind = getattr(field.type, "storage_type", field.type)
    if types.is_dictionary(kind):
        kind = kind.value_type
    # Only an id or an index stands at either end of the entries.
    edge = at < 2 or at >= len(table.schema) - 2
    if types.is_floating(kind) or types.is_decimal(kind):
        values = _sample(table, group, field.name).drop_null().to_pylist() if edge else []
        whole = len(values) > 1 and all(float(value).is_integer() for value in values)
        return Column(at, field.name, Kind.FRACTION, wholes=list(map(int, values)) if whole else ())
    if types.is_boolean(kind) and names.families([(0, field.name), (1, field.name)]):
        return Column(at, field.name, Kind.WHOLE)
    if types.is_integer(kind):
        wholes = _sample(table, group, field.name).to_pylist() if edge else []
        return Column(at, field.name, Kind.WHOLE, wholes=[n for n in wholes if n is not None])
    if _holds_lists(table, kind):
        lengths = _lengths(_sample(table, group, field.name))
        return Column(at, field.name, Kind.VECTOR, int(lengths.max()))
    if types.is_string(kind) or types.is_large_string(kind) or str(kind) == "string_view":
        if names.id_rank(field.name) is None and not names.is_detail(field.name):
            first = next(filter(None, _sample(table, group, field.name).to_pylist()), "")
            if opens_vector(first):
                return Column(at, field.name, Kind.VECTOR, vector_width(first[:MAX_RECORD_CHARS]))
        return Column(at, field.name, Kind.TEXT)
    # A struct such as `person` may say who is who, and must not be passed over for row numbers.
    if names.id_rank(field.name) is not None:
        return Column(at, field.name, Kind.TEXT)
    return None


def _holds_lists(table: ParquetFile, kind: Any) -> bool:
    types = table.arrow.types
    if not (types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)):
        return False
    entry = kind.value_type
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
    return any(test(entry) for test in tests)


def _sample(table: ParquetFile, group: int, name: str) -> Any:
    for array in table.arrays(group, name, _SAMPLE_ROWS):
        return array
    raise ValueError("a column is empty")


def _lengths(lists: Any) -> NDArray[np.int64]:
    if hasattr(lists, "offsets"):
        lengths = np.diff(lists.offsets.to_numpy())
    else:
        lengths = np.full(len(lists), lists.type.list_size)
    return np.where(lists.is_valid().to_numpy(zero_copy_only=False), lengths, 0)


def _ids(table: ParquetFile, group: int, name: str) -> Iterator[str | Fault]:
    for array in table.arrays(group, name):
        for value in array.to_pylist():
            if isinstance(value, bytes):
                yield _binary_id(table, name, value)
            elif value is None or type(value) in (str, int):
                yield "" if value is None else str(value)
            # A narrower float may have rounded two ids to one.
            elif str(array.type) == "double" and (whole := whole_id(str(value))) != str(value):
                yield whole
            else:
                shown = (
                    "a list or a struct" if isinstance(value, list | dict) else quoted(str(value))
                )
                yield Fault(f"its id is {shown}; ids must be text or integers")


def _binary_id(table: ParquetFile, name: str, value: bytes) -> str:
    if getattr(table.schema.field(name).type, "extension_name", None) == "arrow.uuid":
        return str(uuid.UUID(bytes=value))
    return value.decode("utf-8", "surrogateescape")


def _vectors(table: ParquetFile, group: int, layout: Layout) -> Iterator[NDArray[Any] | Fault]:
    fields = table.schema.names
    if not layout.in_one_cell:
        for rows in table.tables(group, [fields[at] for at in layout.vector]):
            yield from rows
        return
    for array in table.arrays(group, fields[layout.vector[0]]):
        if _holds_lists(table, array.type):
            values = table.numbers(array.flatten())
            ends = np.cumsum(_lengths(array)).tolist()
            for start, end in zip([0, *ends], ends, strict=False):
                yield values[start:end] if end > start else Fault(NO_VECTOR)
        else:
            yield from map(_printed_vector, array.to_pylist())


def _printed_vector(text: object) -> NDArray[Any] | Fault:
    if not isinstance(text, str):
        return Fault(NO_VECTOR)
    if len(text) > MAX_RECORD_CHARS:
        return Fault(TOO_LONG, LimitError)
    return or_fault(parse_vector, text)
