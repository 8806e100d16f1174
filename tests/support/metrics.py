"""Random cases of every metric and ring, with their plaintext and private decisions."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

import veilmatch
from veilmatch import Gallery, reference

# Cosine and Hamming always fit 32 bits. The others do when they are given a tight max_norm.
KINDS = [
    ("cosine", 32),
    ("hamming", 32),
    *((m, bits) for m in ("inner-product", "euclidean", "mahalanobis") for bits in (32, 64)),
]
SIMILARITIES = ("cosine", "inner-product")
every_kind = pytest.mark.parametrize(("metric", "ring_bits"), KINDS)


def spec_options(metric, ring_bits, dim, bound, **matrix):
    options = {"dim": dim, "metric": metric, **matrix}
    options["min_similarity" if metric in SIMILARITIES else "max_distance"] = bound
    if ring_bits == 32 and metric not in ("cosine", "hamming"):
        options["max_norm"] = 1.0
    return options


def draw(rng, metric, count, dim):
    if metric == "hamming":
        return rng.integers(2, size=(count, dim)).astype(float)
    rows = rng.normal(size=(count, dim))
    return rows * rng.uniform(0.5, 1, (count, 1)) / np.linalg.norm(rows, axis=1, keepdims=True)


def float_scores(metric, probe, templates, covariance=None):
    """The textbook formulas."""
    difference = templates - probe
    match metric:
        case "cosine":
            return templates @ probe / np.linalg.norm(templates, axis=1) / np.linalg.norm(probe)
        case "inner-product":
            return templates @ probe
        case "hamming":
            return np.count_nonzero(difference, axis=1)
        case "euclidean":
            return np.linalg.norm(difference, axis=1)
        case "mahalanobis":
            return np.sqrt((difference * np.linalg.solve(covariance, difference.T).T).sum(axis=1))


def exact_decisions(spec, probes, templates, whitening=None):
    """Rounds with numpy, and decides with Python's integers and fractions."""

    def integers(rows):
        if spec.metric == "cosine":
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        if whitening is not None:
            rows = rows @ whitening.T
        return np.rint(rows * spec.scale).astype(np.int64).astype(object)

    x, y, scale = integers(probes), integers(templates), Fraction(spec.scale)
    if spec.metric in SIMILARITIES:
        return x @ y.T >= math.ceil(Fraction(spec.min_similarity) * scale**2)
    bound = Fraction(spec.max_distance)
    squared_bound = bound if spec.metric == "hamming" else (bound * scale) ** 2
    return np.array([((y - probe) ** 2).sum(axis=1) <= math.floor(squared_bound) for probe in x])


def oracle_decisions(spec, probes, templates):
    return np.array([reference.decide(spec, probe, templates) for probe in probes])


def private_decisions(gallery, probes, count):
    """The search results of a gallery whose ids are row numbers, as a matrix."""
    decisions = np.zeros((len(probes), count), bool)
    for row, result in zip(decisions, gallery.identify_many(probes), strict=True):
        row[list(map(int, result.ids))] = True
    return decisions


@dataclass
class Case:
    """Random rows, and a bound at which about half of the pairs match."""

    options: dict
    ring_bits: int
    probes: np.ndarray
    templates: np.ndarray
    scores: np.ndarray

    @classmethod
    def draw(cls, metric, ring_bits, dim, count, probes=5):
        rng = np.random.default_rng([KINDS.index((metric, ring_bits)), dim, count])
        probes, templates = draw(rng, metric, probes, dim), draw(rng, metric, count, dim)
        matrix = {}
        if metric == "mahalanobis":
            direction = draw(rng, metric, 1, dim)
            matrix["covariance"] = np.eye(dim) + direction.T @ direction
        scores = np.array([float_scores(metric, p, templates, **matrix) for p in probes])
        bound = math.floor(scores.mean()) if metric == "hamming" else scores.mean()
        options = spec_options(metric, ring_bits, dim, bound, **matrix)
        return cls(options, ring_bits, probes, templates, scores)

    @classmethod
    def deployable(cls, metric, ring_bits, dim, count):
        """Rows in a cone. Among others, so loose a bound leaves no safe norm limits."""
        case = cls.draw(metric, ring_bits, dim, count)
        if metric in ("cosine", "hamming"):
            return case
        probes, templates = (
            rows / np.linalg.norm(rows, axis=1, keepdims=True) * 0.9
            for rows in (case.probes + 1.5 / dim**0.5, case.templates + 1.5 / dim**0.5)
        )
        matrix = {"covariance": case.options["covariance"]} if metric == "mahalanobis" else {}
        scores = np.array([float_scores(metric, p, templates, **matrix) for p in probes])
        limit = {"max_norm": 1.0} if metric in SIMILARITIES else {"min_norm": 0.6}
        options = spec_options(metric, ring_bits, dim, scores.mean(), **matrix) | limit
        return cls(options, ring_bits, probes, templates, scores)

    def enrolled(self, path=None):
        gallery = Gallery.create(path, **self.options)
        assert gallery.spec.ring_bits == self.ring_bits
        gallery.enroll(range(len(self.templates)), self.templates)
        return gallery

    def oracle(self):
        decisions = oracle_decisions(veilmatch.Spec(**self.options), self.probes, self.templates)
        assert 0 < decisions.sum() < decisions.size
        return decisions

    def search(self, gallery):
        return private_decisions(gallery, self.probes, len(self.templates))

    def check(self, path=None):
        oracle, last = self.oracle(), len(self.templates) - 1
        with self.enrolled(path) as gallery:
            np.testing.assert_array_equal(self.search(gallery), oracle)
            for row in (0, last // 2, last):
                verified = [gallery.verify(row, probe).match for probe in self.probes[:5]]
                assert verified == oracle[:5, row].tolist()
