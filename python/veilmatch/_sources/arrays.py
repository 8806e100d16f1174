"""Arrays that are already in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Error, TemplateError
from .source import Source, table_shape, table_source


def open_array(
    value: object, name: str, dim: int | None, error: type[Error] = TemplateError
) -> Source:
    parts = value if isinstance(value, list | tuple) else [value]
    if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, parts))):
        raise error(f"{name}: the mask of a masked array would be ignored; fill it in first")
    try:
        array = np.asarray(value)
    except (OverflowError, RuntimeError, TypeError, ValueError) as cause:
        raise error(f"{name}: must be numbers, in rows of equal length ({cause})") from cause
    # An empty list has no width of its own.
    shape = (0, dim or 1) if array.shape == (0,) else array.shape
    count, width = table_shape(name, shape, array.dtype, error)
    if width == 0:
        raise error(f"{name}: its rows are empty")
    table = array.reshape(count, width)

    def read(step: int) -> Iterator[NDArray[Any]]:
        return (table[start : start + step] for start in range(0, count, step))

    return table_source(name, (count, width), array.dtype, read)
