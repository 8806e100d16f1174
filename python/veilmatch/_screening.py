"""Reading probes, or templates for the oracle, and checking them against a spec."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._sources import Rows, Source, Templates, Unusable, open_sources
from ._text import printable
from .errors import TemplateError


def row_errors(
    spec: _core.Spec, source: Source, start: int, rows: Rows
) -> dict[int, TemplateError]:
    """The error of each bad row, by position, in the chunk of `source` that begins at `start`."""
    return {
        at: TemplateError(f"{source.place(start + at)}: {fault}") for at, fault in spec.faults(rows)
    }


def all_rows(spec: _core.Spec, value: Templates, name: str) -> Rows:
    """Every row of `value` in one array. The first bad one raises."""
    return _gather(spec, _readable(spec, value, name))


def one_row(spec: _core.Spec, value: Templates, name: str) -> Rows:
    """The only row of `value`, with shape (1, dim)."""
    sources = _readable(spec, value, name)
    count = sum(source.count for source in sources)
    if count != 1:
        where = printable(sources[0].name) if len(sources) == 1 else name
        raise TemplateError(f"{where}: holds {count:,} rows; give exactly one probe")
    return _gather(spec, sources)


def _readable(spec: _core.Spec, value: Templates, name: str) -> list[Source]:
    sources = []
    for source in open_sources(value, name, spec.dim):
        if isinstance(source, Unusable):
            raise source.error
        sources.append(source)
    return sources


def _gather(spec: _core.Spec, sources: list[Source]) -> Rows:
    chunks: list[NDArray[Any]] = []
    for source in sources:
        start = 0
        for rows in source.chunks():
            if errors := row_errors(spec, source, start, rows):
                raise errors[min(errors)]
            chunks.append(rows)
            start += len(rows)
    return np.concatenate(chunks) if chunks else np.empty((0, spec.dim))
