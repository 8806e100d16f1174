"""The commands that match probes."""

from contextlib import closing
from itertools import islice
from typing import Annotated

from typer import Argument, Option

import veilmatch

from .._progress import progress_bar
from .._text import counted, printable
from .output import NoMatch, Output
from .parameters import AsJson, GalleryPath, LargestFace, Sources, Weights

# A batch shares one pass over the gallery, but no answer appears until the whole batch is done.
_COMPARISONS_IN_BATCH = 8_000_000
_MAX_BATCH = 256
# A photo or recording takes far longer to read than a row does.
_MAX_SAMPLES = 16


def identify(
    path: GalleryPath,
    sources: Sources,
    reveal: Annotated[str, Option(metavar="ids", help="What each answer reveals.")] = "ids",
    weights: Weights = None,
    largest_face: LargestFace = False,
    as_json: AsJson = False,
) -> None:
    """Find the ids that match each probe."""
    from .._intake import Intake
    from .probes import count_probes, read_probes

    with Output(as_json) as out, veilmatch.Gallery.open(path) as gallery:
        intake = Intake.of(gallery.spec, weights, largest_face)
        found = intake.open(sources, "probes")
        total = count_probes(found)
        affordable = _COMPARISONS_IN_BATCH // max(1, gallery.info()["templates"])
        most = _MAX_SAMPLES if any(getattr(s, "medium", None) for s in found) else _MAX_BATCH
        searched = matched = 0

        with (
            progress_bar("Searching", total) as advance,
            closing(read_probes(gallery.spec, intake, found)) as probes,
        ):
            while batch := list(islice(probes, max(1, min(most, affordable)))):
                rows = [probe.row for probe in batch if probe.row is not None]
                answers = iter(gallery.identify_many(rows, reveal=reveal))
                for probe in batch:
                    if probe.error:
                        out.error(probe.error, **probe.fields)
                        continue
                    answer = next(answers)
                    verdict = f"match: {printable(', '.join(answer.ids))}" if answer else "no match"
                    fields = {**probe.fields, "match": answer.match, "ids": answer.ids}
                    out.result(f"{probe.title}: {verdict}", **fields)
                    searched += 1
                    matched += answer.match
                out.flush()
                advance(len(batch))

        if total != 1:
            refused = f"; refused {counted(out.errors, 'item')}" if out.errors else ""
            out.note(f"Searched for {counted(searched, 'probe')}: {matched:,} matched{refused}.")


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
