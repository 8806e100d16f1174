"""The items of a batch search, good and bad, in input order."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from numpy.typing import NDArray

from .._sources.source import BadRecord, Record, Source, Unusable
from .._spec.spec import Spec
from .._text import composed, printable, redacted
from ..errors import Error
from .intake import Intake
from .labelling import item_name
from .screening import row_errors


@dataclass(frozen=True)
class Probe:
    """Either a `row` to search for or an `error` to report."""

    name: str
    label: str | None = None
    row: NDArray[Any] | None = None
    error: Error | None = None

    @property
    def title(self) -> str:
        label = self.fields.get("label")
        return printable(self.name if label is None else f"{self.name} ({label})")

    @property
    def fields(self) -> dict[str, str]:
        label = {} if self.label is None else {"label": redacted(composed(self.label))}
        return {"probe": self.name} | label


def read_probes(
    spec: Spec, intake: Intake, found: list[Source | Unusable]
) -> Generator[Probe, None, None]:
    sources = [item for item in found if isinstance(item, Source)]
    with closing(intake.read(sources, enrolling=False)) as streams:
        for item in found:
            if isinstance(item, Unusable):
                yield Probe(item.name, error=item.error)
                continue
            # Outside the `try`: a model that cannot load is not the fault of one file.
            records = next(streams)
            try:
                yield from _probes(spec, item, records)
            except Error as error:
                yield Probe(item.name, error=error)


def _probes(spec: Spec, source: Source, records: Iterator[Record]) -> Iterator[Probe]:
    if source.count != 1:
        # An archive's checksum comes last, and a printed answer cannot be taken back. Reading
        # twice costs little beside searching.
        for _ in source.read():
            pass

    for record in records:
        if isinstance(record, BadRecord):
            yield Probe(item_name(source, record.place), record.id, error=record.error)
            continue
        errors = row_errors(spec, source, record)
        labels = record.ids or repeat(None)
        for at, (row, place, label) in enumerate(
            zip(record.rows, record.places, labels, strict=False)
        ):
            error = errors.get(at)
            yield Probe(item_name(source, place), label, None if error else row, error)
