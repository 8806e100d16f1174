"""Choosing levels from the counts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import SourceError
from .confidence import upper_limit
from .pairs import Pairs, Tally

# The bounds that get a confidence limit have these shares of the target as their counted rates.
_SHARES = np.concatenate([np.linspace(1, 0.1, 46), np.geomspace(0.08, 1e-4, 12)])


@dataclass(frozen=True)
class Choice:
    level: int
    #: The upper confidence limit of the false-match rate at `level`.
    limit: float
    #: The lowest such limit at any level.
    lowest_limit: float


def choose(pairs: Pairs, tally: Tally, target: float, advance: Callable[[int], None]) -> Choice:
    """The loosest level whose false-match rate is within `target` with confidence, if any is."""
    # Neither many samples of easy people nor a few of hard ones may flatter the rate.
    rates = np.maximum(tally.fmr, tally.balanced_fmr)
    if rates[-1] >= 1:
        raise SourceError("no bound tells these people apart: all their samples are the same")
    levels = sorted({int(np.argmax(rates <= max(target * s, rates[-1]))) for s in (*_SHARES, 0)})
    by_person = pairs.rates_by_person(levels, advance)
    limits = [upper_limit(rates[level], row) for level, row in zip(levels, by_person, strict=True)]

    # From the strict end, so that one lucky limit among looser bounds is not taken.
    at = len(levels) - 1
    while at > 0 and max(limits[at - 1], limits[at]) <= target:
        at -= 1
    level = levels[at]
    if not rates[level] and not tally.fnmr[level]:
        # The samples separate, and the middle of the gap leaves room for both kinds of error.
        level = (level + int(np.flatnonzero(tally.fnmr == 0)[-1])) // 2
    return Choice(level, limits[at], limits[-1])


def equal_error(tally: Tally) -> int:
    """The level at which the two rates are nearest; of several, the middle one."""
    gap = np.abs(tally.fmr - tally.fnmr)[1:]
    nearest = np.flatnonzero(gap == gap.min())
    return 1 + int(nearest[len(nearest) // 2])


def decades(tally: Tally) -> list[int]:
    """The loosest levels within each power of ten, as far down as one pair can tell."""
    levels = []
    for power in range(1, len(str(tally.impostor_pairs))):
        within = np.flatnonzero(tally.fmr <= 1 / 10**power)
        levels += within[:1].tolist()
    return sorted(set(levels))
