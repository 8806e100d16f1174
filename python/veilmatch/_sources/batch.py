"""What a reader yields, in the order of its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ..errors import Error


@dataclass(frozen=True)
class Batch:
    """Neighbouring records that were read whole: a few megabytes at most."""

    #: Shape (records, width), of any real type.
    rows: NDArray[Any]
    #: One for each row, exactly as typed, or None if the file has no ids.
    ids: list[str] | None
    #: Where each row is in its file, counted in `unit`s.
    places: Sequence[int]
    #: Such as "line", "record" or "row".
    unit: str
    #: The model that the file says made these rows, if it says.
    model: str | None = None


@dataclass(frozen=True)
class BadRecord:
    """One record that gave no row. It keeps its place in line, so that the rest can go on."""

    #: Its message names the file and the place.
    error: Error
    place: int
    id: str | None = None
