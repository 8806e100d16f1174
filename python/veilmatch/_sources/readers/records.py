"""Gathering single records into batches of one width, in the order of their file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._text import counted, printable, quoted
from ...errors import LimitError
from ..files import Fault, file_error
from ..model_names import same_model
from ..source import CHUNK_BYTES, MAX_DIM, TOO_WIDE, BadRecord, Batch, Record

_T = TypeVar("_T")

_MAX_BATCH_RECORDS = 8192
#: What comes of using a file's values as what they should be, when they are something else.
MISFITS = (AttributeError, LookupError, OverflowError, TypeError, ValueError)


class Parsed(NamedTuple):
    """One record, before it joins a batch."""

    place: int
    id: str | None
    vector: NDArray[Any] | Fault
    model: str | None = None


def bad_record(path: str, unit: str, place: int, id: str | None, fault: Fault) -> BadRecord:
    whose = f" (id {quoted(id)})" if id else ""
    error = fault.kind(f"{printable(path)}, {unit} {place}{whose}: {fault.problem}")
    return BadRecord(error, place, id)


def batches(path: str, unit: str, records: Iterable[Parsed], dim: int | None) -> Iterator[Record]:
    """The first batch's worth of records sets what the others must be like."""
    norm = None
    empty = True
    for group in grouped(records, _bytes_held, CHUNK_BYTES, _MAX_BATCH_RECORDS):
        empty = False
        norm = norm or _Norm.of(group, dim)
        checked = [norm.check(record) for record in group] if norm else group
        for bad, run in groupby(checked, lambda record: isinstance(record.vector, Fault)):
            if bad:
                yield from (
                    bad_record(path, unit, place, id, fault)
                    for place, id, fault, _ in run
                    if isinstance(fault, Fault)
                )
            else:
                places, ids, vectors, _ = zip(*run, strict=True)
                named = None if ids[0] is None else list(ids)
                yield Batch(_stacked(vectors), named, places, unit, norm.model if norm else None)
    if empty:
        raise file_error(path, "holds no embeddings")


def _stacked(vectors: Sequence[NDArray[Any]]) -> NDArray[Any]:
    # Widening a signalling NaN warns. It is refused later, by row, like any other.
    with np.errstate(invalid="ignore"):
        return np.array(vectors)


def grouped(
    items: Iterable[_T], size_of: Callable[[_T], int], full_size: int, full_count: int
) -> Iterator[list[_T]]:
    """Neighbours, until they fill a size or a count."""
    group, size = [], 0
    for item in items:
        group.append(item)
        size += size_of(item)
        if size >= full_size or len(group) == full_count:
            yield group
            group, size = [], 0
    if group:
        yield group


def _bytes_held(record: Parsed) -> int:
    if not isinstance(record.vector, Fault):
        return len(record.id or "") + 8 * record.vector.size
    # Its traceback would keep the record's text alive.
    record.vector.__traceback__ = record.vector.__context__ = None
    return len(record.id or "")


@dataclass(frozen=True)
class _Norm:
    width: int
    named: bool
    model: str | None

    @classmethod
    def of(cls, group: list[Parsed], dim: int | None) -> "_Norm | None":
        sized = [(r.vector.size, r) for r in group if not isinstance(r.vector, Fault)]
        if not sized:
            return None
        widths = Counter(size for size, _ in sized)
        width, most = widths.most_common(1)[0]
        # A rare record of the gallery's width, in another model's file, is a ragged one.
        if dim is not None and 2 * widths[dim] >= most:
            width = dim
        fitting = [record for size, record in sized if size == width]
        model = Counter(record.model for record in fitting).most_common(1)[0][0]
        return cls(width, any(record.id is not None for record in fitting), model)

    def check(self, record: Parsed) -> Parsed:
        if isinstance(record.vector, Fault):
            return record
        fault = self._fault(record, record.vector.size)
        return record if fault is None else record._replace(vector=fault)

    def _fault(self, record: Parsed, width: int) -> Fault | None:
        if width > MAX_DIM:
            return Fault(TOO_WIDE, LimitError)
        if width != self.width:
            return Fault(f"has {counted(width, 'number')}, but the others have {self.width:,}")
        if self.named and not record.id:
            return Fault("has no id; give every record one")
        if not self.named and record.id is not None:
            return Fault("has an id, but the records before it have none; give every record one")
        if record.model != self.model and not same_model(record.model or "", self.model or ""):
            own, usual = (quoted(model or "none") for model in (record.model, self.model))
            return Fault(f"its model is {own}, but the others' is {usual}; keep them apart")
        return None
