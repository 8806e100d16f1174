"""The items of a batch search, good and bad, in input order."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from numpy.typing import NDArray

from .._screening import row_errors
from .._sources import Source, Unusable
from .._text import printable
from ..errors import Error
from ..spec import Spec


@dataclass(frozen=True)
class Probe:
    """Either a `row` to search for or an `error` to report."""

    name: str
    label: str | None = None
    row: NDArray[Any] | None = None
    error: Error | None = None

    @property
    def title(self) -> str:
        return printable(self.name if self.label is None else f"{self.name} ({self.label})")

    @property
    def fields(self) -> dict[str, str]:
        return {"probe": self.name} | ({} if self.label is None else {"label": self.label})


def read_probes(spec: Spec, sources: list[Source | Unusable]) -> Iterator[Probe]:
    for source in sources:
        if isinstance(source, Unusable):
            yield Probe(source.name, error=source.error)
            continue
        try:
            yield from _rows(spec, source)
        except Error as error:
            yield Probe(source.name, error=error)


def _rows(spec: Spec, source: Source) -> Iterator[Probe]:
    if source.count > source.chunk_rows:
        # An archive's checksum comes last, and a printed answer cannot be taken back. Reading
        # twice costs little beside searching.
        for _ in source.chunks():
            pass

    labels = source.labels() if source.labels else repeat(None)
    start = 0
    for rows in source.chunks():
        errors = row_errors(spec._compiled, source, start, rows)
        for at, (row, label) in enumerate(zip(rows, labels, strict=False)):
            name = source.name if source.count == 1 else f"{source.name}:{start + at}"
            yield Probe(name, label, error=errors[at]) if at in errors else Probe(name, label, row)
        start += len(rows)
