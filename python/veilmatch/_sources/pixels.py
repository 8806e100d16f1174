"""Telling the pixels of a grey picture from a table of embeddings, which has the same shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_SIDE = 16
_MOST_ROWS = 1024
_LEAST_GREYS = 16


def is_picture(table: NDArray[Any], model: str | None) -> bool:
    """Neighbouring pixels are alike, while the entries of an embedding are in no order.

    `model` is the built-in model that should have made the rows, if one should.
    """
    rows = table[:_MOST_ROWS]
    white = 2**16 - 1 if rows.dtype == np.uint16 else 255
    if min(rows.shape) < _LEAST_SIDE or not 0 <= rows.min() <= rows.max() <= white:
        return False
    if len(np.unique(rows[:, :: max(1, rows.shape[1] // 256)])) < _LEAST_GREYS:
        return False
    # No built-in model gives bytes.
    if model and rows.dtype == np.uint8:
        return True
    # A FingerCode's entries are neighbouring sectors of a print.
    if model == "fingercode":
        return False
    grey = rows.astype(np.float32)
    return all(
        3 * np.abs(np.diff(grey, axis=axis)).mean()
        < np.abs(grey - np.roll(grey, grey.shape[axis] // 3, axis)).mean()
        for axis in (0, 1)
    )
