"""Enrolling only people who are not present, and naming each row that is left out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._labelling import Refusals
from ._sources import Rows
from ._text import quoted
from .errors import NotUniqueError

# Rows are gathered until they fill a pass over the gallery, and until a person's rows end.
_FULL_PASS = 64
_MOST_GATHERED = 4096


class UniqueEnrollment:
    def __init__(self, transaction: _core.Enrollment, refusals: Refusals) -> None:
        self._transaction = transaction
        self._refusals = refusals
        self._ids: list[str] = []
        self._rows: list[NDArray[Any]] = []
        self._places: list[tuple[Callable[[int], str], int]] = []
        self.duplicates: list[str] = []

    def add(self, ids: list[str], rows: Rows, place: Callable[[int], str]) -> None:
        """`place` says where the row at a position came from."""
        gathered = len(self._ids)
        if gathered >= _MOST_GATHERED or (gathered >= _FULL_PASS and ids[0] != self._ids[-1]):
            self.flush()
        self._ids += ids
        self._rows.append(rows)
        self._places += [(place, at) for at in range(len(ids))]

    def flush(self) -> None:
        if not self._ids:
            return
        for row in self._transaction.add_unique(self._ids, np.concatenate(self._rows)):
            id, (place, at) = self._ids[row], self._places[row]
            self.duplicates.append(id)
            problem = "this person is present already under another id"
            self._refusals.tell(NotUniqueError(f"{place(at)} (id {quoted(id)}): {problem}"))
        self._ids, self._rows, self._places = [], [], []
