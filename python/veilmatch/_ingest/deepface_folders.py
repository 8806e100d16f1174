"""A folder in which DeepFace has kept its embeddings beside the photos holds everyone twice."""

from collections.abc import Callable
from pathlib import PurePath

from .._sources.source import Source, Unusable
from .._text import printable
from ..errors import ModelError


def photos_or_embeddings(
    found: list[Source | Unusable], *, reads_photos: bool, fits: Callable[[Source], bool]
) -> list[Source | Unusable]:
    """Keeps the photos if they can be read, and otherwise refuses the folder once, as a whole.

    DeepFace's file may lack the newer photos, so it never stands in for them unasked.
    """
    stores: dict[PurePath, list[Source]] = {}
    for item in found:
        if isinstance(item, Source) and item.depth and (item.model or "").startswith("deepface:"):
            stores.setdefault(PurePath(item.name).parent, []).append(item)

    for folder, files in stores.items():
        photos = [item for item in found if _is_photo_in(item, folder)]
        if not photos:
            continue
        dropped = set(map(id, files if reads_photos else [*files, *photos]))
        first = next(at for at, item in enumerate(found) if id(item) in dropped)
        found = [item for item in found if id(item) not in dropped]
        if not reads_photos:
            found.insert(first, _refusal(folder, list(filter(fits, files)) or files))
    return found


def _is_photo_in(item: Source | Unusable, folder: PurePath) -> bool:
    if not (isinstance(item, Source) and item.medium == "image" and item.depth):
        return False
    return PurePath(item.name).is_relative_to(folder)


def _refusal(folder: PurePath, files: list[Source]) -> Unusable:
    names = " or ".join(printable(file.name) for file in files)
    problem = (
        "holds photos, and DeepFace's embeddings of them. To keep the embeddings, give "
        f"{names} instead; to read the photos, use a model that Veilmatch runs, such as dlib"
    )
    return Unusable(str(folder), ModelError(f"{printable(str(folder))}: {problem}"))
