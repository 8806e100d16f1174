"""Checking rows against a spec, and gathering probes, or templates for the oracle."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._common.arguments import PathName
from .._common.progress import progress_bar
from .._sources.source import Batch, Rows, Source, Templates, good
from .._spec.spec import Spec
from .._text import printable
from ..errors import TemplateError
from .intake import Intake

_PLAIN_BITS = (
    "it holds only 0 and 1, but masked-hamming takes 1 and -1 for usable bits and 0 for masked "
    "ones; convert it with veilmatch.iris.template(code, mask)"
)
# With a fair coin for each usable bit, no real code has this many and none of them clear.
_LEAST_PLAIN_ONES = 32


def row_faults(spec: Spec, batch: Batch) -> dict[int, str]:
    """What is wrong with each bad row, by position."""
    faults = dict(spec._compiled.faults(batch.rows))
    # A file that names its model, as open-iris's do, has kept its masks apart.
    if spec.metric == "masked-hamming" and batch.model is None:
        return dict.fromkeys(_plain_bits(batch.rows), _PLAIN_BITS) | faults
    return faults


def _plain_bits(rows: Rows) -> list[int]:
    """The rows in which a clear bit would be taken for a masked one, and match anything."""
    suspects = np.flatnonzero(rows.min(axis=1) == 0)
    ones = np.count_nonzero(rows[suspects], axis=1)
    return list(suspects[ones >= max(_LEAST_PLAIN_ONES, rows.shape[1] // 8)].tolist())


def row_errors(spec: Spec, source: Source, batch: Batch) -> dict[int, TemplateError]:
    return {
        at: TemplateError(f"{source.place(batch, at)}: {fault}")
        for at, fault in row_faults(spec, batch).items()
    }


def all_rows(
    spec: Spec, intake: Intake, value: Templates, name: str, *, enrolling: bool, progress: bool
) -> Rows:
    """Every row of `value` in one array. The first bad one raises."""
    sources = [good(item) for item in intake.open(value, name)]
    return _gather(spec, intake, sources, enrolling, progress)


def one_row(
    spec: Spec,
    value: Templates,
    name: str,
    weights: PathName | None,
    largest_face: bool,
    owner: str = "the gallery",
) -> Rows:
    """The only row of `value`, with shape (1, dim). Messages say that the spec is the `owner`'s."""
    intake = replace(Intake.of(spec, weights, largest_face), target=owner)
    sources = [good(item) for item in intake.open(value, name)]
    count = sum(source.exact_count() for source in sources)
    if count != 1:
        where = printable(sources[0].name) if len(sources) == 1 else name
        noun = "samples" if any(source.medium for source in sources) else "rows"
        raise TemplateError(f"{where}: holds {count:,} {noun}; give exactly one {name}")
    return _gather(spec, intake, sources, enrolling=False, progress=False)


def _gather(
    spec: Spec, intake: Intake, sources: list[Source], enrolling: bool, progress: bool
) -> Rows:
    chunks: list[NDArray[Any]] = []
    with (
        progress_bar("Reading", len(sources), shown=progress) as advance,
        closing(intake.read(sources, enrolling=enrolling)) as streams,
    ):
        for source, records in zip(sources, streams, strict=True):
            for record in records:
                if errors := row_errors(spec, source, batch := good(record)):
                    raise errors[min(errors)]
                chunks.append(batch.rows)
            advance(1)
    return np.concatenate(chunks) if chunks else np.empty((0, spec.dim))
