"""Finding the files of embeddings in a folder."""

import os
from collections.abc import Iterator
from dataclasses import replace

from .._text import printable
from ..errors import Error, LimitError, SourceError
from .formats import SUFFIXES, is_stray, open_source
from .source import Source, Unusable, read_failure

MAX_DEPTH = 32


def open_path(path: str) -> list[Source | Unusable]:
    """The file at `path`, or the files under it in order of name."""
    found = list(_visit(path, ancestors=()))
    if found:
        return found
    return [Unusable(path, SourceError(f"{printable(path)}: holds no {SUFFIXES} files"))]


def _visit(path: str, ancestors: tuple[str, ...]) -> Iterator[Source | Unusable]:
    try:
        # Unlike `Path.is_dir` this never raises; opening the file then says what is wrong.
        if os.path.isdir(path):  # noqa: PTH112
            yield from _visit_folder(path, ancestors)
        elif not (ancestors and is_stray(path)):
            yield replace(open_source(path), depth=len(ancestors))
    except Error as error:
        yield Unusable(path, error)


def _visit_folder(path: str, ancestors: tuple[str, ...]) -> Iterator[Source | Unusable]:
    real_path = os.path.realpath(path)
    if real_path in ancestors:
        raise SourceError(f"{printable(path)}: links to a folder that holds it; remove the link")
    if len(ancestors) == MAX_DEPTH:
        raise LimitError(f"{printable(path)}: folders may be nested at most {MAX_DEPTH} deep")
    try:
        with os.scandir(path) as entries:
            children = sorted(entry.path for entry in entries if not entry.name.startswith("."))
    except OSError as cause:
        raise read_failure(path, cause) from cause
    for child in children:
        yield from _visit(child, (*ancestors, real_path))
