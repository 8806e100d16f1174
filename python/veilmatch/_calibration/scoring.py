"""Scores in the clear, as a gallery computes them, on a ladder of round thresholds.

A pair's *level* is the strictest rung at which it matches, whichever way the metric points. Counts
by level therefore give exact error rates at every threshold that can be printed, ties included, in
memory that does not grow with the number of pairs. Level 0 matches at no threshold.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._spec.spec import Spec, compiled

Table: TypeAlias = NDArray[Any]

# In rungs. A score that equals a threshold must not miss it by a floating-point error.
_SLACK = 1e-7


@dataclass(frozen=True)
class Ladder:
    """Rung 1 is the loosest threshold. Each is a whole multiple of 10^-decimals."""

    #: 1 for a similarity and -1 for a distance.
    sign: int
    decimals: int
    #: The ends, as multiples of the step, times `sign`.
    loosest: int
    strictest: int

    @property
    def size(self) -> int:
        """The number of levels, level 0 included."""
        return self.strictest - self.loosest + 2

    def threshold(self, level: int) -> float:
        return float(f"{self.sign * (level - 1 + self.loosest)}e{-self.decimals}")

    def thresholds(self) -> NDArray[np.float64]:
        """Of every level from 1."""
        multiples = self.sign * np.arange(self.loosest, self.strictest + 1)
        return np.asarray(multiples / 10.0**self.decimals)

    def levels(self, scores: Table) -> NDArray[np.int32]:
        """Overwrites `scores`."""
        scores *= self.sign * 10.0**self.decimals
        scores += 1 - self.loosest + _SLACK
        return np.clip(scores, 0, self.size - 1, out=scores).astype(np.int32)


@dataclass(frozen=True)
class Scorer:
    ladder: Ladder
    #: Shape (templates a sample, samples, dim). The first of a sample's is also its probe.
    templates: Table
    compare: Callable[[Table, Table], Table]

    def levels(self, probes: slice, enrolled: slice) -> NDArray[np.int32]:
        """A probe matches an enrolled sample if it matches any of its templates."""
        rows = self.templates[0, probes]
        best = self.ladder.levels(self.compare(rows, self.templates[0, enrolled]))
        for others in self.templates[1:, enrolled]:
            np.maximum(best, self.ladder.levels(self.compare(rows, others)), out=best)
        return best


def scorer_for(spec: Spec, templates: Table, whitening: Table | None) -> Scorer:
    """`spec`'s own threshold plays no part."""
    if spec.metric == "cosine":
        # The gallery's own integers, because its rounding could tip a pair over the threshold.
        integers = compiled(spec).quantize(templates.reshape(-1, spec.dim))
        rounded = integers.reshape(templates.shape) / spec.scale
        return Scorer(Ladder(1, 4, -9_999, 9_999), rounded, _products)
    if spec.metric == "hamming":
        bits = templates.astype(np.float32, copy=False)
        return Scorer(Ladder(-1, 0, 1 - spec.dim, 0), bits, _squared_distances)
    if spec.metric == "masked-hamming":
        assert spec.max_shift is not None
        assert spec.min_overlap is not None
        compare = partial(_iris_distances, spec.max_shift, spec.min_overlap)
        return Scorer(Ladder(-1, 4, -9_999, 0), templates.astype(np.float32, copy=False), compare)

    vectors = templates.astype(np.float64)
    if spec.metric == "inner-product":
        decimals, steps = _steps(9 * _usual_length(vectors) ** 2)
        return Scorer(Ladder(1, decimals, -steps, steps), vectors, _products)
    assert spec.metric in ("euclidean", "mahalanobis")
    # Far from the origin, a distance found from products would lose its digits.
    vectors -= np.median(vectors[0], axis=0)
    if whitening is not None:
        vectors = vectors @ whitening.T
    decimals, steps = _steps(4 * _usual_length(vectors))
    return Scorer(Ladder(-1, decimals, -steps, 0), vectors, _distances)


def _usual_length(vectors: Table) -> float:
    """Not the greatest, or one wild row would make every step coarse."""
    lengths = np.linalg.norm(vectors[0], axis=1)
    return float(np.quantile(lengths, 0.9, method="lower") or lengths.max() or 1.0)


def _steps(reach: float) -> tuple[int, int]:
    """The decimals that cut `reach` into 20,000 to 200,000 steps, and the number of those."""
    decimals = 4 - math.floor(math.log10(reach / 2))
    return decimals, math.ceil(reach * 10.0**decimals)


def _products(probes: Table, templates: Table) -> Table:
    return np.asarray(probes @ templates.T, np.float64)


def _squared_distances(probes: Table, templates: Table) -> Table:
    squares = _products(-2 * probes, templates)
    squares += np.einsum("ij,ij->i", probes, probes)[:, None]
    squares += np.einsum("ij,ij->i", templates, templates)
    return squares


def _distances(probes: Table, templates: Table) -> Table:
    squares = _squared_distances(probes, templates)
    return np.asarray(np.sqrt(np.maximum(squares, 0, out=squares), out=squares))


def _iris_distances(max_shift: int, min_overlap: int, probes: Table, templates: Table) -> Table:
    """The least share of differing bits, over the shifts that leave enough bits in common."""
    best = np.full((len(probes), len(templates)), np.inf)
    codes, usable = probes.reshape(len(probes), 16, -1, 4), np.abs(templates)
    for shift in range(-max_shift, max_shift + 1):
        shifted = np.roll(codes, shift, axis=2).reshape(probes.shape)
        overlap = _products(np.abs(shifted), usable)
        differing = (overlap - _products(shifted, templates)) / 2
        np.minimum(best, differing / np.maximum(overlap, 1), out=best, where=overlap >= min_overlap)
    return best
