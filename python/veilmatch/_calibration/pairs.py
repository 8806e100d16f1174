"""Every pair of samples, a tile at a time, counted by level."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .scoring import Scorer

_TILE = 512
# With so few samples, the levels of the first pass are kept for the second: 64 MB at most.
_KEPT_SAMPLES = 4096


@dataclass(frozen=True)
class Tally:
    """Each array has one entry for each level: a rate at that level's threshold."""

    genuine_pairs: int
    impostor_pairs: int
    fmr: NDArray[np.float64]
    fnmr: NDArray[np.float64]
    #: The false-match rate when every pair of people counts the same, however many samples.
    balanced_fmr: NDArray[np.float64]
    #: The two samples of different people that are most alike, if they match at any threshold.
    closest: tuple[int, int] | None


@dataclass(frozen=True)
class _Tile:
    probes: slice
    enrolled: slice
    #: Zero wherever the pair is no impostor pair.
    impostors: NDArray[np.int32]
    genuine: NDArray[np.int32]


class Pairs:
    def __init__(self, scorer: Scorer, people: NDArray[np.intp]) -> None:
        """`people` numbers each sample's person from 0, and never decreases."""
        self._scorer, self._people = scorer, people
        self._sizes = np.bincount(people)
        self._weights = 1 / self._sizes[people]
        # With extra templates, it matters which of two samples is the enrolled one.
        self._ways = 2 if len(scorer.templates) > 1 else 1
        self._kept: list[_Tile] = []

    @property
    def work(self) -> int:
        """What `tally` and `rates_by_person` each report to `advance` in all."""
        return len(self._corners())

    def tally(self, advance: Callable[[int], None]) -> Tally:
        size, count = self._scorer.ladder.size, len(self._people)
        genuine, impostors, balanced = np.zeros((3, size))
        closest, highest = None, 0
        for tile in self._tiles(advance):
            levels = tile.impostors.astype(np.intp).ravel()
            weights = np.outer(self._weights[tile.probes], self._weights[tile.enrolled])
            genuine += np.bincount(tile.genuine, minlength=size)
            impostors += np.bincount(levels, minlength=size)
            balanced += np.bincount(levels, weights.ravel(), size)
            if levels[at := int(levels.argmax())] > highest:
                row, column = divmod(at, weights.shape[1])
                closest, highest = (
                    (tile.probes.start + row, tile.enrolled.start + column),
                    levels[at],
                )

        genuine_pairs = int(genuine.sum())
        impostor_pairs = count * (count - 1) // 2 * self._ways - genuine_pairs
        people = len(self._sizes)
        fmr = _at_or_above(impostors) / impostor_pairs
        balanced_fmr = _at_or_above(balanced) / (people * (people - 1) // 2 * self._ways)
        fmr[0] = balanced_fmr[0] = 1
        fnmr = (genuine_pairs - _at_or_above(genuine)) / genuine_pairs
        return Tally(genuine_pairs, impostor_pairs, fmr, fnmr, balanced_fmr, closest)

    def rates_by_person(
        self, levels: list[int], advance: Callable[[int], None]
    ) -> NDArray[np.float64]:
        """Each person's own balanced false-match rate, with a row for each of the rising levels."""
        sums = np.zeros((len(levels), len(self._sizes)))
        for tile in self._tiles(advance):
            rows, columns = np.nonzero(tile.impostors >= levels[0])
            reached = np.searchsorted(levels, tile.impostors[rows, columns], "right") - 1
            first, second = rows + tile.probes.start, columns + tile.enrolled.start
            weights = self._weights[first] * self._weights[second]
            np.add.at(sums, (reached, self._people[first]), weights)
            np.add.at(sums, (reached, self._people[second]), weights)
        return _at_or_above(sums) / ((len(self._sizes) - 1) * self._ways)

    def _corners(self) -> list[tuple[int, int]]:
        starts = range(0, len(self._people), _TILE)
        return [(top, left) for top in starts for left in starts if self._ways == 2 or left >= top]

    def _tiles(self, advance: Callable[[int], None]) -> Iterator[_Tile]:
        for at, (top, left) in enumerate(self._corners()):
            tile = self._kept[at] if at < len(self._kept) else self._tile(top, left)
            if at == len(self._kept) and len(self._people) <= _KEPT_SAMPLES:
                self._kept.append(tile)
            yield tile
            advance(1)

    def _tile(self, top: int, left: int) -> _Tile:
        probes, enrolled = slice(top, top + _TILE), slice(left, left + _TILE)
        levels = self._scorer.levels(probes, enrolled)
        same = self._people[probes, None] == self._people[enrolled]
        counted = same
        if top == left:
            # No sample meets its own templates, and a symmetric pair counts once.
            skipped = (np.eye if self._ways == 2 else np.tri)(len(levels), dtype=bool)
            levels[skipped] = 0
            counted = same & ~skipped
        genuine = levels[counted]
        levels[same] = 0
        return _Tile(probes, enrolled, levels, genuine)


def _at_or_above(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.cumsum(counts[::-1], axis=0)[::-1]
