"""Labelled rows, checked, gathered into samples and sorted by person."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._ingest.export import Embeddings
from .._ingest.screening import row_faults
from .._sources.source import Batch, core_rows
from .._spec.spec import Spec
from .._text import counted, printable, quoted
from ..errors import Error, IdError, SourceError, TemplateError

_CHUNK_ENTRIES = 1 << 20
# The squares of larger entries would overflow.
_LARGEST_ENTRY = 1e100
_HOW_TO_LABEL = (
    "give two or more samples of each person: as FOLDER/person/file, or as rows that share an id"
)


def name_of(rows: Embeddings, row: int) -> str:
    return f"{rows.places[row]} (id {quoted(rows.ids[row])})"


@dataclass(frozen=True)
class Samples:
    rows: Embeddings
    #: Each sample's rows. The first is its probe.
    spans: list[range]

    @property
    def most_templates(self) -> int:
        return max(map(len, self.spans))

    def people(self) -> NDArray[np.intp]:
        """Each sample's person, numbered in order of appearance."""
        numbers: dict[str, int] = {}
        ids = (self.rows.ids[span[0]] for span in self.spans)
        return np.array([numbers.setdefault(id, len(numbers)) for id in ids], np.intp)

    def templates(self) -> NDArray[Any]:
        """Shape (templates, samples, dim). A sample with fewer repeats its last."""
        starts, stops = np.array([(span.start, span.stop) for span in self.spans]).T
        at = np.minimum(starts + np.arange(self.most_templates)[:, None], stops - 1)
        return np.asarray(self.rows.embeddings[at])

    def limited(self, most: int) -> "Samples":
        """At most so many, sorted by person: two each of as many people as fit, and then more."""
        people = self.people()
        # A fixed seed, so that a second run gives the same bound.
        random = np.random.default_rng(0)
        order = np.lexsort((random.random(len(people)), people))
        people, sizes = people[order], np.bincount(people)
        rank = np.arange(len(people)) - (np.cumsum(sizes) - sizes)[people]
        turn = random.permutation(len(sizes))[people]
        # However many people have one sample, some genuine pairs must stay.
        repeaters = np.flatnonzero(sizes > 1)
        favoured = np.isin(people, random.permutation(repeaters)[: most // 4 + 1])
        kept = np.sort(np.lexsort((turn, ~favoured, rank // 2))[:most])
        return Samples(self.rows, [self.spans[at] for at in order[kept]])


def gather(
    rows: Embeddings, spec: Spec, on_error: Callable[[Error], object], note: Callable[[str], None]
) -> Samples:
    """The usable samples, less repeats."""
    faults = dict(_faults(rows, spec))
    for row in sorted(faults):
        on_error(faults[row])

    spans: list[range] = []
    seen: dict[bytes, dict[str, int]] = {}
    repeats, clashes = [], []
    for span in _spans(rows):
        if any(row in faults for row in span):
            continue
        row = span[0]
        owners = seen.setdefault(hashlib.sha256(rows.embeddings[row].tobytes()).digest(), {})
        if rows.ids[row] in owners:
            repeats.append(row)
            continue
        if owners:
            clashes.append((next(iter(owners.values())), row))
        owners[rows.ids[row]] = row
        spans.append(span)

    if repeats:
        note(
            f"left out {counted(len(repeats), 'exact duplicate')}, which would flatter the false "
            f"non-match rate; the first is {name_of(rows, repeats[0])}"
        )
    if clashes:
        first, second = (name_of(rows, row) for row in clashes[0])
        note(
            f"found {counted(len(clashes), 'exact duplicate')} under another id, such as {first} "
            f"and {second}; these count as false matches, so check the labels"
        )
    samples = Samples(rows, spans)
    _require_pairs(samples, bool(repeats))
    for file in _unlabelled(rows):
        note(
            f"{printable(file)}: has no labels but its row numbers, so each row counts as another "
            "person; give ids if that is not so"
        )
    return samples


def _require_pairs(samples: Samples, had_repeats: bool) -> None:
    if not samples.spans:
        raise SourceError("there are no usable samples")
    ids = [samples.rows.ids[span[0]] for span in samples.spans]
    if len(set(ids)) == 1:
        raise IdError(
            f"every sample has the id {quoted(ids[0])}, so there are no impostor pairs; "
            "give samples of many people"
        )
    if len(set(ids)) == len(ids):
        if had_repeats:
            cause = "the samples that share an id are exact duplicates"
        elif ids == list(map(str, range(len(ids)))):
            cause = "the rows have no labels but their numbers"
        else:
            cause = f"no two of the {len(ids):,} samples share an id"
        raise IdError(f"{cause}, so there are no genuine pairs; {_HOW_TO_LABEL}")


def _unlabelled(rows: Embeddings) -> Iterator[str]:
    uses = Counter(rows.ids)
    for file, run in groupby(zip(rows.files, rows.ids, strict=True), lambda row: row[0]):
        ids = [id for _, id in run]
        if len(ids) > 1 and all(id == str(at) and uses[id] == 1 for at, id in enumerate(ids)):
            yield file


def _spans(rows: Embeddings) -> Iterator[range]:
    """A row is a sample, but the templates that a model took from one image are one together."""
    stop = 0
    for _, run in groupby(rows.places):
        start, stop = stop, stop + sum(1 for _ in run)
        # The same file may have been given twice running.
        again = (rows.embeddings[start:stop] == rows.embeddings[start]).all(axis=1)
        starts = (start + np.flatnonzero(again)).tolist()
        yield from map(range, starts, [*starts[1:], stop])


def _faults(rows: Embeddings, spec: Spec) -> Iterator[tuple[int, Error]]:
    step = max(1, _CHUNK_ENTRIES // spec.dim)
    for start in range(0, len(rows.ids), step):
        chunk = core_rows(rows.embeddings[start : start + step])
        if spec.norm_limit is None:
            batch = Batch(chunk, None, range(len(chunk)), "row")
            found = list(row_faults(spec, batch).items())
        else:
            # The spec's limit on length follows from a bound, and there is none yet.
            wild = np.abs(chunk, dtype=np.float64) > _LARGEST_ENTRY
            found = [
                (at, f"entry {wild[at].argmax()} is far too large")
                for at in np.flatnonzero(wild.any(axis=1)).tolist()
            ]
        for at, fault in found:
            yield start + at, TemplateError(f"{name_of(rows, start + at)}: {fault}")
