"""What a number of people can and cannot show about a false-match rate, at 95% confidence.

Pairs of samples are not independent trials: the same two people give many, and some people
resemble many others. So a pair of people is at most one trial, and fewer count where the false
matches gather on a few people.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

_Z = NormalDist().inv_cdf(0.95)
# No event in n trials shows a rate below 3 / n.
_RULE_OF_THREE = 3


def fmr_for(fpir: float, gallery_size: int) -> float:
    """The rate for one comparison at which a stranger's search errs with probability `fpir`."""
    return -math.expm1(math.log1p(-fpir) / gallery_size)


def upper_limit(rate: float, by_person: NDArray[np.float64]) -> float:
    """The most that a measured `rate` may really be, given each person's own rate."""
    people, mean = len(by_person), float(by_person.mean())
    trials: float = math.comb(people, 2)
    # The jackknife that leaves out one person at a time.
    if people > 2 and (spread := float(by_person.var())) > 0:
        variance = 4 * (people - 1) / (people - 2) ** 2 * spread
        trials = min(trials, max(mean * (1 - mean) / variance, 1))
    # Byar's form of the Poisson limit, which takes a fractional count.
    count = float(rate) * trials + 1
    most = count * (1 - 1 / (9 * count) + _Z / (3 * math.sqrt(count))) ** 3
    return min(1.0, max(most, _RULE_OF_THREE) / trials)


def largest_gallery(fmr: float, fpir: float) -> int:
    """The most samples that can be searched at `fmr` within `fpir`."""
    return math.floor(math.log1p(-fpir) / math.log1p(-fmr)) if fmr < 1 else 0


def people_needed(fmr: float) -> int:
    """The fewest that could show `fmr`, which they do only if no two of them match."""
    return math.ceil((1 + math.sqrt(1 + 8 * _RULE_OF_THREE / fmr)) / 2)
