"""Turning what users bring (arrays, files and folders) into streams of records.

Nothing here needs the compiled core. To add a file format, see `readers`.
"""

import os
from collections.abc import Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike

from .._arguments import PathName, path_name, text
from ..errors import SourceError
from .arrays import open_array
from .batch import BadRecord, Batch
from .folders import open_path
from .source import Record, Rows, Source, Unusable

__all__ = [
    "BadRecord",
    "Batch",
    "Record",
    "Rows",
    "Source",
    "Templates",
    "Unusable",
    "is_paths",
    "open_sources",
]

Templates: TypeAlias = ArrayLike | PathName | Sequence[PathName]


def open_sources(
    value: Templates, name: str, dim: int | None, id_column: str | None = None
) -> list[Source | Unusable]:
    """The sources in an array, a path or a list of paths. Only the start of each file is read.

    `name` is what messages call an array, and `dim` the width to expect of rows, if it is known.
    """
    id_column = None if id_column is None else text(id_column, "id_column")
    if not is_paths(value):
        return [open_array(value, name, dim)]
    paths = [path_name(part, SourceError) for part in _parts(value)]
    return [source for path in paths for source in open_path(path, dim, id_column)]


def is_paths(value: object) -> bool:
    parts = _parts(value)
    return bool(parts) and all(isinstance(part, str | os.PathLike) for part in parts)


def _parts(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]
