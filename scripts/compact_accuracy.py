"""Prints the table of docs/reference/metrics.md: both precisions beside floating point.

    python scripts/compact_accuracy.py DATA_FOLDER

Scores are those that a gallery compares with its bound, computed in the clear from
`reference.quantize`. The decisions that they give are checked against `reference.decide`.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from veilmatch import Spec, reference

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Indices = NDArray[np.intp]

SETS = {
    "LFW": "face_lfw/lfw_dlib.npz",
    "London": "face_london/london_dlib.npz",
    "ORL": "face_orl/orl_dlib.npz",
    "FVC2002": "finger_fvc2002/fvc_fingercode.npz",
    "LibriSpeech": "voice_librispeech/voice_ge2e.npz",
    "LibriSpeech, 4 s clips": "voice_librispeech/clips_ge2e.npz",
}
PRECISIONS = ["float", "standard", "compact"]


def cosine_spec(dim: int, precision: str, bound: float = 0.5) -> Spec:
    return Spec(dim=dim, metric="cosine", min_similarity=bound, precision=precision)


def factors(embeddings: Floats, precision: str) -> tuple[Floats, Floats]:
    """Rows and offsets: the score of a pair is the product of its rows plus both offsets."""
    count, dim = embeddings.shape
    if precision == "float":
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), np.zeros(count)
    spec = cosine_spec(dim, precision)
    rows = reference.quantize(spec, embeddings) / spec.scale
    if precision == "standard":
        return rows, np.zeros(count)
    # 1 - |x - y|^2 / 2, less what rounding adds to a squared distance on average.
    return rows, (1 - (rows**2).sum(axis=1) + dim / 12 / spec.scale**2) / 2


def equal_error(scores: Floats, same: Bools) -> tuple[float, float]:
    """The equal error rate, and a bound that gives it, midway between two scores."""
    levels = np.unique(scores)
    bounds = (levels[1:] + levels[:-1]) / 2
    missed = np.searchsorted(np.sort(scores[same]), bounds) / same.sum()
    admitted = 1 - np.searchsorted(np.sort(scores[~same]), bounds) / (~same).sum()
    at = abs(missed - admitted).argmin()
    return (missed[at] + admitted[at]) / 2, bounds[at]


def ten_fold_accuracy(scores: Floats, same: Bools, folds: Indices) -> float:
    """Each fold is decided at the bound that is best for the other nine."""
    right = 0
    for fold in np.unique(folds):
        own = folds == fold
        order = np.argsort(scores[~own])
        last_refused = np.cumsum(np.where(same[~own][order], -1, 1))[:-1].argmax()
        bound = scores[~own][order][last_refused : last_refused + 2].mean()
        right += ((scores[own] >= bound) == same[own]).sum()
    return right / len(scores)


def rank_1(rows: Floats, offsets: Floats, labels: Indices) -> float:
    """Each person's first sample is enrolled, and the others are searched for."""
    enrolled = np.unique(labels, return_index=True)[1]
    probes = np.delete(np.arange(len(labels)), enrolled)
    closest = (rows[probes] @ rows[enrolled].T + offsets[enrolled]).argmax(axis=1)
    return float(np.mean(labels[enrolled][closest] == labels[probes]))


def measure(name: str, data: dict[str, NDArray[np.generic]]) -> None:
    embeddings, labels = data["embeddings"].astype(float), data["labels"].astype(np.intp)
    count, dim = embeddings.shape
    left, right = data["pairs"].T if "pairs" in data else np.triu_indices(count, 1)
    same = labels[left] == labels[right]
    for precision in PRECISIONS:
        rows, offsets = factors(embeddings, precision)
        scores = np.einsum("ij,ij->i", rows[left], rows[right]) + offsets[left] + offsets[right]
        rate, own_bound = equal_error(scores, same)
        cells = [precision, f"{rate:.2%}", f"{rank_1(rows, offsets, labels):.2%}"]
        if precision == "float":
            exact, bound = scores, own_bound
            cells = [f"{name}, {dim}-d, {len(same):,} pairs", *cells, "", "", "", ""]
        else:
            spec, error = cosine_spec(dim, precision, bound), abs(scores - exact)
            for pair in np.argsort(abs(scores - bound))[:200]:
                (decision,) = reference.decide(
                    spec, embeddings[left[pair]], embeddings[right[pair]]
                )
                assert decision == (scores[pair] >= bound), "these are not the gallery's scores"
            changed = ((scores >= bound) != (exact >= bound)).sum()
            errors = (np.median(error), error.max(), spec.rounding_bound)
            digits = (np.format_float_positional(e, 2, fractional=False) for e in errors)
            cells = ["", *cells, str(changed), *digits]
        print("|", " | ".join(cells), "|")
        if "folds" in data:
            accuracy = ten_fold_accuracy(scores, same, data["folds"].astype(np.intp))
            print(f"{name}, {precision}: ten-fold accuracy {accuracy:.2%}", file=sys.stderr)


if __name__ == "__main__":
    print("| Data | Precision | EER | Rank-1 | Changed | Median error | Largest | Bound |")
    print("|---" * 8 + "|")
    for name, file in SETS.items():
        with np.load(Path(sys.argv[1], file)) as archive:
            measure(name, dict(archive))
