"""Turning what users bring (arrays, files and folders) into streams of rows.

Nothing here needs the compiled core. To add a file format, see `formats`.
"""

import os
from collections.abc import Sequence
from typing import TypeAlias

from numpy.typing import ArrayLike

from .._arguments import PathName, path_name
from ..errors import SourceError, TemplateError
from .arrays import open_array
from .folders import open_path
from .source import Rows, Source, Unusable

__all__ = ["Rows", "Source", "Templates", "Unusable", "open_sources"]

Templates: TypeAlias = ArrayLike | PathName | Sequence[PathName]


def open_sources(value: Templates, name: str, dim: int) -> list[Source | Unusable]:
    """The sources in an array, a path or a list of paths, each with rows of `dim` entries.

    Only headers are read. `name` is what messages call an array.
    """
    parts = value if isinstance(value, list | tuple) else [value]
    if parts and all(isinstance(part, str | os.PathLike) for part in parts):
        found = [source for part in parts for source in open_path(path_name(part, SourceError))]
        return [_fitted(source, dim) for source in found]
    source = open_array(value, name, dim)
    source.require_width(dim)
    return [source]


def _fitted(source: Source | Unusable, dim: int) -> Source | Unusable:
    if isinstance(source, Source):
        try:
            source.require_width(dim)
        except TemplateError as error:
            return Unusable(source.name, error)
    return source
