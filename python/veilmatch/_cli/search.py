"""The commands that match probes."""

from contextlib import closing
from functools import partial
from itertools import islice
from typing import Annotated

from typer import Argument, Option

import veilmatch

from .._progress import progress_bar
from .._text import counted, printable
from .output import NoMatch, Output
from .parameters import AsJson, GalleryPath, IdColumn, LargestFace, Sources, Weights

# As many as share one pass over the gallery. No answer appears until its whole batch is done.
_MAX_BATCH = 64
# A photo or recording takes far longer to read than a row does.
_MAX_SAMPLES = 16


def identify(
    path: GalleryPath,
    sources: Sources,
    reveal: Annotated[
        str, Option(metavar="ANSWER", help="All that is revealed: ids, any, count or best.")
    ] = "ids",
    comparison: Annotated[
        str, Option(metavar="NAME", help="auto, one-round or lean; all answer alike.")
    ] = "auto",
    id_column: IdColumn = None,
    weights: Weights = None,
    largest_face: LargestFace = False,
    as_json: AsJson = False,
) -> None:
    """Find the ids that match each probe."""
    from .._intake import Intake
    from .probes import count_probes, read_probes

    with Output(as_json) as out, veilmatch.Gallery.open(path) as gallery:
        search = partial(gallery.identify_many, reveal=reveal, comparison=comparison)
        search([])  # A bad option is refused before any photo is read.
        intake = Intake.of(gallery.spec, weights, largest_face)
        found = intake.open(sources, "probes", id_column)
        total = count_probes(found)
        most = _MAX_SAMPLES if any(getattr(s, "medium", None) for s in found) else _MAX_BATCH
        searched = matched = 0

        with (
            progress_bar("Searching", total) as advance,
            closing(read_probes(gallery.spec, intake, found)) as probes,
        ):
            while batch := list(islice(probes, most)):
                rows = [probe.row for probe in batch if probe.row is not None]
                answers = iter(search(rows))
                for probe in batch:
                    if probe.error:
                        out.error(probe.error, **probe.fields)
                        continue
                    answer = next(answers)
                    match, fields = _told(answer)
                    verdict = match if answer else "no match"
                    out.result(
                        f"{probe.title}: {verdict}", **probe.fields, match=answer.match, **fields
                    )
                    searched += 1
                    matched += answer.match
                out.flush()
                advance(len(batch))

        if total != 1:
            refused = f"; refused {counted(out.errors, 'item')}" if out.errors else ""
            out.note(f"Searched for {counted(searched, 'probe')}: {matched:,} matched{refused}.")


def _told(answer: "veilmatch.Identification") -> tuple[str, dict[str, object]]:
    """A match as text, and the answer's fields beside `match`."""
    if answer.ids is not None:
        return f"match: {printable(', '.join(answer.ids))}", {"ids": answer.ids}
    if answer.count is not None:
        return f"match: {counted(answer.count, 'id')}", {"count": answer.count}
    return "match", {}


def verify(
    path: GalleryPath,
    id: Annotated[str, Argument(metavar="ID", help="Who the probe claims to be.")],
    source: Annotated[str, Argument(metavar="SOURCE", help="One embedding, photo or recording.")],
    weights: Weights = None,
    largest_face: LargestFace = False,
    as_json: AsJson = False,
) -> None:
    """Decide whether one probe matches one id.

    Exit status: 0 a match, 1 no match, 2 an error.
    """
    with Output(as_json, probe=source) as out, veilmatch.Gallery.open(path) as gallery:
        match = gallery.verify(id, source, weights=weights, largest_face=largest_face).match
        verdict = f"match: {printable(id)}" if match else "no match"
        out.result(f"{printable(source)}: {verdict}", probe=source, id=id, match=match)
    if not match:
        raise NoMatch
