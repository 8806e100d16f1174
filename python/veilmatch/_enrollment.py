"""Streaming sources into a gallery, as one transaction."""

from collections.abc import Callable, Iterator
from itertools import compress, islice
from typing import Literal, TypeAlias

import numpy as np

from . import _core
from ._ids import id_faults
from ._naming import Named
from ._progress import progress_bar
from ._sources import Rows, Unusable
from ._text import quoted
from .errors import DuplicateIdError, Error, IdError, SourceError, TemplateError, UsageError
from .results import EnrollmentReport

Existing: TypeAlias = Literal["refuse", "append", "replace", "skip"]

_FOR_EXISTING = "append=True, replace=True or skip_existing=True"


def existing_policy(append: bool, replace: bool, skip_existing: bool) -> Existing:
    if sum(map(bool, (append, replace, skip_existing))) > 1:
        raise UsageError(f"give only one of {_FOR_EXISTING}")
    return "append" if append else "replace" if replace else "skip" if skip_existing else "refuse"


def enroll(
    gallery: _core.Gallery,
    items: list[Named | Unusable],
    existing: Existing,
    on_error: Callable[[Error], object] | None,
    progress: bool,
) -> EnrollmentReport:
    screen = _Screen(gallery, existing, on_error)
    for item in items:
        if isinstance(item, Unusable):
            screen.refuse(item.error)
    sources = [item for item in items if isinstance(item, Named)]

    total = sum(named.source.count for named in sources)
    with progress_bar("Enrolling", total, shown=progress) as advance:
        transaction = gallery.begin("refuse" if existing == "skip" else existing)
        try:
            for ids, rows in screen.good_rows(sources, advance):
                transaction.add(ids, rows)
            transaction.commit()
        finally:
            transaction.abort()
    return EnrollmentReport(screen.passed, screen.skipped, screen.refused)


class _Screen:
    """Keeps bad rows from the core, which could not say which file and row they came from."""

    def __init__(
        self, gallery: _core.Gallery, existing: Existing, on_error: Callable[[Error], object] | None
    ) -> None:
        self._gallery = gallery
        self._spec = gallery.spec
        self._existing = existing
        self._on_error = on_error
        self.passed = self.skipped = self.refused = 0

    def refuse(self, error: Error) -> None:
        if self._on_error is None:
            raise error
        self.refused += 1
        self._on_error(error)

    def good_rows(
        self, sources: list[Named], advance: Callable[[int], None]
    ) -> Iterator[tuple[list[str], Rows]]:
        """Must run under the writer's lock, or an id could appear after it was looked for."""
        look_up = self._existing in ("refuse", "skip") and self._gallery.summary()["ids"] > 0
        for named in sources:
            for start, ids, rows in self._chunks(named):
                advance(len(ids))
                if dropped := self._dropped(named, start, ids, rows, look_up):
                    keep = np.ones(len(ids), dtype=bool)
                    keep[dropped] = False
                    ids, rows = list(compress(ids, keep.tolist())), rows[keep]
                if ids:
                    self.passed += len(ids)
                    yield ids, rows

    def _chunks(self, named: Named) -> Iterator[tuple[int, list[str], Rows]]:
        start = 0
        try:
            ids = named.ids()
            for rows in named.source.chunks():
                yield start, list(islice(ids, len(rows))), rows
                start += len(rows)
        except SourceError as error:
            # An archive's checksum comes last, so the rows already taken may be the damaged ones.
            if start:
                raise SourceError(f"{error}; nothing was enrolled") from error
            self.refuse(error)

    def _dropped(
        self, named: Named, start: int, ids: list[str], rows: Rows, look_up: bool
    ) -> list[int]:
        """The positions in a chunk that are refused or skipped, each reported and counted."""
        malformed = id_faults(ids)
        faults: dict[int, tuple[type[Error], str]]
        faults = {at: (TemplateError, fault) for at, fault in self._spec.faults(rows)}
        faults |= {at: (IdError, fault) for at, fault in malformed.items()}

        present = self._present(ids, malformed) if look_up else []
        if self._existing == "skip":
            self.skipped += len(present)
            for at in present:
                faults.pop(at, None)
        else:
            duplicate = DuplicateIdError, f"the id is already enrolled; give {_FOR_EXISTING}"
            faults = dict.fromkeys(present, duplicate) | faults

        for at, (kind, fault) in sorted(faults.items()):
            self.refuse(kind(f"{named.source.place(start + at)} (id {quoted(ids[at])}): {fault}"))
        return [*faults, *present]

    def _present(self, ids: list[str], malformed: dict[int, str]) -> list[int]:
        if not malformed:
            return list(compress(range(len(ids)), self._gallery.contains(ids)))
        valid = [at for at in range(len(ids)) if at not in malformed]
        return list(compress(valid, self._gallery.contains([ids[at] for at in valid])))
