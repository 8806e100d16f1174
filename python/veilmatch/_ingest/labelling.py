"""Streaming named sources as rows with ids, and accounting for each item that is left out."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import TypeAlias

from .._common.progress import progress_bar
from .._sources.source import BadRecord, Batch, Record, Source, Unusable
from .._text import quoted, redacted
from ..errors import Error, LimitError, SourceError, UsageError
from .intake import Intake
from .naming import Named

OnError: TypeAlias = Callable[[Error], object] | None


class Refusals:
    """Raises the first bad item's error or, given a function, hands it each and counts them."""

    def __init__(self, on_error: OnError) -> None:
        if not (on_error is None or callable(on_error)):
            raise UsageError("on_error must be a function that takes an error, such as print")
        self._on_error = on_error
        self.count = 0

    def add(self, error: Error) -> None:
        if self._on_error is None:
            raise error
        self.tell(error)

    def tell(self, error: Error) -> None:
        """For an item that the caller asked to have left out: it is never raised."""
        self.count += 1
        if self._on_error is not None:
            self._on_error(error)

    def usable(self, items: list[Named | Unusable]) -> list[Named]:
        for item in items:
            if isinstance(item, Unusable):
                self.add(about(item.error, item.name))
        return [item for item in items if isinstance(item, Named)]


def about(error: Error, item: str, id: str | None = None) -> Error:
    """`error`, marked for programs with what its message tells people."""
    error.item, error.id = item, redacted(id) if id else None
    return error


def item_name(source: Source, place: int) -> str:
    return source.name if source.count == 1 else f"{source.name}:{place}"


def row_error(
    source: Source, batch: Batch, at: int, id: str, kind: type[Error], problem: str
) -> Error:
    error = kind(f"{source.place(batch, at)} (id {quoted(id)}): {problem}")
    return about(error, item_name(source, batch.places[at]), id)


def total_records(items: Iterable[Source | Unusable]) -> int | None:
    counts = [item.count if isinstance(item, Source) else 1 for item in items]
    return None if None in counts else sum(filter(None, counts))


def labelled_batches(
    intake: Intake,
    named: list[Named],
    refusals: Refusals,
    *,
    enrolling: bool,
    progress: str | None,
    undone: str,
) -> Generator[tuple[Source, list[str], Batch], None, None]:
    """The good batches in order. Close it after use.

    `progress` labels the bar, if there is to be one. `undone` tells the user what became of the
    earlier rows, when a file fails halfway.
    """
    sources = [item.source for item in named]
    with (
        progress_bar(progress or "", total_records(sources), shown=bool(progress)) as advance,
        closing(intake.read(sources, enrolling=enrolling)) as streams,
    ):
        for item, records in zip(named, streams, strict=True):
            source = item.source
            for ids, record in _until_failure(source, item.label(records), refusals, undone):
                advance(1 if source.medium else len(ids))
                if isinstance(record, BadRecord):
                    refusals.add(about(record.error, item_name(source, record.place), ids[0]))
                else:
                    yield source, ids, record


def _until_failure(
    source: Source, records: Iterator[tuple[list[str], Record]], refusals: Refusals, undone: str
) -> Iterator[tuple[list[str], Record]]:
    taken = False
    try:
        for ids, record in records:
            taken |= isinstance(record, Batch)
            yield ids, record
    except (LimitError, SourceError) as error:
        # An archive's checksum comes last, so the rows already taken may be the damaged ones.
        if taken:
            raise type(error)(f"{error}; {undone}") from error
        refusals.add(about(error, source.name))
