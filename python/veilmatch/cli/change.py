"""The commands that change a gallery."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import veilmatch

from .._arguments import path_name
from .._progress import progress_bar
from .._text import counted, printable, quoted
from ..errors import UnknownIdError, UsageError
from .inspect import match_rule, note_storage_hint
from .output import Output
from .parameters import (
    AllOrNothing,
    AsJson,
    Covariance,
    Dim,
    GalleryFolder,
    GalleryPath,
    InverseCovariance,
    MaxDistance,
    MaxNorm,
    Metric,
    MinSimilarity,
    Sources,
)


def init(
    path: GalleryFolder,
    dim: Dim,
    metric: Metric,
    min_similarity: MinSimilarity = None,
    max_distance: MaxDistance = None,
    max_norm: MaxNorm = None,
    covariance: Covariance = None,
    inverse_covariance: InverseCovariance = None,
) -> None:
    """Create an empty gallery."""
    with (
        Output() as out,
        veilmatch.Gallery.create(
            path,
            dim=dim,
            metric=metric,
            min_similarity=min_similarity,
            max_distance=max_distance,
            max_norm=max_norm,
            covariance=covariance,
            inverse_covariance=inverse_covariance,
        ) as gallery,
    ):
        print(f"Created {printable(path)}: dimension {dim}, {match_rule(gallery.spec)}.")
        note_storage_hint(out, gallery.spec)


def enroll(
    path: GalleryPath,
    sources: Sources,
    id: Annotated[str | None, Option("--id", metavar="ID", help="The owner of every row.")] = None,
    id_file: Annotated[
        str | None,
        Option("--ids", metavar="FILE", help="One id for each row: lines of text, or a .npy."),
    ] = None,
    append: Annotated[bool, Option("--append", help="Add to ids that are enrolled.")] = False,
    replace: Annotated[bool, Option("--replace", help="Replace ids that are enrolled.")] = False,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Leave out ids that are enrolled.")
    ] = False,
    all_or_nothing: AllOrNothing = False,
    as_json: AsJson = False,
) -> None:
    """Add templates to a gallery.

    Without --id or --ids, ids come from an .npz's "ids" or "labels", from the names in a folder
    (person/x.npy or person.npy), from the name of a .npy with one vector, or else from row numbers.
    """
    with Output(as_json) as out:
        if id is not None and id_file is not None:
            raise UsageError("give --id or --ids, not both")
        with veilmatch.Gallery.open(path) as gallery:
            report = gallery.enroll(
                id if id_file is None else Path(path_name(id_file)),
                sources,
                append=append,
                replace=replace,
                skip_existing=skip_existing,
                on_error=None if all_or_nothing else out.error,
                progress=True,
            )
        summary = f"Enrolled {counted(report.enrolled, 'template')}"
        if report.skipped:
            summary += f"; skipped {report.skipped:,} already enrolled"
        if report.refused:
            summary += f"; refused {counted(report.refused, 'item')}"
        out.result(
            f"{summary}.", enrolled=report.enrolled, skipped=report.skipped, refused=report.refused
        )


def remove(
    path: GalleryPath,
    ids: Annotated[list[str], Argument(metavar="ID", help="The ids to remove.")],
    all_or_nothing: AllOrNothing = False,
) -> None:
    """Remove ids and erase their shares."""
    with Output() as out, veilmatch.Gallery.open(path) as gallery:
        known = []
        for id in dict.fromkeys(ids):
            if all_or_nothing or id in gallery:
                known.append(id)
            else:
                out.error(UnknownIdError(f"nobody is enrolled as {quoted(id)}"))
        erased = gallery.remove(known)
        refused = f"; refused {counted(out.errors, 'id')}" if out.errors else ""
        print(f"Removed {counted(len(known), 'id')} with {counted(erased, 'template')}{refused}.")


def refresh(path: GalleryPath) -> None:
    """Re-randomise every share.

    An older copy of one server is then useless with the other's new shares. Answers do not change.
    """
    with Output(), veilmatch.Gallery.open(path) as gallery:
        with progress_bar("Refreshing", None):
            gallery.refresh()
        print(f"Refreshed the shares of {counted(gallery.info()['templates'], 'template')}.")


def unlock(
    path: GalleryPath, id: Annotated[str, Argument(metavar="ID", help="The id to unlock.")]
) -> None:
    """Forget an id's failed verifications."""
    with Output(), veilmatch.Gallery.open(path) as gallery:
        gallery.unlock(id)
        print(f"Unlocked {quoted(id)} on both servers.")
