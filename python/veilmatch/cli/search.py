"""The commands that match probes."""

from itertools import islice
from typing import Annotated

from typer import Argument, Option

import veilmatch

from .._progress import progress_bar
from .._text import counted, printable
from .output import NoMatch, Output
from .parameters import AsJson, GalleryPath, Sources

# A batch shares one pass over the gallery, but no answer appears until the whole batch is done.
_COMPARISONS_IN_BATCH = 8_000_000
_MAX_BATCH = 256


def identify(
    path: GalleryPath,
    sources: Sources,
    reveal: Annotated[str, Option(metavar="ids", help="What each answer reveals.")] = "ids",
    as_json: AsJson = False,
) -> None:
    """Find the ids that match each probe."""
    from .._sources import Source, open_sources
    from .probes import read_probes

    with Output(as_json) as out, veilmatch.Gallery.open(path) as gallery:
        found = open_sources(sources, "probes", gallery.spec.dim)
        total = sum(source.count if isinstance(source, Source) else 1 for source in found)
        affordable = _COMPARISONS_IN_BATCH // max(1, gallery.info()["templates"])
        probes = read_probes(gallery.spec, found)
        searched = matched = 0

        with progress_bar("Searching", total) as advance:
            while batch := list(islice(probes, max(1, min(_MAX_BATCH, affordable)))):
                rows = [probe.row for probe in batch if probe.row is not None]
                answers = iter(gallery.identify_many(rows, reveal=reveal))
                for probe in batch:
                    if probe.error:
                        out.error(probe.error, **probe.fields)
                        continue
                    answer = next(answers)
                    verdict = f"match: {', '.join(answer.ids)}" if answer else "no match"
                    fields = {**probe.fields, "match": answer.match, "ids": answer.ids}
                    out.result(f"{probe.title}: {verdict}", **fields)
                    searched += 1
                    matched += answer.match
                out.flush()
                advance(len(batch))

        if total > 1:
            refused = f"; refused {counted(out.errors, 'item')}" if out.errors else ""
            out.note(f"Searched for {counted(searched, 'probe')}: {matched:,} matched{refused}.")


def verify(
    path: GalleryPath,
    id: Annotated[str, Argument(metavar="ID", help="Who the probe claims to be.")],
    source: Annotated[str, Argument(metavar="SOURCE", help="A file with one embedding.")],
    as_json: AsJson = False,
) -> None:
    """Decide whether one probe matches one id.

    Exit status: 0 a match, 1 no match, 2 an error.
    """
    with Output(as_json, probe=source) as out, veilmatch.Gallery.open(path) as gallery:
        match = gallery.verify(id, source).match
        verdict = f"match: {id}" if match else "no match"
        out.result(f"{printable(source)}: {verdict}", probe=source, id=id, match=match)
    if not match:
        raise NoMatch
