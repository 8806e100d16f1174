"""Extracting embeddings once, to enrol, search or calibrate with them later."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._common.arguments import PathName, flag, path_name, positive_count
from .._common.ids import Id, id_faults
from .._models import eigenfaces, listed
from .._sources.folders import open_sources
from .._sources.model_names import DEEPFACE_UNNAMED
from .._sources.source import Batch, Source, Templates, Unusable
from .._spec.spec import model_of
from .._text import printable
from ..errors import Error, IdError, SourceError, TemplateError, UsageError
from .export import Embeddings
from .intake import Intake, options_of
from .labelling import OnError, Refusals, labelled_batches, row_error
from .naming import name_rows


def embed(
    sources: Templates,
    *,
    model: PathName | None = None,
    ids: Id | Iterable[Id] | os.PathLike[str] | None = None,
    id_column: str | None = None,
    probes: bool = False,
    weights: PathName | None = None,
    largest_face: bool = False,
    on_error: OnError = None,
    progress: bool = False,
) -> Embeddings:
    """The templates that enrolling `sources` would add, with their ids.

    Photos and recordings need a `model`; files of embeddings are read as they are. With `probes`,
    each sample gives only the one template that is searched for, where enrolling may add several.
    The other keywords are those of `Gallery.enroll`.
    """
    options, refusals = options_of(weights, largest_face), Refusals(on_error)
    enrolling = not flag(probes, "probes")
    if model is None:
        intake = _like_the_first(sources, id_column, Intake(None, None, options, "this call"))
    else:
        found = model_of(model, options.weights)
        intake = Intake(found.dim, found.name, options, "this call")
    named = refusals.usable(name_rows(intake.open(sources, "sources", id_column), ids, id_column))

    owners: list[str] = []
    files: list[str] = []
    places: list[str] = []
    chunks: list[NDArray[Any]] = []
    batches = labelled_batches(
        intake,
        named,
        refusals,
        enrolling=enrolling,
        progress="Embedding" if progress else None,
        undone="nothing was kept",
    )
    with closing(batches):
        for source, labels, batch in batches:
            keep = _screen(source, labels, batch, refusals)
            owners += compress(labels, keep)
            files += [source.name] * sum(keep)
            places += [source.place(batch, at) for at in compress(range(len(keep)), keep)]
            chunks.append(batch.rows[keep])
    rows = np.concatenate(chunks) if chunks else np.empty((0, intake.dim or 0), np.float32)
    return Embeddings(owners, rows, files, intake.model, places)


def _like_the_first(sources: Templates, id_column: str | None, intake: Intake) -> Intake:
    """With no model named, the first files say what the others must be."""
    opened = open_sources(sources, "sources", None, id_column)
    found = [item for item in opened if isinstance(item, Source)]
    dim = next((source.width for source in found if source.width), None)
    if dim is None or any(source.medium for source in found):
        return replace(intake, dim=dim)
    model = next(
        (source.model for source in found if source.model not in (None, DEEPFACE_UNNAMED)), None
    )
    if model and (known := listed(model)):
        model = known.name
    return replace(intake, dim=dim, model=model, target="the first file")


def _screen(source: Source, ids: list[str], batch: Batch, refusals: Refusals) -> list[bool]:
    """Which rows to keep. The others would suit no gallery."""
    keep: list[bool] = np.isfinite(batch.rows).all(axis=1).tolist()
    faults: dict[int, tuple[type[Error], str]]
    faults = {
        at: (TemplateError, "it holds NaN or infinity") for at, ok in enumerate(keep) if not ok
    }
    faults |= {at: (IdError, fault) for at, fault in id_faults(ids).items()}
    for at, (kind, fault) in sorted(faults.items()):
        refusals.add(row_error(source, batch, at, ids[at], kind, fault))
        keep[at] = False
    return keep


def fit_eigenfaces(
    sources: Templates,
    out: PathName,
    *,
    components: int = 40,
    on_error: OnError = None,
) -> str:
    """Writes the eigenfaces of some photos to `out`, which is then a `model`. Returns its name."""
    path, refusals = path_name(out), Refusals(on_error)
    count = positive_count(components, "components", UsageError)
    photos = []
    for item in open_sources(sources, "sources", None):
        if isinstance(item, Unusable):
            refusals.add(item.error)
        elif item.medium == "image":
            photos.append(item.name)
        else:
            refusals.add(SourceError(f"{printable(item.name)}: is not a photo"))
    return eigenfaces.fit(photos, path, count, refusals.add).name
