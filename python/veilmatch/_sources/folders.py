"""Finding the sources in an argument: an array, or files and the folders that hold them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .._common.arguments import optional_text, path_name
from .._text import printable
from ..errors import Error, LimitError, SourceError
from .arrays import open_array
from .files import read_failure
from .formats import open_found, open_source
from .source import Source, Templates, Unusable

MAX_DEPTH = 32

# What archivers, file servers and Windows leave behind. Some hold thumbnails of the photos.
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


def open_sources(
    value: Templates, name: str, dim: int | None, id_column: str | None = None
) -> list[Source | Unusable]:
    """The sources in an array, a path or a list of paths. Only the start of each file is read.

    `name` is what messages call an array, and `dim` the width to expect of rows, if it is known.
    """
    id_column = optional_text(id_column, "id_column")
    if not is_paths(value):
        return [open_array(value, name, dim)]
    paths = [path_name(part, SourceError) for part in _parts(value)]
    return [source for path in paths for source in _open_path(path, dim, id_column)]


def is_paths(value: object) -> bool:
    parts = _parts(value)
    return bool(parts) and all(isinstance(part, str | os.PathLike) for part in parts)


def _parts(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _open_path(path: str, dim: int | None, id_column: str | None) -> list[Source | Unusable]:
    """The file at `path`, or the files under it in order of name."""
    found = list(_visit(path, dim, id_column, ancestors=()))
    if found:
        return found
    problem = "holds no embeddings, photos or recordings"
    return [Unusable(path, SourceError(f"{printable(path)}: {problem}"))]


def _visit(
    path: str, dim: int | None, id_column: str | None, ancestors: tuple[str, ...]
) -> Iterator[Source | Unusable]:
    try:
        # Unlike `Path.is_dir` this never raises; opening the file then says what is wrong.
        if os.path.isdir(path):  # noqa: PTH112
            yield from _visit_folder(path, dim, id_column, ancestors)
        elif not ancestors:
            yield open_source(path, dim, id_column)
        elif source := open_found(path, dim, id_column):
            yield replace(source, depth=len(ancestors))
    except Error as error:
        yield Unusable(path, error)


def _visit_folder(
    path: str, dim: int | None, id_column: str | None, ancestors: tuple[str, ...]
) -> Iterator[Source | Unusable]:
    real_path = os.path.realpath(path)
    if real_path in ancestors:
        raise SourceError(f"{printable(path)}: links to a folder that holds it; remove the link")
    if len(ancestors) == MAX_DEPTH:
        raise LimitError(f"{printable(path)}: folders may be nested at most {MAX_DEPTH} deep")
    try:
        with os.scandir(path) as entries:
            children = sorted(entry.path for entry in entries if not _is_clutter(entry))
    except OSError as cause:
        raise read_failure(path, cause) from cause
    for child in children:
        yield from _visit(child, dim, id_column, (*ancestors, real_path))


def _is_clutter(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower() in _CLUTTER or (entry.name.startswith(".") and entry.is_dir())
